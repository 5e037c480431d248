"""Kills, signals, concurrent writers and full disks, with real processes."""

import random
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from core import api
from core.datasets.loading import load_dataset
from core.workspace.workspace import Workspace
from tests.command_line import read_tree, run_command, start_command

TRIAL_COUNT = 12
KILL_COUNT = 6


def read_metrics(workspace):
    return [(record["name"], record["cmc"], record["bands"]) for record in api.summary(workspace)]


def wait_for_checkpoints(workspace, process, count=1):
    while len(list(workspace.glob("parts/*.duckdb"))) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture(params=["run", "import"])
def job(request, example, tmp_path):
    """A command line and the equivalent API call."""
    if request.param == "run":
        return ["run", example, "-a", "histogram", "--trials", 4], lambda w: api.run(
            example, "histogram", trials=4, workspace=w
        )
    names, path = np.array(load_dataset(example).dataset.names), tmp_path / "scores.npz"
    np.savez(path, scores=np.random.default_rng(0).random((80, 80)), query_names=names[:80], gallery_names=names[80:])
    return ["import", path, "--dataset", example], lambda w: api.import_results(path, dataset=example, workspace=w)


def start_writing(command, workspace):
    process = start_command(*command, "--workspace", workspace)
    while not workspace.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


def test_kill_during_write_loses_nothing(job, tmp_path):
    command, repeat = job
    with start_writing(command, tmp_path / "whole") as process:
        start_time = time.monotonic()
        next(line for line in process.stderr if line.startswith("Stored"))
        write_seconds = time.monotonic() - start_time
    rng, interrupted_count, expected = random.Random(0), 0, read_metrics(tmp_path / "whole")
    for attempt in range(KILL_COUNT):
        workspace = tmp_path / str(attempt)
        with start_writing(command, workspace) as process:
            time.sleep(write_seconds * (attempt + rng.random()) / KILL_COUNT)  # stratified over the write phase
            process.kill()
        catalog = Workspace(workspace).load_catalog()
        assert catalog.error_messages == []
        interrupted_count += not catalog.runs
        repeat(workspace)
        assert read_metrics(workspace) == expected
        assert not list(workspace.rglob("*unfinished*"))
        shutil.rmtree(workspace)
    assert interrupted_count > 0


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_run_reuses_checkpoints(example, tmp_path, signal_number):
    command = "run", example, "-a", "histogram", "--trials", 40, "--workspace", tmp_path
    with start_command(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for_checkpoints(tmp_path, process, 3)
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    checkpoint_count = len(list(tmp_path.glob("parts/*.duckdb")))
    assert f"Reusing {checkpoint_count} of 40 trials" in run_command(*command).stderr
    assert api.summary(tmp_path)[0]["trials"] == 40 and not list(tmp_path.glob("parts/*"))


def test_concurrent_runs_finish_under_distinct_names(example, tmp_path):
    command = "run", example, "-a", "histogram", "--trials", TRIAL_COUNT, "--workspace", tmp_path
    processes = [start_command(*command, "--seed", seed) for seed in (0, 0, 1)]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], errors
    assert sorted((r["name"], r["trials"]) for r in api.summary(tmp_path)) == [
        ("histogram", TRIAL_COUNT),
        ("histogram-2", TRIAL_COUNT),
    ]


def assert_refused_then_finished(example, workspace, free_space, **options):
    before = read_tree(workspace)
    command = "run", example, "-a", "histogram", "--seed", 3, "--workspace", workspace
    result = run_command(*command, **options)
    assert (
        result.returncode == 1 and "Cannot write to the workspace" in result.stderr and "Traceback" not in result.stderr
    )
    assert {path: content for path, content in read_tree(workspace).items() if path.parts[0] != "parts"} == before
    free_space()
    assert run_command(*command).returncode == 0
    assert len(api.summary(workspace)) == 4


def test_file_size_limit_leaves_workspace_intact(example, workspace_copy):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert_refused_then_finished(example, workspace_copy, lambda: None, preexec_fn=limit_files)


@pytest.mark.parametrize("free_bytes", [0, 100_000, 500_000])
def test_full_disk_leaves_workspace_intact(example, shared_workspace, tmp_path, free_bytes):
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path]).returncode
    ):
        pytest.skip("mounting a small disk needs root")
    try:
        workspace = shutil.copytree(shared_workspace, tmp_path / "workspace")
        (tmp_path / "ballast").write_bytes(bytes(shutil.disk_usage(tmp_path).free - free_bytes))
        assert_refused_then_finished(example, workspace, (tmp_path / "ballast").unlink)
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)
