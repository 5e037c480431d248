"""Files in a dataset's directory that its layout did not read: other images, and lists of images or identities."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from posixpath import basename, dirname, splitext
from string.templatelib import Template

from core.datasets.dataset import Dataset
from core.datasets.delimited_text import DelimitedText, decode_text
from core.datasets.files import FileTree, normalize_path_text
from core.datasets.labels import find_grouping_conflict, normalize_label, split_words
from core.datasets.listing import IMAGE_SUFFIX, Listing, get_image_stem
from core.datasets.name_index import NameIndex
from core.datasets.unused_parts import ROLE_WORD, UnusedPart
from core.errors import Option, UserError

_UNSUPPORTED_IMAGE = re.compile(
    r"\.(?:hei[cf]s?|hif|jxl|jp2|j2k|jpx|jxr|dng|cr[23]|nef|arw|orf|rw2|raf|psd|tga|exr|pcx|pbm|pnm|qoi|dcm)\Z", re.I
)
_IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(?:hei|avif|mif1)", re.S)
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".list", ".lst", ".xml", ".yaml", ".yml")
_BINARY_TABLE_SUFFIXES = (".mat", ".xlsx", ".xls", ".pkl", ".pickle", ".parquet")
_DOCUMENTATION = re.compile(r"read.?me|licen[cs]e|copying|citation|changelog|checksums?|(?:md5|sha\d+)sums?", re.I)
_IRRELEVANT_DIRECTORY = re.compile(
    r"gt_bbox|gt_query|pytorch|multi.query|train_all|val(?:id|idation)?|masks?|thumb(?:nail)?s|docs?|figures|assets",
    re.I,
)
_TOKEN_SEPARATOR = re.compile(r"""[,;|\t\r\n"'\[\]{}<>]+""")
_MAX_LIST_COUNT = 200
_MIN_SENTENCE_WORD_COUNT = 5
_MIN_LISTED_IDENTITY_RATE = 0.1


def find_unsupported_images(files: FileTree, paths: Sequence[str]) -> Iterator[UnusedPart]:
    if unsupported := list(filter(_UNSUPPORTED_IMAGE.search, paths)):
        image_format = splitext(unsupported[0])[1][1:].upper()
        cause = f"{files.location} has {image_format} images, which cannot be decoded: {_format_examples(unsupported)}"
        yield UnusedPart(cause, {"": ["Convert them to JPEG or PNG, or remove them."]})


def find_undecodable_images(files: FileTree, listing: Listing, other_paths: Sequence[str]) -> Iterator[UnusedPart]:
    """`other_paths` have no supported extension. An original beside its converted copy is irrelevant."""
    if not other_paths:
        return
    stems = {splitext(listing.root + path)[0] for path in listing.paths}
    paths = [path for path in other_paths if path.startswith(listing.root) and splitext(path)[0] not in stems]
    yield from find_unsupported_images(files, paths)
    directories = set(map(dirname, stems))
    for path in {splitext(path)[1]: path for path in paths if dirname(path) in directories}.values():
        if _IMAGE_SIGNATURE.match(_read_optional_file(files, path)):
            cause = f"{files.location / normalize_path_text(path)} is an image without an image extension"
            yield UnusedPart(cause, {"": ["Give all such files their extension, or remove them."]})


def find_omitted_images(
    files: FileTree, listing: Listing, omitted_paths: Sequence[str], is_benchmark: bool, fixes: Sequence[str | Template]
) -> Iterator[UnusedPart]:
    """Yield the images that the layout omits from its own directories or, unless `is_benchmark`, from a sibling."""
    if not omitted_paths:
        return
    used_directories, relevant = {_get_top_directory(path) for path in listing.paths}, []
    for path in omitted_paths:
        directory = _get_top_directory(path.removeprefix(listing.root))
        is_sibling = directory and not is_benchmark and not _IRRELEVANT_DIRECTORY.fullmatch(directory)
        if path.startswith(listing.root) and (directory in used_directories or is_sibling):
            relevant.append(path)
    if relevant:
        cause = (
            f"{files.location} has images that do not fit its layout ({listing.layout}): {_format_examples(relevant)}"
        )
        yield UnusedPart(cause, {"": ["Rename or remove them.", *fixes]})


def find_list_files(
    files: FileTree, dataset: Dataset, paths: Sequence[str], layout_fix: Template
) -> Iterator[UnusedPart]:
    """Yield each of the unread `paths` that selects or labels images or identities differently from `dataset`."""
    paths = [path for path in paths if path.casefold().endswith(_TEXT_SUFFIXES + _BINARY_TABLE_SUFFIXES)]
    if not (paths := [path for path in paths if not _DOCUMENTATION.match(basename(path))]):
        return
    stems, name_index = set(map(get_image_stem, dataset.names)), NameIndex(dataset.names)
    paths = [path for path in paths if splitext(basename(path))[0].casefold() not in stems]  # one file per image
    person_ids = {label.casefold(): label for label in set(dataset.person_ids)}
    normalize = cache(lambda token: normalize_label(token).casefold())

    manifest_fix = "To use it, provide a manifest with the columns path, person, camera and role."
    fixes: dict[str, list[str | Template]] = {"": [manifest_fix, layout_fix]}

    def find_images(token: str) -> list[int]:
        is_name = IMAGE_SUFFIX.search(token) or (get_image_stem(token) in stems and normalize(token) not in person_ids)
        return name_index.match_longest_suffix(token) if is_name and not token.isdecimal() else []

    for path in sorted(paths, key=lambda path: (not _names_a_split(path), path.count("/")))[:_MAX_LIST_COUNT]:
        location = files.location / normalize_path_text(path)
        if not path.casefold().endswith(_TEXT_SUFFIXES):
            if _names_a_split(basename(path)) and "role" not in dataset.columns:
                yield UnusedPart(f"{location} is named as a split, but is not used", fixes)
            continue
        try:
            text = decode_text(content := _read_optional_file(files, path), path)
        except UserError:
            continue
        cells = set(map(str.strip, _TOKEN_SEPARATOR.split(text))) - {""}
        tokens = _split_cells(cells, person_ids)
        if len(images := {index for token in tokens | cells for index in find_images(token)}) > 1:
            columns = [dataset.columns.get("role", ()), () if _names_a_split(path) else dataset.cameras]
            if len(images) < len(dataset) and not any(_covers_whole_groups(images, column) for column in columns):
                cause = f"{location} lists {len(images):,} of the {len(dataset):,} images, but is not used"
                yield UnusedPart(cause, fixes)
            elif _has_split_keys(path, tokens) and "role" not in dataset.columns:
                yield UnusedPart(f"{location} assigns the images to subsets, but is not used", fixes)
            for key, column in _read_json_columns(text, find_images, len(dataset)).items():
                yield UnusedPart(f"The {f'key {key!r}' if key else 'mapping'} of {location}", fixes, column, key)
            with suppress(UserError):
                rows = [row for _, row in DelimitedText(content, path).iter_rows()]
                row_by_image = {i: row for row in rows for cell in row for i in find_images(cell)}
                aligned_rows = (row_by_image.get(index, ()) for index in range(len(dataset)))
                for number, values in enumerate(zip_longest(*aligned_rows, fillvalue=""), 1):
                    if _is_other_labeling(values, dataset.person_ids):
                        yield UnusedPart(
                            f"Column {number} of {location} assigns other person IDs than the paths", fixes
                        )
                    yield UnusedPart(f"Column {number} of {location}", fixes, values)
            continue
        tokens = _split_cells([cell for cell in cells if not _is_sentence(cell, person_ids)], person_ids)
        listed_ids = {person_ids[label] for label in map(normalize, tokens) if label in person_ids}
        if len(listed_ids) < max(2, _MIN_LISTED_IDENTITY_RATE * len(person_ids)) or _is_role_set(listed_ids, dataset):
            continue
        is_id_list = len(listed_ids) >= 0.9 * (len(tokens) - 1) and len(listed_ids) < len(person_ids)
        if is_id_list or _names_a_split(path) or any(map(_names_a_split, tokens)):
            splits_fix = t"To test only some identities, pass a table of trial,person with {Option('splits')}."
            cause = f"{location} lists {len(listed_ids):,} of the {len(person_ids):,} identities, but is not used"
            yield UnusedPart(cause, {"": [splits_fix, layout_fix]})


def _read_json_columns(text: str, find_images: Callable[[str], list[int]], image_count: int) -> dict[str, list[str]]:
    """Return a column per key of the JSON or JSON Lines records that name an image, or that an image name maps to."""
    columns: dict[str, list[str]] = {}
    pending: list[tuple[object, list[int]]] = []
    for document in text, f"[{','.join(filter(str.strip, text.splitlines()))}]":
        with suppress(ValueError, RecursionError):
            pending.append((json.loads(document), []))
            break
    while pending:
        node, images = pending.pop()
        if isinstance(node, list):
            pending += [(item, []) for item in node if isinstance(item, dict | list)]
        elif isinstance(node, dict):
            images = images or [i for value in node.values() if isinstance(value, str) for i in find_images(value)]
            for key, value in node.items():
                if named_images := find_images(key):
                    pending.append((value if isinstance(value, dict) else {"": value}, named_images))
                elif isinstance(value, dict | list):
                    pending.append((value, images))
                elif images and value is not None:
                    if key not in columns:
                        columns[key] = [""] * image_count
                    columns[key][images[0]] = str(value)
    return columns


def _split_cells(cells: Collection[str], person_ids: Collection[str]) -> set[str]:
    return {token for cell in cells for token in ([cell] if _is_label(cell, person_ids) else cell.split())}


def _is_sentence(text: str, person_ids: Collection[str]) -> bool:
    """Whether `text` consists mostly of words that are not in `person_ids`, so that its numbers are not labels."""
    word_count = sum(word.isalpha() and word.casefold() not in person_ids for word in text.split())
    return word_count >= _MIN_SENTENCE_WORD_COUNT and 2 * word_count > len(text.split())


def _read_optional_file(files: FileTree, path: str) -> bytes:
    """Return nothing for a file that is unreadable or too large to be an image or a list."""
    try:
        return files.read_file(path)
    except UserError:
        return b""


def _format_examples(paths: Sequence[str]) -> str:
    return normalize_path_text(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


def _get_top_directory(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _is_label(text: str, person_ids: Collection[str]) -> bool:
    return not text[0].isdecimal() and text.casefold() in person_ids


def _names_a_split(text: str) -> bool:
    words = split_words(text)
    return any(ROLE_WORD.fullmatch(word) or word in ("split", "splits", "trial", "fold", "partition") for word in words)


def _has_split_keys(path: str, tokens: Collection[str]) -> bool:
    """Whether a file without columns, such as JSON, has keys like `query` and `gallery`."""
    return not path.casefold().endswith((".csv", ".tsv")) and any(ROLE_WORD.fullmatch(t.rstrip(":")) for t in tokens)


def _covers_whole_groups(images: Collection[int], labels: Sequence[str]) -> bool:
    selected = {labels[index] for index in images} if labels else set()
    return sum(label in selected for label in labels) == len(images)


def _is_role_set(person_ids: set[str], dataset: Dataset) -> bool:
    """Whether these are exactly the identities that the directories already assign to one subset."""
    return any(person_ids == dataset.collect_person_ids(dataset.mask_role(r)) for r in ("train", "query", "gallery"))


def _is_other_labeling(values: Sequence[str], person_ids: Sequence[str]) -> bool:
    """Whether `values` are identities that mostly agree with `person_ids`, but merge or divide some of them."""
    pairs = [pair for pair in zip(values, person_ids, strict=True) if pair[0]]
    value_count, identity_count = len({pair[0] for pair in pairs}), len({pair[1] for pair in pairs})
    is_similar = len(set(pairs)) <= 1.5 * identity_count <= 2 * value_count < 1.5 * len(pairs)
    return is_similar and find_grouping_conflict(*zip(*pairs, strict=True)) is not None
