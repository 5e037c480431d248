"""The image paths, labels and annotation files that a layout or manifest yields, before any image is read."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from io import BytesIO
from posixpath import commonpath, join, normpath
from typing import Any

from core.arrays import Array
from core.datasets.dataset import Dataset, Rule
from core.datasets.files import FileTree
from core.datasets.labels import normalize_label
from core.datasets.protocols import Protocol
from core.errors import UserError

IMAGE_EXTENSION = r"\.(?:jpe?g|jfif|jpe|png|bmp|tiff?|webp|avif|p[pg]m|gif)"
IMAGE_SUFFIX = re.compile(rf"(?:{IMAGE_EXTENSION})+\Z", re.IGNORECASE)

ROLES = {
    **dict.fromkeys(("train", "training", "bounding_box_train", "image_train"), "train"),
    **dict.fromkeys(("query", "queries", "probe", "image_query"), "query"),
    **dict.fromkeys(("gallery", "test", "bounding_box_test", "image_test"), "gallery"),
}
"""Maps a directory name or table value to its role."""
ROLE_ALIASES = ROLES | {"test": "test", "database": "gallery", "val": "val", "valid": "val", "validation": "val"}
"""The same where `test` may be either subset, depending on the other roles."""


@dataclass(frozen=True)
class AnnotationFile:
    """An image list or partition that defines a benchmark's published protocol."""

    path: str
    content: bytes

    def load_matlab(self, *variables: str) -> list[Any]:
        from scipy.io import loadmat

        arrays = loadmat(BytesIO(self.content), variable_names=variables)
        return [arrays[variable] for variable in variables]

    @contextmanager
    def convert_parse_errors(self, expected_content: str) -> Iterator[None]:
        """Report an exception in the block as a `UserError`: the file does not contain `expected_content`."""
        try:
            yield
        except MemoryError, UserError:
            raise
        except Exception:  # SciPy alone raises a dozen exception types on a corrupt file
            fix = "Copy it again, or remove it to use a fallback protocol."
            raise UserError(f"{self.path} does not contain {expected_content}.", fix) from None

    def find_image(self, name: str, indices_by_stem: Mapping[str, int]) -> int:
        """Return the index of an image that this file lists. `indices_by_stem` comes from `index_image_stems`."""
        if (index := indices_by_stem.get(get_image_stem(name))) is None:
            fix = "Add the missing images, or remove the list to use a fallback protocol."
            raise UserError(f"{self.path} lists {name}, which is not in the dataset.", fix)
        return index


@dataclass(frozen=True)
class Annotations:
    """Locates annotation files relative to `root`, the directory of the images within `files`."""

    files: FileTree
    root: str

    def find_file(self, *names: str) -> AnnotationFile | None:
        """Return the first of `names` that exists in `root` or its parent directory."""
        for path in (normpath(self.root + prefix + name) for name in names for prefix in ("", "../")):
            if self.files.has_file(path):
                return AnnotationFile(str(self.files.location / path), self.files.read_file(path))
        return None

    def read_person_ids(self, name: str) -> list[str]:
        """Return the numbers in an annotation file, or nothing if it is missing."""
        from core.datasets.delimited_text import decode_text  # which imports this module

        file = self.find_file(name)
        return list(map(normalize_label, re.findall("[0-9]+", decode_text(file.content, file.path)))) if file else []

    def mask_test_identities(self, dataset: Dataset, name: str) -> Array:
        if not (test_mask := dataset.mask_person_ids(self.read_person_ids(name))).any():
            raise UserError(f"{self.files.location} has no {name} that lists its test identities.", "Add that file.")
        return test_mask


@dataclass(frozen=True, eq=False)
class Listing:
    """One interpretation of a list of image paths. The sequences are as in `Dataset`, but unsorted.

    root: the directory that `paths` are relative to, with a trailing slash; "" for the top level.
    build_protocols: returns the default protocol first. All share one dataset, to which it may add a `role` column.
    rule: the benchmark's scoring rule, set only when the names of an imported result are parsed.
    manifest: the location of the table that lists the images, if any. manifest_text: its content.
    has_layout_column: the manifest lists a directory that was read before, so it is accepted without further checks.
    """

    layout: str
    layout_key: str
    root: str
    paths: Sequence[str]
    person_ids: Sequence[str]
    cameras: Sequence[str]
    build_protocols: Callable[[Dataset, Annotations], Sequence[Protocol]]
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    rule: Rule = Rule()
    manifest: str = ""
    manifest_text: str = ""
    has_layout_column: bool = False

    def format_counts(self) -> str:
        identity_count, camera_count = len(set(self.person_ids)), len(set(self.cameras) - {""})
        text = f"{len(self.paths):,} images of {identity_count:,} {'person' if identity_count == 1 else 'people'}"
        return f"{text} in {camera_count:,} {'camera' if camera_count == 1 else 'cameras'}" if camera_count else text

    def select_rows(self, rows: Sequence[int]) -> Listing:
        columns = {column: [values[row] for row in rows] for column, values in self.columns.items()}
        labels = self.paths, self.person_ids, self.cameras
        paths, person_ids, cameras = ([values[row] for row in rows] for values in labels)
        return replace(self, paths=paths, person_ids=person_ids, cameras=cameras, columns=columns)


def find_common_directory(paths: Iterable[str]) -> str:
    """Return the deepest directory that contains all `paths`, in the format of `Listing.root`."""
    return join(commonpath(list({path.rpartition("/")[0] for path in paths})), "")


def index_image_stems(dataset: Dataset, mask: Array | None = None) -> dict[str, int]:
    """Map the stem of each image in `mask`, by default all, to its index."""
    return {get_image_stem(name): index for index, name in enumerate(dataset.names) if mask is None or mask[index]}


def get_image_stem(path: str) -> str:
    """Return the casefolded file name without image extensions."""
    return IMAGE_SUFFIX.sub("", path.replace("\\", "/").rpartition("/")[2]).casefold()
