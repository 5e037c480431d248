"""The job queue. It lives in the server process, so jobs are visible in every tab and survive a reload."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from threading import Lock, Thread
from typing import Any

import psutil

from core.errors import UserError
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from dashboard.jobs.command import Command
from dashboard.jobs.progress import JOB_DIRECTORY_VARIABLE, decode_message
from dashboard.jobs.uploads import create_upload_directory

_MAX_QUEUED_JOBS = 8
_HISTORY_LENGTH = 20
_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)


class JobStatus(StrEnum):
    QUEUED = "Waiting for the job before it"
    RUNNING = "Running"
    SUCCEEDED = "Finished"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


class Job:
    def __init__(self, title: str, command: Command, workspace_directory: Path, shell_command: str) -> None:
        self.id, self.title, self.shell_command = uuid.uuid4().hex[:8], title, shell_command
        self._run_name = dict(command.options).get("name")
        self.status = JobStatus.QUEUED
        self.messages: list[str] = []
        self.tasks: dict[str, tuple[int, int]] = {}  # (completed, total) steps; replaced, as other threads iterate it
        self.run_keys: list[tuple[str, str]] = []  # the dataset key and run key of each stored run
        self.error: UserError | None = None
        self._workspace_directory = workspace_directory
        self._command: Command | None = command  # cleared on completion to release the uploads' memory
        self._process: subprocess.Popen[str] | None = None
        self._is_cancelled, self._lock = False, Lock()

    @property
    def is_active(self) -> bool:
        return self.status in (JobStatus.QUEUED, JobStatus.RUNNING)

    @property
    def needs_model(self) -> bool:
        """Whether the job failed with an error that names the option `model`."""
        return self.error is not None and any(option.name == "model" for option in self.error.options)

    def find_runs(self) -> list[Run]:
        """Return the job's runs that are still stored. Identical runs share a key, so the name or the age decides."""
        runs = Workspace(self._workspace_directory).load_catalog().runs if self.run_keys else []
        runs = sorted(runs, key=lambda run: run.name == self._run_name)
        runs_by_key = {(run.dataset.key, run.metadata.key): run for run in runs}
        return [runs_by_key[key] for key in dict.fromkeys(self.run_keys) if key in runs_by_key]

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self.status is JobStatus.QUEUED:
                self.status, self._command = JobStatus.CANCELLED, None
            elif self._process:
                self._process.kill()  # safe because workspace writes are atomic

    def run(self) -> None:
        with self._lock:
            if self._command is None:
                return
            self.status = JobStatus.RUNNING
        status = JobStatus.FAILED
        try:
            self._run_subprocess(self._command)
            status = JobStatus.SUCCEEDED
        except (UserError, OSError) as error:
            cause, *fixes = (error.cause, *error.fixes) if isinstance(error, UserError) else [str(error)]
            self.error = None if self._is_cancelled else UserError(cause, *fixes)  # a traceback would retain uploads
            with suppress(UserError):
                Workspace(self._workspace_directory).delete_orphans()
        finally:
            self._command, self.tasks = None, {}
            self.status = JobStatus.CANCELLED if self._is_cancelled and status is JobStatus.FAILED else status

    def _run_subprocess(self, command: Command) -> None:
        with create_upload_directory() as directory, (directory / "stderr").open("w+", errors="replace") as stderr:
            arguments = [sys.executable, "-P", "-m", "dashboard.cli", *command.prepare_arguments(directory)]
            variables = {JOB_DIRECTORY_VARIABLE: str(directory), "REIDLENS_WORKSPACE": str(self._workspace_directory)}
            with self._lock:
                if self._is_cancelled:
                    raise UserError("Cancelled.")
                pipe = subprocess.PIPE
                self._process = process = subprocess.Popen(
                    arguments, stdin=pipe, stdout=pipe, stderr=stderr, text=True, env=os.environ | variables
                )
            with process:
                with suppress(psutil.Error):  # keep the pages responsive
                    psutil.Process(process.pid).nice(_LOW_PRIORITY)
                for line in process.stdout or ():
                    with suppress(ValueError, TypeError, KeyError):  # libraries may also print to standard output
                        self._handle_event(json.loads(line))
                process.wait()
            if process.returncode:
                stderr.seek(0)
                raise self.error or _build_crash_error(process.returncode, stderr.read())

    def _handle_event(self, event: Any) -> None:
        match event:
            case ["message", parts]:
                self.messages.append(decode_message(parts))
            case ["error", *sentences]:
                self.error = UserError(*map(decode_message, sentences))
            case ["run", dataset_key, run_key]:
                self.run_keys.append((dataset_key, run_key))
            case ["task_start", description, step_count] if step_count:
                self.tasks = self.tasks | {description: (0, step_count)}
            case ["task_step", description]:
                completed_count, step_count = self.tasks[description]
                self.tasks = self.tasks | {description: (completed_count + 1, step_count)}
            case ["task_end", description]:
                self.tasks = {name: steps for name, steps in self.tasks.items() if name != description}


def _build_crash_error(exit_code: int, stderr: str) -> UserError:
    if exit_code < 0:
        cause = f"The job was killed by signal {-exit_code}, which usually means that memory ran out."
        return UserError(cause, "Try a matcher that needs less memory.")
    last_line = stderr.strip().rpartition("\n")[2]
    return UserError(f"The job exited with code {exit_code}. Its last output was: {last_line[:500]}")


_jobs: list[Job] = []
_queue_lock, _worker_lock = Lock(), Lock()


def list_jobs() -> list[Job]:
    """Return the jobs, oldest first."""
    return list(_jobs)


def find_latest_job(title: str) -> Job | None:
    return next((job for job in reversed(list_jobs()) if job.title == title), None)


def submit_job(new_job: Job) -> None:
    with _queue_lock:
        if sum(job.is_active for job in _jobs) > _MAX_QUEUED_JOBS:
            raise UserError(f"The queue is full ({_MAX_QUEUED_JOBS} jobs).", "Retry when a job has finished.")
        _jobs[:] = [job for job in _jobs if job.is_active or job in _jobs[-_HISTORY_LENGTH:]] + [new_job]
    Thread(target=_run_next_job, daemon=True).start()


def _run_next_job() -> None:
    with _worker_lock:
        if job := next((job for job in list_jobs() if job.status is JobStatus.QUEUED), None):
            job.run()
