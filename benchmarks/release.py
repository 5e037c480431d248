"""Whole commands against the same commands of another installation, such as an earlier release."""

import tempfile
from pathlib import Path

from benchmarks.timing import Timing, print_header, print_row, time_call, time_process
from tests.browser import launch_chromium, open_url, serve_dashboard
from tests.command_line import ENVIRONMENT, REIDLENS

_BASELINE_LABEL = "the other installation"


def time_against_release(baseline: Path, viper: Path | None, cuhk01: Path | None, osnet: Path | None) -> None:
    """`baseline` is the other installation's `reidlens`, with its kernels compiled.

    A time on VIPeR without a network is the best of three.
    """
    jobs = {
        "`cooccurrence`, one CUHK01 trial": (cuhk01, "-a", "cooccurrence"),
        "`cooccurrence`, one VIPeR trial": (viper, "-a", "cooccurrence"),
        "`cooccurrence-plus`, one VIPeR trial": (viper, "-a", "cooccurrence-plus"),
        "`--fuse` of it and OSNet, one VIPeR trial": (viper, "-a", "cooccurrence-plus", "--model", osnet, "--fuse"),
    }
    print_header("Against another installation")
    for label, arguments in jobs.items():
        if None not in arguments:
            repeats = 3 if arguments[0] == viper and osnet not in arguments else 1
            rounds = [[_time_run(command, *arguments) for command in (REIDLENS, baseline)] for _ in range(repeats)]
            timing, baseline_timing = (min(timings, key=lambda t: t.seconds) for timings in zip(*rounds, strict=True))
            print_row(label, timing, _BASELINE_LABEL, baseline_timing)
    timing, baseline_timing = _time_cold_demo(REIDLENS), _time_cold_demo(baseline)
    print_row("`demo` with no kernel compiled, until a page shows a result", timing, _BASELINE_LABEL, baseline_timing)


def _time_run(command: str | Path, *arguments: object) -> Timing:
    with tempfile.TemporaryDirectory() as workspace:  # time_process puts this checkout on PYTHONPATH
        options = "--trials", 1, "--workspace", workspace
        return time_process("env", "--unset=PYTHONPATH", command, "run", *arguments, *options)


def _time_cold_demo(command: str | Path) -> Timing:
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        environment, page = ENVIRONMENT | {"NUMBA_CACHE_DIR": f"{directory}/kernels"}, browser.new_page()

        def open_demo() -> None:
            with serve_dashboard(f"{directory}/workspace", command="demo", program=command, env=environment) as url:
                open_url(page, url)

        return time_call(open_demo)
