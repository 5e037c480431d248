"""MATLAB files of every version. An unsupported variable is an error only when it is loaded."""

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
from scipy.io import matlab

from core.arrays import Array
from core.errors import UserError
from core.importers.lazy_array import LazyArray, check_array_count, check_loaded_size, convert_parser_errors
from core.importers.readers.hdf5_file import read_hdf5_dataset

_FILE_TYPE = "a MATLAB file"
_INTEGER_CLASSES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SUPPORTED_CLASSES = {"cell", "char", "logical", "single", "double", *_INTEGER_CLASSES}
_HEADER_BYTES = 128
_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
_ARRAY_TYPE, _COMPRESSED_TYPE = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_VALUE_CLASSES = range(4, 16)
_SPARSE_CLASS, _OPAQUE_CLASS = 5, 17
_CLASS_NAMES = {1: "cell", 2: "struct", 3: "object", 4: "char", 5: "sparse", 16: "function"}
_COMPLEX_FLAG = 0x800

type Variable = tuple[str, tuple[int, ...], str]
"""A name, a shape and a MATLAB class, as `scipy.io.whosmat` returns them."""


def read_mat(path: Path) -> list[LazyArray]:
    with convert_parser_errors(str(path), _FILE_TYPE), warnings.catch_warnings(action="ignore"):
        variables = _list_hdf5_variables(path) if h5py.is_hdf5(path) else _list_variables(path) or matlab.whosmat(path)
    check_array_count(str(path), len(variables))
    return [
        LazyArray(key, shape[:1] if class_name == "char" else shape, partial(_load_array, path, key, class_name))
        for key, shape, class_name in variables
        if key and not key.startswith(("#", "__"))  # MATLAB's internal records
    ]


def _load_array(path: Path, key: str, class_name: str) -> Array:
    name = f"{key} in {path}"
    if class_name not in _SUPPORTED_CLASSES:
        raise UserError(f"{name} is a MATLAB {class_name}.", "Save numbers as full matrices and text as cellstr.")
    with convert_parser_errors(name, _FILE_TYPE), warnings.catch_warnings(action="ignore"):
        return _read_hdf5_variable(path, key) if h5py.is_hdf5(path) else matlab.loadmat(path, variable_names=[key])[key]


def _list_hdf5_variables(path: Path) -> list[Variable]:
    with h5py.File(path, locking=False) as file:
        items = {key: file[key] for key in file if isinstance(file.get(key, getlink=True), h5py.HardLink)}
        return [(key, _get_shape(item), _get_class_name(item)) for key, item in items.items()]


def _get_shape(item: h5py.HLObject) -> tuple[int, ...]:
    if _get_class_name(item) not in _SUPPORTED_CLASSES:
        return 1, 1
    return (0, 0) if "MATLAB_empty" in item.attrs else item.shape[::-1]


def _get_class_name(item: h5py.HLObject) -> str:
    if isinstance(item, h5py.Group):
        return "sparse" if "MATLAB_sparse" in item.attrs else "struct"
    return np.bytes_(item.attrs.get("MATLAB_class", "double")).decode()


def _read_hdf5_variable(path: Path, key: str) -> Array:
    """MATLAB 7.3 stores the axes reversed, text as UTF-16 code units, and a cell array as references."""

    def read_item(item: h5py.Dataset, is_top_level: bool = False) -> Array:
        class_name = _get_class_name(item)
        if "MATLAB_empty" in item.attrs or class_name not in _SUPPORTED_CLASSES:
            return np.empty(0)
        values = read_hdf5_dataset(item, f"{key} in {path}", path).T
        if class_name == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)])
        if class_name == "cell" and is_top_level:
            return np.fromiter((read_item(file[reference]) for reference in values.flat), object).reshape(values.shape)
        return values

    with h5py.File(path, locking=False) as file:
        return read_item(file[key], is_top_level=True)


def _list_variables(path: Path) -> list[Variable]:
    """List and validate the variables of a MATLAB 5 to 7 file. Return [] for another format version.

    SciPy 1.18 alone is not enough: `whosmat` raises TypeError on a file that contains a `string` variable, and
    `loadmat` segfaults on an invalid type code and allocates whatever size a compressed variable declares.
    """
    variables, total_bytes = [], 0
    with path.open("rb") as file:
        byte_order = _BYTE_ORDERS.get(file.read(_HEADER_BYTES)[-4:])
        while byte_order and len(tag := file.read(8)) == 8:
            element_type, length = struct.unpack(byte_order + "II", tag)
            start = file.tell()
            head = tag + file.read(min(length, 4096))
            if element_type == _COMPRESSED_TYPE:
                head = zlib.decompressobj().decompress(head[8:], 1024)
            else:
                file.seek(start)
                _validate_array(file, start + length, byte_order)
            total_bytes += struct.unpack_from(byte_order + "4xI", head)[0]
            check_loaded_size(str(path), total_bytes, path.stat().st_size)
            variables.append(_parse_variable(head, byte_order))
            file.seek(start + length)
    return variables


def _parse_variable(head: bytes, byte_order: str) -> Variable:
    (flags,) = struct.unpack_from(byte_order + "16xI", head)
    elements = _iter_elements(io.BytesIO(head[24:]), len(head), byte_order)
    payloads = (head[24 + start :][:length] for _, start, length in elements)
    if flags & 0xFF == _OPAQUE_CLASS:  # its name, its type system and its class, such as `string`
        name, _, matlab_class = (next(payloads).decode() for _ in range(3))
        return name, (1, 1), matlab_class
    dimensions = next(payloads)
    shape = struct.unpack(f"{byte_order}{len(dimensions) // 4}I", dimensions)
    return next(payloads).decode(), shape, _CLASS_NAMES.get(flags & 0xFF, "double")


def _iter_elements(file: BinaryIO, end: int, byte_order: str) -> Iterator[tuple[int, int, int]]:
    """Yield each element's type, and the offset and length of its payload."""
    while (start := file.tell()) < end:
        element_type, length = struct.unpack(byte_order + "II", file.read(8))
        if element_type >> 16:  # small element format: up to 4 bytes of payload inside the tag
            yield element_type & 0xFFFF, start + 4, min(element_type >> 16, 4)
        else:
            yield element_type, start + 8, length
            file.seek(start + 8 + length + -length % 8)


def _validate_array(file: BinaryIO, end: int, byte_order: str) -> None:
    """An array consists of flags, a shape, a name, and then values or, for a cell or a struct, nested arrays."""
    if file.tell() >= end:
        return
    (flags,) = struct.unpack(byte_order + "8xI4x", file.read(16))
    has_values, lengths = flags & 0xFF in _VALUE_CLASSES, []
    for element_type, start, length in _iter_elements(file, end, byte_order):
        if element_type in _VALUE_TYPES:
            lengths.append(length)
        elif element_type == _ARRAY_TYPE and not has_values:
            _validate_array(file, start + length, byte_order)
        else:
            raise ValueError(f"invalid element type {element_type}")
    min_element_count = (5 if flags & 0xFF == _SPARSE_CLASS else 3) + bool(flags & _COMPLEX_FLAG)
    if has_values and (len(lengths) < min_element_count or lengths[0] < 8):
        raise ValueError("the array lacks its shape or its values")
