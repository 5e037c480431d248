"""The form's inputs: the uploaded files, sorted by purpose, and the choice of a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import islice
from pathlib import Path

import streamlit as st

from core.datasets.delimited_text import SAMPLE_ROW_COUNT, DelimitedText, resolve_column
from core.datasets.sequences.config import VIDEO_SUFFIXES
from core.errors import UserError
from core.importers.bundle import RESULT_SUFFIXES, TABLE_SUFFIXES, infer_role
from core.importers.label_lists import is_non_integer_number
from core.importers.readers.tabular import NUMBER
from core.workspace.catalog import Catalog
from dashboard.jobs.command import DatasetReference
from dashboard.jobs.uploads import Upload
from dashboard.ui.pages.upload.checks import clear_checks, compute_once
from dashboard.ui.pages.upload.controls import parse_server_path
from dashboard.ui.pages.upload.form import DatasetSource, UploadForm
from dashboard.ui.pages.upload.options import DATASET_LABEL
from dashboard.ui.state.context import index_dataset_keys
from dashboard.ui.state.permissions import is_local_server
from dashboard.ui.widgets import elements

_WEIGHT_SUFFIXES = (".data", ".onnx_data", ".bin", ".weights")
_MAX_MANIFEST_COLUMNS = 27
_TRACK_COLUMN_COUNTS = range(6, 11)
_NO_DATASET, _LOCAL_PATH = "None: the result file has its own labels", "A folder, zip or manifest on this computer"


class TablePurpose(StrEnum):
    MANIFEST = "A manifest: who is in each picture"
    TRACKS = "A tracker’s boxes"
    RESULT = "A result, or its labels"


def select_files() -> UploadForm:
    """Return a form with the uploaded files. Raises UserError if they do not make one command."""
    files = st.file_uploader(
        "A zip of pictures or frames, a manifest, a video and its tracks, ONNX models or result files",
        [".zip", ".onnx", *VIDEO_SUFFIXES, *_WEIGHT_SUFFIXES, *RESULT_SUFFIXES],
        accept_multiple_files=True,
        key="upload-files",
        help="Give several at once, such as a zip and a model, or a model and its file of weights.",
    )
    uploads = [Upload(file.name, file.file_id, file.getvalue()) for file in files]
    archives, models, weights, results = (
        _filter_by_suffix(uploads, suffixes)
        for suffixes in ([".zip", *VIDEO_SUFFIXES], [".onnx"], _WEIGHT_SUFFIXES, RESULT_SUFFIXES)
    )
    if len({upload.name.casefold() for upload in uploads}) < len(uploads):
        raise UserError("Two of these files have the same name.", "Remove one.")
    if len(archives) > 1:
        raise UserError("Give one zip of pictures at a time, or one video.", "Several videos go in a zip.")
    if weights and not models:
        raise UserError(f"{weights[0].name} holds a model’s weights.", "Add its .onnx file.")
    form = UploadForm(next(iter(archives), None), results, models, weights)
    with st.container(key="table-purpose"):  # always present, so that later elements keep their indices
        if table := next(iter(_filter_by_suffix(results, TABLE_SUFFIXES)), None):
            form = _assign_table(form, table)
    if form.models and form.results:
        raise UserError("Give a model or a result file, and add the other afterwards.")
    return form


def _filter_by_suffix(uploads: Sequence[Upload], suffixes: Sequence[str]) -> tuple[Upload, ...]:
    return tuple(upload for upload in uploads if Path(upload.name).suffix.casefold() in suffixes)


def _assign_table(form: UploadForm, table: Upload) -> UploadForm:
    """The purpose of a text file is inferred from its content, so the user can correct it."""
    purpose = compute_once("table", form, lambda: _infer_purpose(form, table))
    purpose = TablePurpose.RESULT if isinstance(purpose, UserError) else purpose
    if form.source or purpose is not TablePurpose.RESULT:
        elements.show_note(f"{table.name} is read as follows.")
        options, key = list(TablePurpose), f"purpose-{hash(table)}-{purpose.name}"
        purpose = st.selectbox("The table is", options, options.index(purpose), key=key, width=340)
    if purpose is TablePurpose.RESULT:
        return form
    form = replace(form, results=tuple(upload for upload in form.results if upload != table))
    if purpose is TablePurpose.TRACKS:
        if form.results:
            raise UserError(f"{table.name} holds tracks, which an import does not use.", "Remove it, or the result.")
        return replace(form, values=(("tracks", table),))
    if not (isinstance(form.source, Upload) and form.source.name.casefold().endswith(".zip")):
        local_fixes = [f"Or remove it, choose “{_LOCAL_PATH}”, and give its path."] if is_local_server() else []
        cause = f"{table.name} is a manifest, and the pictures that it lists are missing."
        raise UserError(cause, "Add a zip of them above.", *local_fixes)
    return replace(form, source=replace(form.source, manifest=table))


def _infer_purpose(form: UploadForm, table: Upload) -> TablePurpose:
    if isinstance(form.source, Upload) and _filter_by_suffix([form.source], VIDEO_SUFFIXES):
        return TablePurpose.TRACKS
    rows = [cells for _, cells in islice(DelimitedText(table.content, table.name).iter_rows(), SAMPLE_ROW_COUNT)]
    is_alone = len(form.results) == 1
    if not rows or not (is_alone or (form.source and not infer_role(Path(table.name)))):
        return TablePurpose.RESULT
    if is_alone and (form.source or form.models) and all(map(_is_track_row, rows)):
        return TablePurpose.TRACKS
    header = next((cells for cells in rows if {"path", "person"} <= set(map(resolve_column, cells))), None)
    decimal_counts = (sum(map(is_non_integer_number, cells)) for cells in rows)
    may_be_features = not (form.source or form.models) and max(decimal_counts) > 1
    is_manifest = header and len(header) < _MAX_MANIFEST_COLUMNS and not may_be_features
    return TablePurpose.MANIFEST if is_manifest or "manifest" in table.name.casefold() else TablePurpose.RESULT


def _is_track_row(cells: Sequence[str]) -> bool:
    """A MOT row starts with a frame number and a track ID."""
    is_numeric = len(cells) in _TRACK_COLUMN_COUNTS and all(map(NUMBER.fullmatch, cells))
    return is_numeric and all(cell.removesuffix(".0").isdecimal() for cell in cells[:2])


def select_source(has_results: bool, catalog: Catalog) -> tuple[DatasetSource | None, bool]:
    """Return the dataset, and whether the user has made a choice, which may be to use none."""
    dataset_keys = index_dataset_keys(run for run in catalog.runs if run.dataset.has_images)
    dataset_keys = {f"Stored: {label}": key for label, key in dataset_keys.items()}
    options = [*dataset_keys, *([_LOCAL_PATH] if is_local_server() else []), *([_NO_DATASET] if has_results else [])]
    if has_results and not dataset_keys and not st.session_state.get("upload-source"):
        st.session_state["upload-source"] = _NO_DATASET
    choice = st.selectbox(
        DATASET_LABEL,
        options,
        None,
        key="upload-source",
        placeholder="Add a zip above, or choose here" if options else "Add a zip above",
        help="The pictures to search among. A stored dataset works without its folder.",
    )
    if choice in dataset_keys:
        return DatasetReference(dataset_keys[choice], catalog.get_dataset_reference(dataset_keys[choice])), True
    if choice != _LOCAL_PATH:
        return None, choice == _NO_DATASET
    with st.container(horizontal=True, vertical_alignment="bottom"):
        path = parse_server_path(st.text_input("Path", key="upload-path", placeholder="Paste it, then press Enter"))
        st.button("Check again", on_click=clear_checks, help="Reads the files again, after you have changed them.")
    return path, path is not None
