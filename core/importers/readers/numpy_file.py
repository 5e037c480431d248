""".npy and .npz files. Uncompressed arrays are memory-mapped, and pickles are never loaded."""

import math
import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from core.arrays import Array
from core.datasets.files import open_zip, open_zip_entry
from core.errors import UserError
from core.importers.lazy_array import MAX_ARRAY_COUNT, LazyArray, check_loaded_size, convert_parser_errors

_FILE_TYPE = "a NumPy file"
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the entry's name and extra field


class _NpyHeader:
    def __init__(self, stream: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._is_fortran_order, self._dtype = read_header(stream)
        self._data_offset = stream.tell()

    def check_payload(self, name: str, file_size: int) -> None:
        if self._dtype.hasobject:
            raise UserError(
                f"{name} contains pickled Python objects, which are never loaded because they can run code.",
                "Save numeric arrays with np.savez, and names as np.array(names, dtype=str).",
            )
        if self._data_offset + math.prod(self.shape) * self._dtype.itemsize > file_size:
            raise UserError(f"{name} is truncated.", "Save or copy it again.")

    def map_array(self, path: Path, header_offset: int) -> Array:
        offset, order = header_offset + self._data_offset, "F" if self._is_fortran_order else "C"
        return np.memmap(path, self._dtype, "r", offset, self.shape, order)  # type: ignore[call-overload]


def read_npy(path: Path) -> list[LazyArray]:
    with convert_parser_errors(str(path), _FILE_TYPE), path.open("rb") as file:
        header = _NpyHeader(file)
        header.check_payload(str(path), path.stat().st_size)
        return [LazyArray.from_array(path.stem, header.map_array(path, 0))]


def read_npz(path: Path) -> list[LazyArray]:
    arrays = []
    with convert_parser_errors(str(path), _FILE_TYPE), path.open("rb") as file:
        archive = open_zip(file, str(path), MAX_ARRAY_COUNT)
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with open_zip_entry(archive, entry, str(path)) as stream:
                    header = _NpyHeader(stream)
                arrays.append(LazyArray(entry.filename[:-4], header.shape, partial(_load_array, path, entry, header)))
    return arrays


def _load_array(path: Path, entry: zipfile.ZipInfo, header: _NpyHeader) -> Array:
    name = f"{entry.filename[:-4]} in {path}"
    header.check_payload(name, entry.file_size)
    with convert_parser_errors(name, _FILE_TYPE), path.open("rb") as file, zipfile.ZipFile(file).open(entry) as stream:
        if entry.compress_type != zipfile.ZIP_STORED:
            check_loaded_size(name, entry.file_size, min(entry.compress_size, path.stat().st_size))
            return npy.read_array(stream, allow_pickle=False)
        while stream.read(2**22):  # verifies the checksum, which a memory map would skip
            pass
        file.seek(entry.header_offset)
        field_lengths = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
        return header.map_array(path, file.tell() + sum(field_lengths))
