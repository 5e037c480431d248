"""ReID Lens without its user interface. The public functions are in `core.api`."""

from core.kernel_cache import ensure_kernel_cache

__version__ = "0.2.0"

ensure_kernel_cache()
