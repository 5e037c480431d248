""".pt and .pth files, read by PyTorch's weights-only loader, which runs no code."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

from core.datasets.files import check_compression_ratio
from core.errors import UserError
from core.importers.lazy_array import LazyArray, convert_parser_errors
from core.importers.readers.in_memory import read_mapping

_MIN_SAFE_VERSION = (2, 6)  # earlier versions can run code despite `weights_only`
_CONVERSION_FIX = 'Save the arrays with np.savez("results.npz", query_f=query_f.cpu().numpy(), ...) instead.'


def read_torch(path: Path) -> list[LazyArray]:
    try:
        import torch
    except ImportError:
        raise UserError(f"{path} is a PyTorch file, and PyTorch is not installed.", _CONVERSION_FIX) from None
    if torch.__version__ < _MIN_SAFE_VERSION:
        raise UserError(f"Reading {path} safely needs PyTorch 2.6 or later, not {torch.__version__}.", _CONVERSION_FIX)
    with convert_parser_errors(str(path), "a PyTorch file"), warnings.catch_warnings(action="ignore"):
        if is_zip := zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                entries = archive.infolist()
            check_compression_ratio(str(path), sum(entry.file_size for entry in entries), path.stat().st_size)
        is_mappable = is_zip and all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_mappable)
        except pickle.UnpicklingError:
            raise UserError(
                f"{path} contains objects other than tensors, lists and strings, such as NumPy arrays or a model. "
                "Such a pickle is never loaded, because it can run code.",
                _CONVERSION_FIX,
            ) from None
    if isinstance(content, tuple):
        content = {f"item{index}": item for index, item in enumerate(content)}
    return read_mapping(str(path), content if isinstance(content, Mapping) else {path.stem: content})
