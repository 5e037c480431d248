"""Runs a command's own validation before Start. The session caches the latest result of each stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import streamlit as st

from core.datasets.source import Source
from core.errors import UserError
from core.importers.bundle import open_bundle
from core.progress import Progress
from core.workspace.workspace import Workspace
from dashboard.jobs.uploads import Upload, create_upload_directory
from dashboard.ui.pages.upload.form import UploadForm
from dashboard.ui.pages.upload.options import DATASET_CONTROLS, TRIAL_CONTROLS

if TYPE_CHECKING:
    from core.pipeline.preview import DatasetPreview


@dataclass
class CheckResult(Progress):
    """The messages that an import logged, and the names of its protocols."""

    messages: list[str] = field(default_factory=list)
    protocol_names: Sequence[str] = ()

    def log_info(self, message: str) -> None:
        self.messages.append(message)

    log_warning = log_info


def compute_once[T](stage: str, cache_key: object, compute: Callable[[], T]) -> T | UserError:
    """Return the result of `compute`, or the UserError that it raises."""
    cache = st.session_state.setdefault("upload_checks", {})
    if stage not in cache or cache[stage][0] != cache_key:
        try:
            with st.spinner("Looking at the files"):
                cache[stage] = cache_key, compute()
        except UserError as error:
            cache[stage] = cache_key, UserError(error.cause, *error.fixes)  # a traceback would retain arrays
    return cache[stage][1]


def clear_checks() -> None:
    st.session_state.upload_checks = {}


def load_source(form: UploadForm, workspace: Workspace) -> Source | UserError:
    """An uploaded zip stays open, and so readable, after its temporary directory is deleted."""
    form = form.select_values(DATASET_CONTROLS)

    def open_dataset() -> Source:
        from core.pipeline.trial_setup import open_source

        with create_upload_directory() as directory:
            options = form.build_command().build_options(directory)
            layout, config = options.layout_or_pattern, options.sequence_config
            return open_source(options.data, workspace, layout, options.unknown_labels, sequence_config=config)

    return compute_once("source", form, open_dataset)


def load_preview(form: UploadForm, source: Source, workspace: Workspace) -> DatasetPreview | UserError:
    """Preview the default trials for an import, and if `check_form` will reject the requested ones."""
    names = () if form.results else ("protocol", *TRIAL_CONTROLS)
    requested, default = (form.with_source(source).select_values({"gap", "stride", *extra}) for extra in (names, ()))

    def preview_trials(trial_form: UploadForm) -> DatasetPreview:
        from core.pipeline.preview import preview_dataset
        from core.pipeline.trial_setup import SplitConfig

        with create_upload_directory() as directory:
            options = trial_form.build_command().build_options(directory)
            split_config = SplitConfig.from_options(options, is_pretrained=bool(form.models))
            return preview_dataset(source, workspace, split_config, options.sequence_config)

    def compute_preview() -> DatasetPreview:
        try:
            return preview_trials(requested)
        except UserError:
            return preview_trials(default)

    return compute_once("preview", (requested, bool(form.models)), compute_preview)


def check_form(form: UploadForm, source: Source | None, workspace: Workspace) -> CheckResult | UserError:
    form = form.with_source(source)

    def check_command() -> CheckResult:
        from core.api.imports import check_import
        from core.api.runs import check_run

        result = CheckResult()
        with create_upload_directory() as directory:
            options = replace(form.build_command().build_options(directory), workspace=workspace.directory)
            if form.results:
                setup, result.protocol_names = check_import(replace(options, progress=result))
                trials = f" There will be {len(setup.trials)} trials." if len(setup.trials) > 1 else ""
                result.log_info(f"Protocol ({setup.protocol_name}): {setup.protocol}{trials}")
            else:
                check_run(options)
        return result

    names_stored_run = any(name in ("name", "like") for name, _ in form.values)
    return compute_once("command", (form, names_stored_run and workspace.get_file_states()), check_command)


def list_array_keys(results: Sequence[Upload]) -> dict[str, str]:
    """Map each array's key to its description. Files that cannot be read have none, and `check_form` reports why."""

    def read_keys() -> dict[str, str]:
        with create_upload_directory() as directory:
            bundle = open_bundle([upload.save_to(directory) for upload in results])
            return {array.key: str(array) for array in bundle.arrays.values()}

    keys = compute_once("keys", tuple(results), read_keys)
    return {} if isinstance(keys, UserError) else keys
