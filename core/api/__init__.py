"""The Python API. Invalid input raises `UserError`.

Each function's module is imported on first use, so that a quick call does not load a slow one's libraries.
"""

from importlib import import_module
from typing import Any

from core.errors import UserError

_FUNCTIONS_BY_MODULE = {
    "comparisons": ("compare", "table"),
    "corruptions": ("robustness",),
    "decisions": ("decide",),
    "diagnostics": ("slices",),
    "label_audit": ("audit",),
    "evaluation": ("evaluate",),
    "exports": ("export_model", "export_embeddings"),
    "figures": ("figure",),
    "imports": ("import_results",),
    "maintenance": ("rename", "remove", "rename_dataset", "remove_dataset"),
    "rules": ("apply_rule",),
    "runs": ("run",),
    "summaries": ("summary", "queries", "export"),
}
_MODULE_BY_FUNCTION = {name: module for module, names in _FUNCTIONS_BY_MODULE.items() for name in names}
__all__ = ["UserError", *_MODULE_BY_FUNCTION]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_FUNCTION:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_FUNCTION[name]}"), name)


def __dir__() -> list[str]:
    return __all__
