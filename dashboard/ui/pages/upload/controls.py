"""Reads the form's controls, and places each one: beside the error that names it, or else in its usual section."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from pathlib import Path
from typing import Any

import streamlit as st

from core.datasets.layouts.registry import LAYOUT_KEYS
from core.errors import UserError
from dashboard.jobs.command import OPTIONS_MODELS
from dashboard.jobs.uploads import Upload
from dashboard.ui.pages.upload.form import UploadForm
from dashboard.ui.pages.upload.options import CONTROLS, DATASET_CONTROLS, Widget, format_for_page, rename_options
from dashboard.ui.state.permissions import is_local_server
from dashboard.ui.widgets import elements

_FIELD_WIDTH, _WIDE_FIELD_WIDTH = 185, 340
_WIDE_CONTROLS = ("pattern", "ids", "protocol", "kind", "layout", "unknown_labels")


class Panel(Enum):
    DATASET = auto()
    COMMAND = auto()


@dataclass
class _Placement:
    """A control stays beside its resolved error, where the user can see what they set. `proposals` are its values."""

    panel: Panel
    proposals: list[str] = field(default_factory=list)


def parse_server_path(text: str) -> Path | None:
    """Return None for a remote visitor, who may not name the server's files."""
    path = text.strip().strip("\"'")
    if not (is_local_server() and path and path.isprintable()):
        return None
    return Path(path) if path.startswith("~") else Path(path).absolute()


class FormControls:
    """The controls of one rerun. Values are read from the session first, since the errors determine the placement.

    Other files reset the controls: a dataset those that describe it, and result files the rest.
    """

    def __init__(self, form: UploadForm) -> None:
        option_names = {item.name for item in fields(OPTIONS_MODELS[form.command_name])}
        self.names = [name for name in CONTROLS if name.partition(".")[0] in option_names]
        self.choices: dict[str, Mapping[str, str]] = {"layout": {key: key for key in LAYOUT_KEYS}, "protocol": {}}
        self._keys = {}
        for name in self.names:
            scope: Hashable = form.source or form.results if name in (*DATASET_CONTROLS, "protocol") else form.results
            self._keys[name] = f"option-{name}-{hash(scope)}"
        placements = st.session_state.get("upload_placements", {})
        self._placements: dict[str, _Placement] = {k: placements[k] for k in self._keys.values() if k in placements}
        st.session_state.upload_placements = self._placements

    def read_values(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, value) for name in self.names for value in self._read_control(name) if value)

    def _read_control(self, name: str) -> Iterator[Any]:
        key = self._keys[name]
        value = st.session_state.get(key)
        match CONTROLS[name].widget:
            case Widget.FILE if value:
                yield Upload(value.name, value.file_id, value.getvalue(), group=name)
            case Widget.FILE:
                yield parse_server_path(st.session_state.get(f"{key}-path", ""))
            case Widget.TEXT if value:
                yield value.strip(" '\"" if name == "pattern" else None)
            case Widget.WORDS if value:
                yield from value.replace(", ", ",").split()
            case Widget.LIST if value:
                yield from map(str.strip, value.split(","))
            case _:
                yield value

    def move_named_controls(self, messages: Iterable[str], panel: Panel) -> None:
        """Move each control that `messages` name to `panel`."""
        for option in (option for message in messages for option in rename_options(message).options):
            if key := self._keys.get(option.name):
                placement = self._placements.setdefault(key, _Placement(panel))
                placement.panel = panel
                if option.value is not None and str(option.value) not in placement.proposals:
                    placement.proposals.append(str(option.value))

    def move_error_controls(self, error: UserError, panel: Panel) -> None:
        self.move_named_controls((error.cause, *error.fixes), panel)

    def is_placed(self, name: str) -> bool:
        return self._keys.get(name) in self._placements

    def format_message(self, message: str | UserError) -> str:
        return format_for_page(message, ["dataset", *self.names])

    def show_panel(self, panel: Panel, error: UserError | None) -> None:
        """Show `error`, and the controls that it or an earlier error named."""
        with st.container(key=f"{panel.name.lower()}-panel"):
            with st.container(key=f"{panel.name.lower()}-error"):  # always present, so the controls keep their indices
                if error:
                    fixes = [self.format_message(UserError("", fix)).strip() for fix in error.fixes]
                    elements.show_macro("upload.error", self.format_message(error.cause), list(filter(None, fixes)))
            placements = ((name, self._placements.get(key)) for name, key in self._keys.items())
            self._show_row([name for name, placement in placements if placement and placement.panel is panel])

    def show_controls(self, names: Iterable[str], is_applicable: bool = True) -> None:
        """A control that is set is displayed even if it is not applicable, because its value would count."""
        names = [name for name in names if name in self._keys and not self.is_placed(name)]
        self._show_row([name for name in names if is_applicable or any(self._read_control(name))])

    def _show_row(self, names: list[str]) -> None:
        if names:
            with st.container(horizontal=True, vertical_alignment="bottom"):
                for name in names:
                    self._show_widget(name)

    def _show_widget(self, name: str) -> None:
        control, key = CONTROLS[name], self._keys[name]
        proposals = self._placements[key].proposals if key in self._placements else []
        # The values persist while a dataset's error hides the rest of the form.
        common: dict[str, Any] = {"key": key, "help": control.tooltip, "persist_state": "page"}
        width = _WIDE_FIELD_WIDTH if name in _WIDE_CONTROLS else _FIELD_WIDTH
        match control.widget:
            case Widget.CHECKBOX:
                st.checkbox(control.label, **common)
            case Widget.FILE:
                st.file_uploader(control.label, control.suffixes, key=key, help=control.tooltip)
                if name == "tracks" and is_local_server():
                    st.text_input("Or their path", key=f"{key}-path", width=_FIELD_WIDTH)
            case Widget.SELECT:
                labels = self.choices.get(name, control.choices)
                values = dict.fromkeys(filter(None, [*proposals, *labels, st.session_state.get(key)]))
                common |= {"placeholder": control.placeholder, "width": width}
                st.selectbox(control.label, values, None, lambda value: labels.get(value, value), **common)
            case _:
                placeholder = f"Such as: {proposals[0].strip("'")}" if proposals else control.placeholder
                st.text_input(control.label, placeholder=placeholder, width=width, **common)
