"""Every command and its API function, on one dataset."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import baselines
from benchmarks.inputs import write_dataset_features
from benchmarks.timing import Timing, print_header, print_row, time_baseline, time_call, time_command
from core import api
from dashboard.report import write_report
from tests.browser import serve_dashboard


def time_commands(title: str, data: Path, algorithms: Sequence[str], temp_directory: Path) -> None:
    features = write_dataset_features(data, temp_directory / "features.npz", 512)
    workspace = temp_directory / "by-command"

    def time_in_workspace(*arguments: object) -> Timing:
        return time_command(*arguments, "--workspace", workspace)

    def start_server() -> None:
        with serve_dashboard(workspace):
            pass

    print_header(f"Commands: {title}")
    print_row("`--help`", time_command("--help"), "import Typer", time_baseline("load_typer"))
    decode_baseline = "decode the images", time_baseline("decode_images", data)
    for algorithm in algorithms:
        shutil.rmtree(workspace, ignore_errors=True)
        timing = time_in_workspace("run", data, "-a", algorithm, "--trials", 1)
        print_row(f"`run -a {algorithm}`, one trial", timing, *decode_baseline)
    timing = time_in_workspace("run", data, "-a", algorithms[-1], "--trials", 1)
    print_row("`run`, already finished", timing, *decode_baseline)
    timing = time_in_workspace("import", features, "--dataset", data, "--trials", 1)
    print_row("`import`", timing, "multiply and sort", time_baseline("sort_scores", features))
    read_baseline = "read the candidates", time_baseline("read_candidates", workspace)
    print_row("`serve`, until it responds", time_call(start_server), *read_baseline)
    commands = {
        "summary": [],
        "compare": ["features", algorithms[-1]],
        "table": [temp_directory / "table.tex"],
        **dict.fromkeys(["decide", "slices", "audit"], ("features",)),
        "export": [temp_directory / "queries.csv"],
        "report": [temp_directory / "report.html"],
        "rename": ["features", "renamed"],
        "remove": ["renamed"],
    }
    for name, arguments in commands.items():
        print_row(f"`{name}`", time_in_workspace(name, *arguments), *read_baseline)


def time_api(title: str, data: Path, temp_directory: Path) -> None:
    """Time the API in this process, where the libraries are already imported."""
    features, workspace = write_dataset_features(data, temp_directory / "features.npz", 512), temp_directory / "by-api"
    print_header(f"Python API: {title}")
    timing = time_call(lambda: api.run(data, "histogram", trials=1, workspace=workspace))
    print_row("`run`, histogram", timing, "decode the images", time_call(lambda: baselines.decode_images(data)))
    timing = time_call(lambda: api.import_results(features, dataset=data, trials=1, workspace=workspace))
    print_row("`import_results`", timing, "multiply and sort", time_call(lambda: baselines.sort_scores(features)))
    read_baseline = "read the candidates", time_call(lambda: baselines.read_candidates(workspace))
    functions = {
        api.summary: [],
        api.compare: ["features", "histogram"],
        api.table: [temp_directory / "table.tex"],
        **dict.fromkeys([api.decide, api.slices, api.audit], ("features",)),
        api.queries: [],
        api.export: [temp_directory / "queries.csv"],
        write_report: [temp_directory / "report.html"],
        api.remove: ["features"],
    }
    for function, arguments in functions.items():
        print_row(f"`{function.__name__}`", time_call(partial(function, *arguments, workspace)), *read_baseline)
