"""Progress reporting from long operations to a user interface."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """The default implementation emits warnings and discards everything else."""

    def log_info(self, message: str) -> None:
        pass

    def log_warning(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def report_run(self, dataset_key: str, run_key: str) -> None:
        """Called for each requested run, whether it was just stored or existed already."""

    @contextmanager
    def track_task(self, description: str, step_count: int) -> Iterator[Callable[[], None]]:
        """Yield a thread-safe function to call after each step."""
        yield lambda: None


SILENT = Progress()
