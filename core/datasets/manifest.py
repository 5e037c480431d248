"""Manifests: tables that list a dataset's images with their person IDs and cameras."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from posixpath import dirname, join, normpath

from core.datasets.dataset import RULE_COLUMNS
from core.datasets.delimited_text import Table, decode_text, read_table
from core.datasets.files import FileTree, normalize_path_text
from core.datasets.identities import replace_unknown_labels
from core.datasets.labels import is_unknown_person, merge_letter_cases, normalize_label
from core.datasets.layouts.base import build_default_protocols
from core.datasets.layouts.registry import LAYOUTS, MANIFEST
from core.datasets.listing import ROLE_ALIASES, Listing
from core.datasets.sequences.manifest_boxes import extract_boxes
from core.errors import UserError

LAYOUT_COLUMN = "reidlens_layout"
"""Marks the listing of a directory, and has the key of the layout whose protocols apply, or GENERIC_LAYOUT."""
GENERIC_LAYOUT = "directory"
CORRECTED_SUFFIX = "-corrected-manifest"
_CORRECTED_NAME = re.compile(rf"{CORRECTED_SUFFIX}[-_ ()0-9]*\.csv\Z", re.IGNORECASE)  # a browser may append " (1)"


def is_corrected_manifest(path: str) -> bool:
    """Whether the audit named this file. It is read only when requested, so that it can lie in the original dataset."""
    return path[-4:].casefold() == ".csv" and bool(_CORRECTED_NAME.search(path))


def read_manifest_table(content: bytes, name: str) -> Table:
    return read_table(content, name, ("path", "person"), ("camera", "role"))


def read_manifest(files: FileTree, manifest_path: str, unknown_labels: Collection[str] = ()) -> Listing:
    """Read the manifest at `manifest_path` within `files`. Rows for the same image are merged."""
    name, root = str(files.location / manifest_path), join(dirname(manifest_path), "")
    table = read_manifest_table(content := files.read_file(manifest_path), name)
    normalize = cache(normalize_label)
    person_ids = replace_unknown_labels(list(map(normalize, table.columns["person"])), unknown_labels)
    cameras = list(map(normalize, table.columns.get("camera", [""] * len(person_ids))))
    columns = dict(table.extra_columns)
    for column in set(RULE_COLUMNS) & set(columns):
        columns[column] = merge_letter_cases(list(map(normalize, columns[column])))[0]
    layout_keys = set(columns.pop(LAYOUT_COLUMN, ())) - {""}
    if len(layout_keys) > 1 or not layout_keys <= {GENERIC_LAYOUT, *LAYOUTS}:
        cause = f"The column {LAYOUT_COLUMN} of {name} must name one layout, not {', '.join(sorted(layout_keys)):.80}."
        raise UserError(cause, "Restore or remove that column.")
    # In a directory, images labeled `unknown` are distractors.
    identified_rows = [row for row, label in enumerate(person_ids) if layout_keys or not is_unknown_person(label)]
    if not identified_rows:
        raise UserError(f"Every row of {name} is labeled 'unknown'.", "Fill in the person column.")
    if "role" in table.columns:
        columns["role"] = _parse_roles(table, identified_rows)

    paths, boxes = table.columns["path"], extract_boxes(table, columns)
    if is_corrected_manifest(manifest_path):
        root = _find_image_root(files, root, paths[identified_rows[0]])
    first_rows: dict[tuple[str, str], int] = {}
    for row, path in _iter_resolved_paths(files, root, table, identified_rows):
        paths[row] = path
        if (first_row := first_rows.setdefault((path, boxes[row]), row)) == row:
            continue
        if any(labels[first_row].casefold() != labels[row].casefold() for labels in (person_ids, cameras)):
            cause = f"{table.format_location(row)} lists {path} again with a different person or camera."
            raise UserError(cause, "Remove one of the two rows.")
        if roles := columns.get("role"):
            roles[first_row] = " and ".join(sorted({*roles[first_row].split(" and "), roles[row]}, reverse=True))
    unknown_count = len(person_ids) - len(identified_rows)
    notes = (f"Rows labeled 'unknown' are ignored: {unknown_count:,}.",) if unknown_count else ()
    listing = Listing(
        MANIFEST, MANIFEST, root, paths, person_ids, cameras, build_default_protocols, columns, notes, manifest=name
    )
    listing = replace(listing, manifest_text=decode_text(content, name), has_layout_column=bool(layout_keys))
    if layout := LAYOUTS.get(min(layout_keys, default="")):
        listing = replace(listing, layout=layout.name, build_protocols=layout.build_protocols)
    return listing.select_rows(list(first_rows.values()))


def _find_image_root(files: FileTree, root: str, path: str) -> str:
    """Return `root` if it has the image `path`, or else the only subdirectory that has it, such as `campus/`."""
    path = normpath(path.replace("\\", "/"))
    if files.has_file(join(root, path)):
        return root
    matches = [match for match in files.paths if match.startswith(root) and match.endswith(f"/{path}")]
    return matches[0].removesuffix(path) if len(matches) == 1 else root


def _parse_roles(table: Table, rows: Sequence[int]) -> list[str]:
    """Resolve role aliases and validate `rows`. `test` becomes `gallery` if any of `rows` is a query."""
    values = table.columns["role"]
    roles = {value: ROLE_ALIASES.get(value.casefold(), "") for value in set(values)}
    for row in rows:
        if not roles[values[row]]:
            cause = f"{table.format_location(row)} has the invalid role '{values[row]}'."
            raise UserError(cause, "Use train, query or gallery.")
    if any(roles[values[row]] == "query" for row in rows):
        roles = {value: "gallery" if role == "test" else role for value, role in roles.items()}
    return [roles[value] for value in values]


def _iter_resolved_paths(files: FileTree, root: str, table: Table, rows: Sequence[int]) -> Iterator[tuple[int, str]]:
    """Yield each row with its exact path, or else with the only path that differs in letter case or Unicode form."""
    paths_by_key: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        original = table.columns["path"][row]
        path = normpath(original.replace("\\", "/"))
        if not files.has_file(normpath(join(root, path)) if root else path):
            if not paths_by_key:  # the directory is listed only if necessary
                for candidate in (path.removeprefix(root) for path in files.paths if path.startswith(root)):
                    paths_by_key[normalize_path_text(candidate).casefold()].append(candidate)
            if len(matches := paths_by_key[normalize_path_text(path).casefold()]) != 1:
                fix = "Correct the path, which is relative to the manifest's directory, or remove the line."
                raise UserError(f"{table.format_location(row)}: there is no file {original}.", fix)
            path = matches[0]
        yield row, path
