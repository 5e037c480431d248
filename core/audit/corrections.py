"""The manifest that applies accepted audit issues to a dataset, and changes nothing else."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from posixpath import normpath
from typing import Self

import numpy as np

from core.audit.results import AuditIssue, DuplicateIdentity, MislabeledImage
from core.datasets.dataset import JUNK, Dataset
from core.datasets.delimited_text import DelimitedText
from core.datasets.files import normalize_path_text
from core.datasets.formula_escape import escape_formula, unescape_formula
from core.datasets.labels import make_natural_key
from core.datasets.layouts.base import Layout
from core.datasets.layouts.registry import LAYOUTS, MANIFEST
from core.datasets.listing import ROLES
from core.datasets.manifest import CORRECTED_SUFFIX, GENERIC_LAYOUT, LAYOUT_COLUMN, read_manifest_table
from core.datasets.sequences.manifest_boxes import BOX_COLUMN, extract_boxes
from core.datasets.source import Source
from core.workspace.formats import open_with_adapter
from core.workspace.run import Run

_BOX_SUFFIX = re.compile(r"(.*?)(?:#((?:[-+.e0-9]+,){3}[-+.e0-9]+))?", re.DOTALL)


@dataclass(frozen=True)
class Corrections:
    """By image index: the new person IDs, the new tracklet labels, and the images to remove."""

    person_ids: dict[int, str]
    tracklets: dict[int, str]
    removed_images: set[int]

    @classmethod
    def from_issues(cls, dataset: Dataset, issues: Iterable[AuditIssue]) -> Self:
        """Relabel a mislabeled image's tracklet, merge duplicate IDs into the lowest, and remove duplicate images."""
        person_ids, removed_images = list(dataset.person_ids), set[int]()
        merged_ids: dict[str, set[str]] = {}
        for issue in issues:
            if isinstance(issue, MislabeledImage):
                for frame in np.flatnonzero(dataset.tracklet_codes == dataset.tracklet_codes[issue.image]):
                    person_ids[frame] = dataset.person_ids[issue.suggested_example]
            elif isinstance(issue, DuplicateIdentity):
                pair = dataset.person_ids[issue.first_image], dataset.person_ids[issue.second_image]
                group = set(pair).union(*(merged_ids.get(person_id, ()) for person_id in pair))
                merged_ids |= dict.fromkeys(group, group)
            else:
                removed_images.update(issue.images[1:])
        canonical_ids = {person_id: min(group, key=make_natural_key) for person_id, group in merged_ids.items()}
        person_ids = [canonical_ids.get(person_id, person_id) for person_id in person_ids]
        changes = {image: new for image, new in enumerate(person_ids) if new != dataset.person_ids[image]}

        # Tracklet labels are unique per identity and camera only, so a relabeled tracklet may collide with another.
        keys = list(zip(person_ids, dataset.cameras, dataset.columns.get("tracklet", ()), strict=False))
        owners: dict[tuple[str, ...], set[str]] = {}
        for key, original_id in zip(keys, dataset.person_ids, strict=False):
            owners.setdefault(key, set()).add(original_id)
        tracklets = {
            image: f"{keys[image][2]} of {dataset.person_ids[image]}"
            for image in changes
            if keys and keys[image][2] and len(owners[keys[image]]) > 1
        }
        return cls(changes, tracklets, removed_images)


@lru_cache(maxsize=4)
def load_run_source(run: Run) -> Source | None:
    """Return the dataset as it was read, without the columns of an imported file. None if it was never read."""
    with open_with_adapter(run.path) as (database, adapter):
        return adapter.read_source(database, run.path, run.dataset.labels)


def get_manifest_file_name(dataset: Dataset) -> str:
    """A corrected dataset is named after its manifest, so a second correction gets the next number."""
    stem = re.sub(r'[\\/:*?"<>|]', "-", dataset.name)
    if match := re.fullmatch(rf"(.*){CORRECTED_SUFFIX}(?:-([0-9]+))?.*", stem):
        return f"{match[1]}{CORRECTED_SUFFIX}-{int(match[2] or 1) + 1}.csv"
    return f"{stem}{CORRECTED_SUFFIX}.csv"


def build_corrected_manifest(dataset: Dataset, source: Source | None, issues: Iterable[AuditIssue]) -> bytes:
    """Return a CSV file. `dataset` has the labels that were audited, and `source` is from `load_run_source`."""
    corrections = Corrections.from_issues(dataset, issues)
    if source and source.manifest_text:
        text = _edit_manifest(source, corrections)
    else:
        text = _write_manifest(source.dataset if source else dataset, source, corrections)
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the byte order mark


def _edit_manifest(source: Source, corrections: Corrections) -> str:
    """Rewrite only the rows that `corrections` affect or that hold a formula. All other lines are copied."""
    content, dataset = source.manifest_text.encode(), source.dataset
    table, text = read_manifest_table(content, dataset.name), DelimitedText(content, dataset.name)
    indices = {name.casefold(): index for index, name in enumerate(dataset.names)}
    indices |= {name: index for index, name in enumerate(dataset.names)}
    images_by_line, person_cells = dict[int, int](), dict[str, str]()
    boxes = extract_boxes(table, dict(table.extra_columns))
    for row, (path, box) in enumerate(zip(table.columns["path"], boxes, strict=True)):
        name = normalize_path_text(normpath(path.replace("\\", "/"))) + (box and f"#{box}")
        image = indices.get(name, indices.get(name.casefold()))
        if image is not None and table.columns["person"][row].casefold() != "unknown":
            images_by_line[table.line_numbers[row]] = image
            person_cells.setdefault(dataset.person_ids[image], table.columns["person"][row])  # retains `007`

    lines, output, start = io.StringIO(text.text, newline="").readlines(), io.StringIO(), 0
    positions = {column: index for index, column in enumerate(table.header_columns)}
    for stop, original_cells in text.iter_rows(include_blank=True):
        record, start, image = "".join(lines[start:stop]), stop, images_by_line.get(stop, -1)
        if image in corrections.removed_images:
            continue
        original_cells += [""] * (len(table.header_columns) - len(original_cells))
        cells = list(map(unescape_formula, original_cells))
        if image in corrections.person_ids:
            cells[positions["person"]] = person_cells[corrections.person_ids[image]]
        if image in corrections.tracklets and "tracklet" in positions:
            cells[positions["tracklet"]] = corrections.tracklets[image]
        if image >= 0:
            cells[positions["path"]] = _protect_path(cells[positions["path"]])
        if (cells := list(map(escape_formula, cells))) == original_cells:
            output.write(record)
        else:
            terminator = "\r\n" if record.endswith("\r\n") else "\n"
            csv.writer(output, delimiter=text.delimiter, lineterminator=terminator).writerow(cells)
    return output.getvalue()


def _write_manifest(dataset: Dataset, source: Source | None, corrections: Corrections) -> str:
    """List a dataset that was read from directories, or whose manifest an earlier release did not store."""
    paths, boxes = zip(*(match.groups("") for match in map(_BOX_SUFFIX.fullmatch, dataset.names) if match), strict=True)
    person_ids = [corrections.person_ids.get(image, label) for image, label in enumerate(dataset.person_ids)]
    columns: dict[str, Sequence[str]] = {"path": list(map(_protect_path, paths)), "person": person_ids}
    columns |= {"camera": dataset.cameras, **dataset.columns, BOX_COLUMN: boxes}
    if labels := columns.get("tracklet"):
        columns["tracklet"] = [corrections.tracklets.get(image, label) for image, label in enumerate(labels)]
    if roles := columns.get("role"):
        columns["role"] = [role or "val" for role in roles]  # neither is used, but a manifest requires a role
    elif source is None or source.layout == "stored":  # format 1 has no columns
        roles = [ROLES.get(path.partition("/")[0].casefold(), "") for path in paths]
        columns["role"] = roles if all(roles) else ()
    removed_images = corrections.removed_images
    if source and source.layout != MANIFEST:
        layout = _find_protocol_layout(source)
        columns[LAYOUT_COLUMN] = [layout.key if layout else GENERIC_LAYOUT] * len(dataset)
        if layout and layout.reads_lists:  # its list files still name the removed images
            columns["person"] = [JUNK if image in removed_images else label for image, label in enumerate(person_ids)]
            removed_images = set()

    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    for image, cells in enumerate(zip(*columns.values(), strict=True)):
        row = dict(zip(columns, cells, strict=True))
        for role in () if image in removed_images else row.get("role", "").split(" and "):  # one row per role
            writer.writerow(map(escape_formula, (row | {"role": role} if role else row).values()))
    return output.getvalue()


def _find_protocol_layout(source: Source) -> Layout | None:
    """Return the layout that defines the protocols, or None if the manifest's columns do."""
    layout, protocol = next((item for item in LAYOUTS.values() if item.name == source.layout), None), source.protocol
    has_listed_roles = layout and layout.reads_lists and source.dataset.mask_role("query").any()
    return None if has_listed_roles and not protocol.predefined_trials else layout


def _protect_path(path: str) -> str:
    """Prefix "./" where a reader would strip a space, or where the formula escape would break the path."""
    return f"./{path}" if path[0].isspace() or escape_formula(path) != path else path
