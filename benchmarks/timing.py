"""Time processes and calls, and print each result and its baseline as a row of a Markdown table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.command_line import ENVIRONMENT, REIDLENS

# A child inherits its parent's peak RSS, so this small intermediate process starts the timed one.
_LAUNCHER = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: float | None = None


def time_process(*command: object) -> Timing:
    start_time = time.perf_counter()
    arguments = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    process = subprocess.run(arguments, capture_output=True, text=True, env=ENVIRONMENT | {"PYTHONPATH": os.curdir})
    if process.returncode:
        raise RuntimeError(process.stderr)
    return Timing(time.perf_counter() - start_time, int(process.stdout) * (1 if sys.platform == "darwin" else 1024))


def time_command(*arguments: object) -> Timing:
    return time_process(REIDLENS, *arguments)


def time_baseline(function_name: str, *arguments: object) -> Timing:
    """Time a function of baselines.py in a new process."""
    return time_process(sys.executable, "-m", "benchmarks.baselines", function_name, *arguments)


def time_call(function: Callable[[], object], repeats: int = 1) -> Timing:
    """Return the median of `repeats` calls."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return Timing(statistics.median(durations))


def print_header(title: str) -> None:
    print(f"\n### {title}\n\n| Job | Seconds | Peak GB | Baseline | Its seconds | Ratio |\n|---|--:|--:|---|--:|--:|")


def print_row(label: str, timing: Timing, baseline_label: str, baseline: Timing) -> None:
    peak = "" if timing.peak_bytes is None else f"{timing.peak_bytes / 1e9:.2f}"
    baseline_cells = f"{baseline_label} | {baseline.seconds:.3g} | {timing.seconds / baseline.seconds:.2g}"
    print(f"| {label} | {timing.seconds:.3g} | {peak} | {baseline_cells} |", flush=True)
