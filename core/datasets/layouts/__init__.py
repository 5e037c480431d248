"""Dataset file layouts: one module per benchmark, and `generic` for per-camera and per-person directories."""
