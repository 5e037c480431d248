"""An ONNX model on disk: its graph file and any external weight files."""

import hashlib
import mmap
import re
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from core.datasets.images import Images
from core.errors import UserError
from core.networks.base import InferenceOptions, Model, Network

# The protobuf encoding of a tensor's `external_data` entry with the key `location`. Captures the file name's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12(?:(?<=\x6a.{12})|(?<=\x6a[\x80-\xff].{12}))([\x80-\xff]?.)", re.DOTALL)
_FOREIGN_SUFFIXES = {".pt", ".pth", ".tar", ".ckpt", ".safetensors", ".pkl", ".h5", ".pb", ".tflite", ".engine", ".xml"}


class OnnxModel(Model):
    """Equality depends on the files' content, not on their location."""

    def __init__(self, path: Path, label: str | None = None) -> None:
        self.path, self.label, self.display_name = path, label or path.stem, path.name
        if not path.is_file():
            problem = "is a directory" if path.is_dir() else "does not exist"
            raise UserError(f"{path} {problem}.", "Specify a model's .onnx file.")
        if path.suffix.lower() in _FOREIGN_SUFFIXES:
            raise UserError(
                f"{path.name} is not an ONNX model.",
                "Export it to ONNX, or pass it as a function in Python: docs/how-to/run-a-network.md shows both.",
            )
        digest = hashlib.sha256()
        try:
            self._file_names = [path.name, *_find_weight_files(path)]
            for name in self._file_names:
                with (path.parent / name).open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UserError(f"{error.filename} cannot be read ({error.strerror}).", "Check its permissions.") from None
        self.content_id = digest.hexdigest()[:20]
        self._file_states = self._read_file_states()
        self.size_bytes = sum(size for size, _ in self._file_states)

    def __reduce__(self) -> tuple[Callable[..., OnnxModel], tuple[Any, ...]]:
        """Pickle the files' content, since a cluster's workers cannot access the paths."""
        return _unpack_model, ({name: (self.path.parent / name).read_bytes() for name in self._file_names}, self.label)

    def compute_fingerprint(self, images: Images, options: InferenceOptions) -> str:
        return self.content_id

    def load_network(self, options: InferenceOptions) -> Network:
        from core.networks.onnx_network import OnnxNetwork

        if self._read_file_states() != self._file_states:  # its features would be cached under the old hash
            raise UserError(f"{self.display_name} changed while the command ran.", "Repeat it: finished runs are kept.")
        return OnnxNetwork(self.path, options)

    def get_metadata(self) -> dict[str, Any]:
        return {"model_file": self.display_name, "model_bytes": self.size_bytes, "model_hash": self.content_id}

    def _read_file_states(self) -> list[tuple[int, int]]:
        files = [self.path.parent / name for name in self._file_names]
        return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]


def _find_weight_files(path: Path) -> list[str]:
    """The graph's external data files. A byte search avoids parsing gigabytes of weights."""
    if path.stat().st_size == 0:
        raise UserError(f"{path.name} is empty.", "Export or copy the model again.")
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        for start, varint in [(match.end(), match[1]) for match in _LOCATION.finditer(graph)]:
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(varint))
            names.add(graph[start : start + length].decode(errors="replace"))
    for name in names:
        if PurePath(name).anchor or ".." in PurePath(name).parts or not (path.parent / name).is_file():
            raise UserError(f"{path.name} stores weights in {name}, which is not in its directory.", "Copy it there.")
    return sorted(names)


def _unpack_model(files: dict[str, bytes], label: str) -> OnnxModel:
    directory = tempfile.TemporaryDirectory(prefix="reidlens-model-")
    for name, content in files.items():
        Path(directory.name, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory.name, name).write_bytes(content)
    model = OnnxModel(Path(directory.name, next(iter(files))), label)
    model.temporary_directory = directory  # type: ignore[attr-defined]  # deleted when the model is collected
    return model
