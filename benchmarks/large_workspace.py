"""A workspace of 1,000 small runs against a single-run workspace, and a 4 GB dataset."""

import itertools
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import Timing, print_header, print_row, time_baseline, time_call, time_command
from core import api
from core.datasets.loading import load_dataset
from tests.browser import launch_chromium, open_url, serve_dashboard

_RUN_COUNT = 1000


def time_many_runs(data: Path, temp_directory: Path) -> None:
    names, rng = list(load_dataset(data).dataset.names), np.random.default_rng(0)
    large_workspace, small_workspace = workspaces = temp_directory / "large", temp_directory / "small"
    result_path = temp_directory / "result.npz"
    for index in range(_RUN_COUNT):
        arrays = {"features": rng.random((len(names), 8)), "names": names}
        api.import_results(arrays, dataset=data, name=f"run-{index}", tags={"step": index}, workspace=large_workspace)
        if index == 0:
            shutil.copytree(large_workspace, small_workspace)
    np.savez(result_path, features=rng.random((len(names), 8)), names=names)
    commands = {
        "import": ("import", result_path, "--dataset", data, "--name", "new"),
        "summary --run": ("summary", "--run", "new"),
        "remove": ("remove", "new"),
    }
    durations = defaultdict(list)
    for _, workspace, label in itertools.product(range(5), workspaces, commands):
        durations[label, workspace].append(time_command(*commands[label], "--workspace", workspace).seconds)
    print_header(f"With {_RUN_COUNT:,} small runs (synthetic)")
    for label in commands:
        timing, baseline = (Timing(statistics.median(durations[label, workspace])) for workspace in workspaces)
        print_row(f"`{label}`", timing, "with one run", baseline)
    report_path = temp_directory / "report.html"
    for arguments in ("summary",), ("report", report_path):
        timing, baseline = (time_command(*arguments, "--workspace", workspace) for workspace in workspaces)
        print_row(f"`{arguments[0]}`", timing, "with one run", baseline)
    print_row("The first page", _time_first_page(large_workspace), "with one run", _time_first_page(small_workspace))
    print(f"\nA run takes {max(path.stat().st_size for path in large_workspace.glob('runs/*')) / 1e6:.2f} MB.")


def _time_first_page(workspace: Path) -> Timing:
    with launch_chromium() as browser, serve_dashboard(workspace) as url:
        page = browser.new_page()
        return time_call(lambda: open_url(page, url))


def time_large_images(temp_directory: Path) -> None:
    rng, data = np.random.default_rng(0), temp_directory / "dataset"
    image = rng.integers(0, 256, (1400, 1000, 3), np.uint8)
    for index in range(1000):
        image[:300] = rng.integers(0, 256, 3)
        path = data / f"cam{index % 2}" / f"{index // 2}_1.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image)
    print_header("4 GB of images (synthetic)")
    timing = time_command("run", data, "-a", "histogram", "--workspace", temp_directory / "workspace")
    print_row("`run -a histogram`", timing, "decode the images", time_baseline("decode_images", data))
    shutil.rmtree(temp_directory)
