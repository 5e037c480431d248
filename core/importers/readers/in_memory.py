"""Arrays, lists and tensors passed from Python. PyTorch is never imported for them."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from core.arrays import Array
from core.errors import UserError
from core.importers.lazy_array import LazyArray, check_array_count

_MAX_DEPTH = 4


def convert_to_array(name: str, value: Any) -> Array:
    """A tensor may be on any device and require gradients. Its memory is shared if possible."""
    try:
        if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
            return np.asarray([convert_to_array(name, item) for item in value])
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16
                value = value.float()
            return value.numpy()
        return value if isinstance(value, np.memmap) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise UserError(f"{name} cannot be converted to an array: {error}") from None


def read_mapping(name: str, mapping: Mapping[Any, Any]) -> list[LazyArray]:
    """A value in a nested mapping has a key such as `query/features`."""
    arrays = []
    for key, value in _flatten_mapping(mapping, ""):
        if hasattr(value, "detach"):
            arrays.append(LazyArray(key, tuple(value.shape), cache(partial(convert_to_array, key, value))))
        else:
            arrays.append(LazyArray.from_array(key, convert_to_array(key, value)))
        check_array_count(name, len(arrays))
    return arrays


def _flatten_mapping(mapping: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value and prefix.count("/") < _MAX_DEPTH:
            yield from _flatten_mapping(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value
