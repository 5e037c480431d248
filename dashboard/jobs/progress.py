"""The job subprocess's progress channel: one JSON array `[event, *arguments]` per line of standard output."""

import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from core.errors import Message, Option, UserError
from core.progress import Progress

JOB_DIRECTORY_VARIABLE = "REIDLENS_JOB_DIRECTORY"
"""Set in a job's subprocess to the temporary directory of its uploads."""


def encode_message(message: str) -> list[Any]:
    return [[part.name, part.value] if isinstance(part, Option) else part for part in Message(message).parts]


def decode_message(parts: list[Any]) -> Message:
    return Message(*(part if isinstance(part, str) else Option(*part) for part in parts))


class JobProgress(Progress):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        threading.Thread(target=_wait_for_server_exit, daemon=True).start()

    def _send_event(self, *event: Any) -> None:
        with self._lock:
            print(json.dumps(event, default=str), flush=True)

    def log_info(self, message: str) -> None:
        self._send_event("message", encode_message(message))

    log_warning = log_info

    def report_run(self, dataset_key: str, run_key: str) -> None:
        self._send_event("run", dataset_key, run_key)

    def report_error(self, error: UserError) -> None:
        self._send_event("error", *map(encode_message, (error.cause, *error.fixes)))

    @contextmanager
    def track_task(self, description: str, step_count: int) -> Iterator[Callable[[], None]]:
        self._send_event("task_start", description, step_count)
        try:
            yield lambda: self._send_event("task_step", description)
        finally:
            self._send_event("task_end", description)


def _wait_for_server_exit() -> None:
    """Delete the uploads and exit when standard input closes, which happens even if the server is killed."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(os.environ[JOB_DIRECTORY_VARIABLE], ignore_errors=True)
    os._exit(1)
