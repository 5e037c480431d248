"""HDF5 files, including MATLAB 7.3 files. Contiguous datasets are memory-mapped."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from core.arrays import Array
from core.errors import UserError
from core.importers.lazy_array import LazyArray, check_array_count, check_loaded_size, convert_parser_errors

_FILE_TYPE = "an HDF5 file"
_MIN_MAPPED_BYTES = 2**16


def read_hdf5(path: Path) -> list[LazyArray]:
    """A dataset in a group has a key such as `query/features`. External links are not followed."""
    arrays = []

    def add_item(key: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            arrays.append(LazyArray(key, item.shape or (), partial(_load_array, path, key)))
            check_array_count(str(path), len(arrays))

    with convert_parser_errors(str(path), _FILE_TYPE), h5py.File(path, locking=False) as file:
        file.visititems(add_item)
    return arrays


def read_hdf5_dataset(dataset: h5py.Dataset, name: str, path: Path) -> Array:
    if dataset.external or dataset.is_virtual:
        raise UserError(f"{name} refers to other files, which are never read.", "Save the values in the file itself.")
    is_contiguous = dataset.chunks is None and dataset.id.get_storage_size() == dataset.nbytes > _MIN_MAPPED_BYTES
    if is_contiguous and dataset.dtype.kind in "fiu" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype):
        return np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape)
    check_loaded_size(name, dataset.nbytes, path.stat().st_size)
    if unavailable := [filter_id for filter_id in dataset.filter_ids if not h5py.h5z.filter_avail(filter_id)]:
        raise UserError(f"{name} needs the HDF5 filter {unavailable[0]}.", "Save it with gzip or no compression.")
    return np.asarray(dataset[()])


def _load_array(path: Path, key: str) -> Array:
    with convert_parser_errors(name := f"{key} in {path}", _FILE_TYPE), h5py.File(path, locking=False) as file:
        return read_hdf5_dataset(file[key], name, path)
