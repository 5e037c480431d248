"""Renaming and removing stored runs and datasets, including those whose files are damaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st

from core import api
from core.analysis.metric import sort_by_rank1
from core.errors import UserError
from core.workspace.catalog import Catalog
from core.workspace.files import parse_dataset_key
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from dashboard.ui.pages.upload.job_list import format_run_names
from dashboard.ui.pages.upload.options import format_for_page
from dashboard.ui.state.context import index_dataset_keys, index_runs
from dashboard.ui.widgets import elements

type _Target = Run | Path | None
"""A run, an unreadable run file, or None for the whole dataset."""


@dataclass(frozen=True)
class _DatasetEntry:
    key: str
    title: str
    runs: Sequence[Run]
    unreadable_paths: Sequence[Path]


def show_run_list(workspace: Workspace, catalog: Catalog) -> None:
    entries = _index_datasets(catalog)
    with st.container():
        if entries:
            elements.show_section("Rename or remove")
        if message := st.session_state.pop("success_message", None):
            elements.show_notice(message)
    if not entries:
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        entry = entries[st.selectbox("Stored dataset", list(entries), key="stored-dataset")]
        targets: dict[str, _Target] = {"The whole dataset": None}
        targets |= {f"Run: {name}": run for name, run in index_runs(sort_by_rank1(entry.runs)).items()}
        targets |= {f"Unreadable run: {path.stem}": path for path in entry.unreadable_paths}
        choice = st.selectbox("What", list(targets), None, key=f"stored-{entry.key}", placeholder="Choose")
        target = targets.get(choice or "")
        can_rename = bool(choice and entry.runs) and not isinstance(target, Path)
        rename_clicked = st.button("Rename", disabled=not can_rename)
        remove_clicked = st.button("Remove", disabled=choice is None)
    if can_rename and rename_clicked and not isinstance(target, Path):
        _show_rename_dialog(workspace, entry, target)
    elif choice and remove_clicked:
        _show_remove_dialog(workspace, entry, target)


def _index_datasets(catalog: Catalog) -> dict[str, _DatasetEntry]:
    """Return the datasets that have a run or an unreadable file, by label."""
    labels = {key: label for label, key in index_dataset_keys(catalog.runs).items()}
    paths = [Path(path) for path in catalog.errors if path.startswith(("runs/", "datasets/"))]
    for key in map(parse_dataset_key, paths):
        title = catalog.datasets[key].title if key in catalog.datasets else "Unreadable dataset"
        labels.setdefault(key, f"{title} [{key[:6]}]")
    return {
        label: _DatasetEntry(
            key,
            label,
            catalog.get_dataset_runs(key),
            [path for path in paths if path.parent.name == "runs" and parse_dataset_key(path) == key],
        )
        for key, label in labels.items()
    }


@st.dialog("Rename")
def _show_rename_dialog(workspace: Workspace, entry: _DatasetEntry, run: Run | None) -> None:
    old_name = run.name if run else entry.runs[0].dataset.metadata.name
    elements.show_note(f"Only the name of the {'run' if run else 'dataset'} “{old_name}” changes.")
    with st.form("rename", border=False):
        name = st.text_input("New name", old_name).strip()
        if st.form_submit_button("Save the name", type="primary"):
            rename, target = (api.rename, run.path.name) if run else (api.rename_dataset, entry.key)
            _apply_change(lambda: rename(target, name, workspace.directory), f"“{old_name}” is now called “{name}”.")


@st.dialog("Remove")
def _show_remove_dialog(workspace: Workspace, entry: _DatasetEntry, target: _Target) -> None:
    contents = "its stored pictures and labels"
    if entry.runs and (dataset := entry.runs[0].dataset):
        contents = f"the stored copy of its {len(dataset.labels):,} pictures" if dataset.has_images else "its labels"
    name = entry.title if target is None else target.name
    if target is None:
        unreadable = f"{len(entry.unreadable_paths):,} unreadable" if entry.unreadable_paths else ""
        names = ", ".join(filter(None, [format_run_names(entry.runs), unreadable])) or "none"
        warning = f"This deletes {name}, {contents} and all its runs: {names}."
    elif len(entry.runs) + len(entry.unreadable_paths) == 1:
        warning = f"This deletes the run “{name}”. It is the last of {entry.title}, so {contents} will go too."
    else:
        warning = f"This deletes the run “{name}”. {entry.title} and its other runs stay."
    elements.show_notice(f"{warning} It cannot be undone. Your own files are not touched.")
    if st.button("Delete for good", type="primary"):
        remove = api.remove_dataset if target is None else api.remove
        reference = entry.key if target is None else (target if isinstance(target, Path) else target.path).name
        _apply_change(lambda: remove(reference, workspace.directory), f"“{name}” was removed.")


def _apply_change(change: Callable[[], Any], success_message: str) -> None:
    try:
        change()
    except UserError as error:
        elements.show_notice(format_for_page(error))
    else:
        st.session_state.success_message = success_message
        st.rerun()
