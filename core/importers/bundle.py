"""The named arrays of one or more result files, or of a Python mapping."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from core.datasets.files import FilePath, convert_read_errors, normalize_path_text
from core.errors import Option, UserError
from core.importers.lazy_array import LazyArray
from core.importers.readers.in_memory import read_mapping

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_READER_BY_SUFFIX = {  # imported on demand
    ".npz": "numpy_file:read_npz",
    ".npy": "numpy_file:read_npy",
    ".mat": "matlab_file:read_mat",
    **dict.fromkeys(TABLE_SUFFIXES, "csv_file:read_csv"),
    ".parquet": "parquet_file:read_parquet",
    **dict.fromkeys([".h5", ".hdf5"], "hdf5_file:read_hdf5"),
    ".safetensors": "safetensors_file:read_safetensors",
    **dict.fromkeys([".pt", ".pth"], "torch_file:read_torch"),
}
RESULT_SUFFIXES = tuple(_READER_BY_SUFFIX)
MAPPING_NAME = "the mapping"
_STEM_PATTERNS = {"query": "query|queries|probe", "gallery": "gallery|(?<![a-z])test"}
_KEY_WORD = re.compile("query|queries|probe|gallery|[qgf]|feat(?:ure)?s?|emb(?:edding)?s?")
_MAX_LISTED_ARRAYS = 12

type ResultInput = FilePath | Sequence[FilePath] | Mapping[str, Any]


@dataclass(frozen=True)
class ArrayBundle:
    """`name` appears in messages, and `stem` in default run names. The keys of `arrays` are case-folded."""

    name: str
    stem: str
    arrays: Mapping[str, LazyArray]
    paths: Sequence[Path] = ()

    @classmethod
    def from_arrays(cls, name: str, stem: str, arrays: Iterable[LazyArray]) -> Self:
        arrays_by_key: dict[str, LazyArray] = {}
        for array in arrays:
            if arrays_by_key.setdefault(array.key.casefold(), array) is not array:
                raise UserError(
                    f"{name} has two arrays named {array.key}.",
                    "Import one result at a time.",
                    t"Pass a separate file of gallery features with {Option('gallery')}.",
                )
        return cls(name, stem, arrays_by_key)

    def format_arrays(self) -> str:
        text = ", ".join(map(str, list(self.arrays.values())[:_MAX_LISTED_ARRAYS])) or "no arrays"
        return f"{text}, ..." if len(self.arrays) > _MAX_LISTED_ARRAYS else text


def open_bundle(result_input: ResultInput, explicit_keys: Collection[str] = ()) -> ArrayBundle:
    """List the arrays without loading the large ones. Arrays named in `explicit_keys` keep their keys."""
    is_dataframe = hasattr(result_input, "columns")
    if hasattr(result_input, "shape") and not is_dataframe:
        result_input = {"array": result_input}
    if isinstance(result_input, Mapping):
        return ArrayBundle.from_arrays(MAPPING_NAME, "imported", read_mapping(MAPPING_NAME, result_input))
    files = [result_input] if isinstance(result_input, str | os.PathLike) else list(result_input)
    if not files or is_dataframe or not all(isinstance(file, str | os.PathLike) for file in files):
        raise UserError("The results must be file paths, or a mapping such as {'distmat': matrix, ...}.")
    paths = [Path(file).expanduser() for file in files]
    arrays_by_path = {path: [replace(array, path=path) for array in _read_arrays(path)] for path in paths}
    arrays = _add_subset_prefixes(_strip_common_words(arrays_by_path, explicit_keys))
    bundle = ArrayBundle.from_arrays(" + ".join(map(str, paths)), normalize_path_text(paths[0].stem), arrays)
    return replace(bundle, paths=paths)


def _strip_common_words(
    arrays_by_path: Mapping[Path, list[LazyArray]], explicit_keys: Collection[str]
) -> Mapping[Path, list[LazyArray]]:
    """Shorten keys that are file names by the words in all of them: `features_X` and `names_X` lose the model X."""
    words_by_path = {path: re.split("[-_. ]+", path.stem.casefold()) for path in arrays_by_path}
    common_words = set.intersection(*map(set, words_by_path.values()))
    common_words = {word for word in common_words if not _KEY_WORD.fullmatch(word)}
    keys = {path: "_".join(w for w in words if w not in common_words) for path, words in words_by_path.items()}
    if not common_words or not all(keys.values()):
        return arrays_by_path
    retained = {key.casefold() for key in explicit_keys}
    return {
        path: [
            replace(a, key=keys[path]) if a.key == path.stem and a.key.casefold() not in retained else a for a in arrays
        ]
        for path, arrays in arrays_by_path.items()
    }


def _add_subset_prefixes(arrays_by_path: Mapping[Path, list[LazyArray]]) -> Iterator[LazyArray]:
    """If exactly two files contain matrices, and are named for the query and the gallery, prefix their keys so."""
    matrix_counts = {path: sum(not array.is_vector for array in arrays) for path, arrays in arrays_by_path.items()}
    roles = {path: infer_role(path) for path, count in matrix_counts.items() if count}
    if len(roles) != 2 or set(roles.values()) != set(_STEM_PATTERNS):
        roles = {}
    for path, arrays in arrays_by_path.items():
        for array in arrays:
            if path in roles and matrix_counts[path] == 1 and not array.is_vector:
                array = replace(array, key=f"{roles[path]}_f")
            elif path in roles and not re.match("query|gallery|[qg]_", array.key):
                array = replace(array, key=f"{roles[path]}_{array.key}")
            yield array


def infer_role(path: Path) -> str | None:
    return next((role for role, pattern in _STEM_PATTERNS.items() if re.search(pattern, path.stem.casefold())), None)


def _read_arrays(path: Path) -> list[LazyArray]:
    if path.is_dir():
        raise UserError(f"{path} is a directory.", "Pass the result files in it.")
    with convert_read_errors(path):
        path.open("rb").close()
    suffix = path.suffix.casefold()
    if suffix not in _READER_BY_SUFFIX:
        is_pickle = suffix in (".pkl", ".pickle", ".joblib")
        cause = "is a pickle, which is never loaded because it can run code" if is_pickle else "has an unknown type"
        raise UserError(f"{path} {cause}.", "Save the results as .npz, .mat, .h5 or .csv.")
    return resolve_name(f"core.importers.readers.{_READER_BY_SUFFIX[suffix]}")(path)
