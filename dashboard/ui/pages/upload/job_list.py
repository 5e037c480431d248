"""The server's jobs and their progress. When this tab's job succeeds, the page opens its runs."""

from collections.abc import Sequence

import streamlit as st

from core.analysis.metric import rank_dataset_runs
from core.errors import UserError
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from dashboard.charts.context import DEFAULT_RUN_COUNT
from dashboard.jobs.command import Command
from dashboard.jobs.runner import Job, JobStatus, list_jobs, submit_job
from dashboard.ui.pages.upload.checks import clear_checks
from dashboard.ui.pages.upload.options import format_for_page
from dashboard.ui.state.context import request_context
from dashboard.ui.state.permissions import can_modify_workspace, get_visible_directory
from dashboard.ui.state.url import UrlState, url_field
from dashboard.ui.widgets import elements

_MAX_FINISHED_JOBS = 3
_MAX_LISTED_RUNS = 10
_job_follower = elements.ScriptComponent("job_follower.js")


class JobSelection(UrlState):
    """The job that this tab started."""

    job_id: str = url_field("job", default="")


def submit_command(title: str, command: Command, workspace: Workspace) -> Job:
    """Raises UserError if the queue is full."""
    job = Job(title, command, workspace.directory, command.format_shell_command(get_visible_directory(workspace)))
    submit_job(job)
    return job


def start_job(title: str, command: Command, workspace: Workspace) -> None:
    if can_modify_workspace():
        try:
            JobSelection.get().job_id = submit_command(title, command, workspace).id
        except UserError as error:
            st.session_state.submit_error = str(error)


def get_current_job() -> Job | None:
    return next((job for job in list_jobs() if job.id == JobSelection.get().job_id), None)


def show_jobs() -> None:
    """Show this tab's job, and below it the other active jobs and the last finished ones."""
    current_job = get_current_job()
    with st.container(key="followed"):
        if message := st.session_state.pop("submit_error", None):
            elements.show_notice(message)
        if current_job:
            poll_jobs([current_job])
    jobs = [job for job in list_jobs() if job is not current_job]
    finished_jobs = [job for job in reversed(jobs) if not job.is_active]
    with st.container(key="other-jobs"):
        if jobs := [job for job in jobs if job.is_active] + finished_jobs[:_MAX_FINISHED_JOBS]:
            elements.show_section("Other jobs" if current_job else "Jobs")
            poll_jobs(jobs)


def follow_current_job() -> None:
    job = get_current_job()
    data = job and {
        "jobId": job.id,
        "status": job.status,
        "isActive": job.is_active,
        "hasSucceeded": job.status is JobStatus.SUCCEEDED,
    }
    with st.container(key="job-follower"):
        _job_follower("job_follower", data or {}, open=lambda _: _open_runs(job) if job else None)


def _open_runs(job: Job) -> None:
    """Open the job's last dataset on the next rerun, with its best runs selected."""
    if runs := job.find_runs():
        dataset_key = runs[-1].dataset.key
        request_context(dataset_key, rank_dataset_runs(runs, dataset_key)[:DEFAULT_RUN_COUNT])
        st.session_state.update(next_page="overview", page_notice=_describe_stored_runs(runs))
        clear_checks()
        if job is get_current_job():
            JobSelection.get().reset("job_id")


def format_run_names(runs: Sequence[Run]) -> str:
    overflow = f" and {len(runs) - _MAX_LISTED_RUNS:,} more" if len(runs) > _MAX_LISTED_RUNS else ""
    return ", ".join(f"“{run.name}”" for run in runs[:_MAX_LISTED_RUNS]) + overflow


def _describe_stored_runs(runs: Sequence[Run]) -> str:
    return " ".join(
        f"Stored {format_run_names([run for run in runs if run.dataset.key == key])} on {title}."
        for key, title in {run.dataset.key: run.dataset.title for run in runs}.items()
    )


def poll_jobs(jobs: Sequence[Job]) -> None:
    statuses = [job.status for job in jobs]

    @st.fragment(run_every=0.7 if any(job.is_active for job in jobs) else None)
    def refresh_jobs() -> None:
        if [job.status for job in jobs] != statuses:
            st.rerun()
        for job in jobs:
            _show_job(job)

    refresh_jobs()


def _show_job(job: Job) -> None:
    """A job outlives its form, so its texts name no control."""
    error, runs = format_for_page(job.error) if job.error else "", [] if job.is_active else job.find_runs()
    outcome = _describe_stored_runs(runs)
    if job.run_keys and not (runs or job.is_active):
        outcome = "What it stored has since been removed."
    elif job.status in (JobStatus.FAILED, JobStatus.CANCELLED) and not runs:
        error = f"{error} Nothing was stored.".strip()
    messages, is_running = list(map(format_for_page, job.messages)), job.status is JobStatus.RUNNING
    with st.container(border=True, key=f"job-{job.id}"):
        elements.show_macro("upload.job", job.title, job.status, is_running, job.tasks, error, outcome, messages)
        st.code(job.shell_command, language=None, wrap_lines=True)
        if job.is_active:
            st.button("Cancel", key=f"cancel-{job.id}", on_click=job.cancel)
        elif runs and st.button("See the finding", key=f"see-{job.id}"):
            _open_runs(job)
            st.rerun()
