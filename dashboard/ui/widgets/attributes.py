"""The upload of an attribute table, which is stored per dataset in the session."""

import streamlit as st

from core.analysis.slices.attributes import MAX_BYTES, Attributes
from core.analysis.slices.columns import get_user_column_name
from core.errors import UserError
from core.formatting.errors import format_error
from core.formatting.slices import describe_attributes
from core.workspace.run import StoredDataset
from dashboard.ui.state.mistakes import MistakesState
from dashboard.ui.state.permissions import can_modify_workspace
from dashboard.ui.widgets import elements


def get_attributes(dataset: StoredDataset) -> Attributes | None:
    return st.session_state.get("attributes", {}).get(dataset.key)


def show_attributes_form(dataset: StoredDataset) -> None:
    if not can_modify_workspace():
        return
    state = st.session_state
    key = f"attributes-{dataset.key}-{state.get('attribute_upload_count', 0)}"
    with st.popover("Add your own columns", icon=":material/add:"):
        if attributes := get_attributes(dataset):
            description = describe_attributes(attributes, dataset.labels)
            elements.show_note(f"{description} It is kept until you reload the page.")
            st.button("Remove these columns", on_click=state.attributes.pop, args=(dataset.key,))
        st.file_uploader(
            "A table with a column called name or person, and one for each attribute",
            ["csv", "tsv", "txt"],
            key=key,
            max_upload_size=MAX_BYTES // 10**6,
            on_change=lambda: _load_attributes(dataset, key),
        )
        if message := state.pop("attributes_error", None):
            elements.show_notice(message)


def _load_attributes(dataset: StoredDataset, uploader_key: str) -> None:
    state = st.session_state
    if (file := state[uploader_key]) is None:
        return
    state.attribute_upload_count = state.get("attribute_upload_count", 0) + 1  # a new key clears the uploader
    try:
        attributes = Attributes.from_bytes(file.getvalue(), file.name)
        attributes.validate([dataset.labels])
    except UserError as error:
        state.attributes_error = format_error(error, {})
    else:
        state.setdefault("attributes", {})[dataset.key] = attributes
        heading = next(iter(attributes.get_columns(dataset.labels)))
        MistakesState.get().update(column_name=get_user_column_name(heading), page=1)
