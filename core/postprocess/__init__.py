"""Post-processing steps, which transform a trial's features or scores before ranking."""
