"""Log messages and progress bars. They go to standard error, so that standard output holds only results."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

from core.errors import UserError
from core.progress import Progress
from dashboard.jobs.progress import JOB_DIRECTORY_VARIABLE, JobProgress


@cache
def get_progress() -> TerminalProgress | JobProgress:
    return JobProgress() if JOB_DIRECTORY_VARIABLE in os.environ else TerminalProgress()


class TerminalProgress(Progress):
    @cached_property
    def _bars(self) -> Any:
        from rich import progress
        from rich.console import Console

        return progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True),
            transient=True,
            refresh_per_second=4,
        )

    def log_info(self, message: str) -> None:
        self._bars.console.print(message)

    def log_warning(self, message: str) -> None:
        self._bars.console.print(f"Warning: {message}", style="yellow")

    def report_error(self, error: UserError) -> None:
        print(f"Error: {error}", file=sys.stderr)

    @contextmanager
    def track_task(self, description: str, step_count: int) -> Iterator[Callable[[], None]]:
        with ExitStack() as stack:
            if self._bars.console.is_terminal and not self._bars.tasks:
                stack.enter_context(self._bars)
            task = self._bars.add_task(description, total=step_count)
            stack.callback(self._bars.remove_task, task)
            yield lambda: self._bars.advance(task)
