""".safetensors files, memory-mapped. Tensors are numeric, so image names are JSON lists in the metadata."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open

from core.arrays import Array
from core.errors import UserError
from core.importers.lazy_array import LazyArray, check_array_count, check_loaded_size, convert_parser_errors

_FILE_TYPE = "a safetensors file"
_DTYPES = {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)}
_DTYPES |= {"BOOL": "?", "BF16": "<u2"}


def read_safetensors(path: Path) -> list[LazyArray]:
    # The library validates the header, but it would copy each tensor, and cannot convert bfloat16 for NumPy.
    with convert_parser_errors(str(path), _FILE_TYPE), safe_open(path, "np"), path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        load_array = partial(_load_array, path, file.tell())
    metadata = header.pop("__metadata__", None) or {}
    check_array_count(str(path), len(header))
    arrays = [LazyArray(key, tuple(entry["shape"]), partial(load_array, key, entry)) for key, entry in header.items()]
    for key, text in metadata.items():
        with suppress(ValueError, RecursionError):
            if isinstance(items := json.loads(text), list):
                arrays.append(LazyArray.from_array(key, np.array(items, object)))
    return arrays


def _load_array(path: Path, data_offset: int, key: str, entry: dict) -> Array:
    name, dtype = f"{key} in {path}", entry["dtype"]
    if dtype not in _DTYPES:
        raise UserError(f"{name} has the unsupported type {dtype}.", "Save it as float16 or float32.")
    with convert_parser_errors(name, _FILE_TYPE):
        array = np.memmap(path, _DTYPES[dtype], "r", data_offset + entry["data_offsets"][0], tuple(entry["shape"]))
        if dtype != "BF16":
            return array
        check_loaded_size(name, 4 * array.size)
        return np.left_shift(np.asarray(array), 16, dtype=np.uint32).view(np.float32)  # the high bits of a float32
