"""The Upload form: it reads an `UploadForm`, previews and checks it, and starts its `run` or `import` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import streamlit as st

from core.errors import UserError
from core.formatting.numbers import format_count
from core.importers.bundle import TABLE_SUFFIXES
from core.workspace.catalog import Catalog
from core.workspace.workspace import Workspace
from dashboard.components.cards import Card, encode_data_uri, format_camera_caption
from dashboard.jobs.command import DatasetReference
from dashboard.ui.pages.upload import checks, job_list, options
from dashboard.ui.pages.upload.controls import FormControls, Panel
from dashboard.ui.pages.upload.files import select_files, select_source
from dashboard.ui.pages.upload.form import UploadForm
from dashboard.ui.widgets import elements

if TYPE_CHECKING:
    from core.datasets.source import Source
    from core.pipeline.preview import DatasetPreview, SampleImage


def show_form(workspace: Workspace, catalog: Catalog) -> None:
    try:
        form = select_files()
    except UserError as error:
        elements.show_notice(options.format_for_page(error))
        return
    dataset_column, method_column = st.columns([2, 3], gap="large")
    with dataset_column, st.container():
        if not form.source:
            source_choice, is_complete = select_source(bool(form.results), catalog)
            if not is_complete:
                checks.clear_checks()
                st.session_state.pop("upload_placements", None)
                return
            form = replace(form, source=source_choice)
    controls = FormControls(form)
    values = controls.read_values()
    form = replace(form, values=(*(pair for pair in form.values if pair[0] not in dict(values)), *values))
    dataset_error = source = preview = None
    if form.source:
        with dataset_column, st.container():
            source, preview, dataset_error = _load_dataset(form, workspace)
    if dataset_error:
        controls.move_error_controls(dataset_error, Panel.DATASET)
    if source:
        controls.choices["protocol"] = {protocol.name: protocol.name for protocol in source.protocols}
    if not dataset_error:
        with method_column:
            _show_command_column(form, controls, source, preview, workspace)
    with dataset_column:  # last, because the command's error may take its controls
        _show_dataset_column(form, controls, preview, dataset_error)


def _load_dataset(
    form: UploadForm, workspace: Workspace
) -> tuple[Source | None, DatasetPreview | None, UserError | None]:
    source = checks.load_source(form, workspace)
    preview = source if isinstance(source, UserError) else checks.load_preview(form, source, workspace)
    if not isinstance(preview, UserError):
        assert not isinstance(source, UserError)
        return source, preview, None
    if any(isinstance(value, Path) for value in (form.source, *dict(form.values).values())):
        checks.clear_checks()  # the user may correct the files at any time
    return None, None, preview


def _show_dataset_column(
    form: UploadForm, controls: FormControls, preview: DatasetPreview | None, error: UserError | None
) -> None:
    is_stored = isinstance(form.source, DatasetReference)
    with st.container():
        if preview:
            _show_preview(preview, controls, with_protocol=not form.results)
    controls.show_panel(Panel.DATASET, error)
    with st.container():
        if error or not form.results:
            controls.show_controls(["protocol"], len(controls.choices["protocol"]) > 1)
        has_boxes = bool(preview and preview.has_boxes) or controls.is_placed("tracks")
        controls.show_controls(options.GAP_CONTROLS, has_boxes or bool(preview and preview.has_tracks))
        controls.show_controls(options.BOX_CONTROLS, has_boxes and not is_stored)
    if not is_stored:
        with st.expander("How the labels are read"):
            controls.show_controls(options.LAYOUT_CONTROLS)


def _show_preview(preview: DatasetPreview, controls: FormControls, with_protocol: bool) -> None:
    cameras = "1 camera" if preview.camera_count == 1 else f"{preview.camera_count or 'no'} cameras"
    counts = f"{preview.image_count:,} pictures of {preview.identity_count:,} people, from {cameras}"
    if preview.has_tracks:
        sequences = format_count(preview.camera_count or 1, "sequence")
        counts = f"{preview.image_count:,} boxes of {preview.identity_count:,} tracks, from {sequences}"
    elements.show_section(f"{preview.title}: {counts}")
    trials = f" There will be {preview.trial_count} trials." if preview.trial_count > 1 else ""
    protocol = f" {preview.protocol}{trials}" if with_protocol else ""
    sentences = [f"Read as: {preview.layout}.{protocol}", *preview.notes, "Each group below should show one person."]
    elements.show_macro("findings", list(map(controls.format_message, sentences)))

    def build_card(sample: SampleImage) -> Card:
        captions = [f"frame {sample.frame}"] if sample.frame else format_camera_caption(sample.camera)
        label = f"track {sample.person_id.rpartition(':')[2]}" if preview.has_tracks else f"person {sample.person_id}"
        return Card(0, sample.name, label, captions, data_uri=encode_data_uri(sample.pixels))

    groups = {index: list(map(build_card, samples)) for index, samples in enumerate(preview.samples)}
    elements.show_macro("groups", groups)


def _show_command_column(
    form: UploadForm,
    controls: FormControls,
    source: Source | None,
    preview: DatasetPreview | None,
    workspace: Workspace,
) -> None:
    with st.container():
        if form.results:
            elements.show_section(f"Your result: {', '.join(result.name for result in form.results)}")
        elif preview:
            form = replace(form, algorithms=_select_matchers(form, preview))
    with st.container(key="command-check"):
        check: checks.CheckResult | UserError = UserError("Tick a matcher, or add a model or a result file above.")
        if form.results or form.models or form.algorithms:
            check = checks.check_form(form, source, workspace)
    job = job_list.get_current_job() if st.session_state.get("started_form_hash") == hash(form) else None
    error = check if isinstance(check, UserError) else job.error if job and job.error and job.error.options else None
    if error:
        controls.move_error_controls(error, Panel.COMMAND)
    if form.results:
        _show_result_controls(form, controls, None if isinstance(check, UserError) else check)
    _show_step_controls(form, controls, preview)
    with st.expander("Name, trials and settings"):
        controls.show_controls(options.NAME_CONTROLS)
        controls.show_controls(options.TRIAL_CONTROLS)
    controls.show_panel(Panel.COMMAND, error)
    # Start is never disabled, and has no bound command: its click also commits the text that is being typed.
    on_click = checks.clear_checks if error else None
    is_clicked = st.button("Start", key="start", type="primary", on_click=on_click)
    if is_clicked and not isinstance(check, UserError) and not (job and job.is_active):
        names = [upload.name for upload in form.results[:1] or form.models] + list(form.algorithms)
        title = f"Run {', '.join(names)} on {preview.title}" if preview and not form.results else f"Import {names[0]}"
        job_list.start_job(title, form.build_command(), workspace)
        st.session_state.started_form_hash = hash(form)


def _select_matchers(form: UploadForm, preview: DatasetPreview) -> tuple[str, ...]:
    """Without a model, the default is the most accurate feasible matcher, or for tracks the fastest."""
    elements.show_section("What to run")
    if form.models:
        names = ", ".join(model.name for model in form.models)
        elements.show_note(f"Your model: {names}. Tick matchers to compare with.")
    matchers = preview.matchers
    defaults = [matcher for matcher in matchers if matcher.name == "histogram"] if preview.has_tracks else matchers
    default = None if form.models else next((matcher for matcher in defaults if matcher.is_feasible), None)
    key_prefix, selected = f"matcher-{bool(form.models)}-{preview.has_tracks}-{default and default.name}", []
    with st.container(gap=None):
        for matcher in matchers:
            label, key = f"**{matcher.name}** ({matcher.remark}). {matcher.summary}", f"{key_prefix}-{matcher.name}"
            is_checked = st.checkbox(
                label, matcher is default, key=key, disabled=not matcher.is_feasible, persist_state="page"
            )
            if is_checked and matcher.is_feasible:
                selected.append(matcher.name)
    return tuple(selected)


def _show_step_controls(form: UploadForm, controls: FormControls, preview: DatasetPreview | None) -> None:
    matchers = [matcher for matcher in (preview.matchers if preview else ()) if matcher.name in form.algorithms]
    with st.container():
        if featureless_names := [matcher.name for matcher in matchers if not matcher.has_features]:
            elements.show_note(f"Post-processing needs features, which these lack: {', '.join(featureless_names)}.")
        controls.show_controls(options.STEP_CONTROLS, not featureless_names)
        controls.show_controls(["fuse"], len(form.models) + len(form.algorithms) > 1)


def _show_result_controls(form: UploadForm, controls: FormControls, check: checks.CheckResult | None) -> None:
    if check:  # a failed check lists no protocols, but the user may need another to resolve it
        st.session_state.upload_protocols = {hash((form.source, form.results)): check.protocol_names}
    if names := st.session_state.get("upload_protocols", {}).get(hash((form.source, form.results))):
        controls.choices["protocol"] = {name: name for name in names}
    messages = check.messages if check else []
    controls.move_named_controls(messages, Panel.COMMAND)
    with st.container():
        needs_keys = any(map(controls.is_placed, options.KEY_CONTROLS))  # text is too slow to read twice otherwise
        files = [file for file in form.results if needs_keys or not file.name.casefold().endswith(TABLE_SUFFIXES)]
        array_keys = checks.list_array_keys(files) if files else {}
        controls.choices |= dict.fromkeys(options.KEY_CONTROLS, array_keys)
        if check:
            elements.show_macro("findings", list(map(controls.format_message, messages)))
        elif array_keys:
            elements.show_note(f"It holds {', '.join(list(array_keys.values())[:12])}.")
        controls.show_controls(["protocol"], len(controls.choices["protocol"]) > 1)
    with st.container():
        controls.show_controls(options.KIND_CONTROLS)
    with st.container():
        if array_keys:
            with st.expander("Which array is which"):
                controls.show_controls(options.KEY_CONTROLS)
    with st.expander("Who is in each row and column"):
        controls.show_controls(options.IDENTITY_CONTROLS)
