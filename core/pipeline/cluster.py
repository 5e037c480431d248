"""The executor for a Dask cluster."""

import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from pkgutil import resolve_name
from time import sleep
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.versions import VersionMismatchWarning

from core.datasets.dataset import Dataset, Trial
from core.errors import UserError
from core.pipeline.build_id import BUILD_ID
from core.pipeline.specs import RunSpec
from core.pipeline.trial_runner import TrialRunner
from core.progress import Progress
from core.workspace.metadata import TrialResult

_BUILD_ID_PATH = "core.pipeline.build_id:BUILD_ID"
"""Resolved by the standard library's `resolve_name`, which also runs on a machine without ReID Lens."""
_POLL_SECONDS = 0.2
_MAX_RETRIES = 5


@contextmanager
def open_cluster(scheduler: str, dataset: Dataset, seed: int, progress: Progress) -> Iterator[ClusterExecutor]:
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(scheduler, timeout=5, set_as_default=False)
    except OSError, ValueError:
        raise UserError(
            f"No Dask scheduler responds at {scheduler}.", "Check the address, such as tcp://HOST:8786."
        ) from None
    with client:
        try:
            build_id = client.run_on_scheduler(resolve_name, _BUILD_ID_PATH)
        except Exception as error:
            build_id = error
        _check_build_id(f"The scheduler at {scheduler}", build_id)
        yield ClusterExecutor(dataset, seed, client, progress)


def _check_build_id(machine: str, build_id: object) -> None:
    if build_id != BUILD_ID:
        installed = build_id if isinstance(build_id, str) else "no ReID Lens, or an older one"
        raise UserError(
            f"{machine} has {installed}.", f'Install {BUILD_ID} there, with pip install ".[cluster]", and restart it.'
        )


class ClusterExecutor:
    """Datasets and specs are scattered to the workers, because the scheduler retains and copies task arguments.

    Each goes to one worker, and the others fetch it with their first task. A broadcast would race with Dask's Active
    Memory Manager, which drops replicas that no task needs yet.
    """

    def __init__(self, dataset: Dataset, seed: int, client: Client, progress: Progress) -> None:
        self._dataset, self._seed, self._client, self._progress = dataset, seed, client, progress
        self._futures: dict[str, Future] = {}
        self._scattered: dict[int, tuple[object, Future]] = {}
        self._checked_workers: set[str] = set()
        self._sequence_numbers, self._retry_counts = count(), Counter[str]()

    def submit_trials(self, spec: RunSpec, trials: Mapping[str, Trial]) -> None:
        with self._convert_errors(spec):
            for key, trial in trials.items():
                if key not in self._futures:
                    arguments = self._scatter_value(self._dataset), self._scatter_value(spec), self._seed, key, trial
                    # Earlier trials have priority, so that a worker finishes one run before it loads the next.
                    number = next(self._sequence_numbers)
                    options = {"key": f"reidlens-{key}-{number}", "priority": -number}
                    self._futures[key] = self._client.submit(_run_trial, *arguments, **options)

    def iter_results(self, spec: RunSpec, trials: Mapping[str, Trial]) -> Iterator[TrialResult]:
        pending = dict(trials)
        while pending:
            self.submit_trials(spec, pending)
            with self._convert_errors(spec):
                self._check_workers()
                results = self._collect_results([key for key in pending if self._futures[key].done()])
            if not results:
                sleep(_POLL_SECONDS)
            for key, result in results.items():
                del pending[key], self._futures[key]
                yield result

    def _collect_results(self, keys: list[str]) -> dict[str, TrialResult]:
        """A future is cancelled if its inputs were lost with a worker. `submit_trials` then resubmits it."""
        results = {}
        for key in keys:
            try:
                results[key] = self._futures[key].result()
            except CancelledError:
                del self._futures[key]
                self._retry_counts[key] += 1
                if self._retry_counts[key] > _MAX_RETRIES:
                    raise
        return results

    def _scatter_value(self, value: object) -> Future:
        if id(value) not in self._scattered or self._scattered[id(value)][1].status != "finished":
            self._check_workers()
            self._scattered[id(value)] = value, self._client.scatter([value], hash=False)[0]
        return self._scattered[id(value)][1]

    def _check_workers(self) -> None:
        """Check the build of each new worker. One without ReID Lens would never finish a task."""
        if not self._client.nthreads():
            self._progress.log_warning("The cluster has no workers. Waiting: start one with `dask worker ADDRESS`.")
        while not (workers := set(self._client.nthreads())):
            sleep(_POLL_SECONDS)
        if new_workers := sorted(workers - self._checked_workers):
            build_ids = self._client.run(resolve_name, _BUILD_ID_PATH, workers=new_workers, on_error="return")
            for worker, build_id in build_ids.items():
                if not isinstance(build_id, OSError):  # the worker has disconnected
                    _check_build_id(f"The worker at {worker}", build_id)
                    self._checked_workers.add(worker)

    @contextmanager
    def _convert_errors(self, spec: RunSpec) -> Iterator[None]:
        try:
            yield
        except (KilledWorker, CancelledError, OSError) as error:
            raise UserError(
                f"The cluster could not finish {spec.default_name} ({type(error).__name__}).",
                "Check that its scheduler runs and its workers have enough memory, then repeat the command: "
                "finished trials are reused.",
            ) from error


_get_runner: Any = lru_cache(maxsize=1)(TrialRunner)
_trial_lock = threading.Lock()


def _run_trial(dataset: Dataset, spec: RunSpec, seed: int, work_key: str, trial: Trial) -> TrialResult:
    with _trial_lock:  # a matcher holds one trial's model, and uses all cores
        return _get_runner(dataset, spec, seed).run_trial(work_key, trial)
