"""A real scheduler and worker processes on loopback."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from core import api
from core.errors import UserError
from tests.command_line import ENVIRONMENT, find_free_port, start_command
from tests.tiny_models import write_model

distributed = pytest.importorskip("distributed")
DASK = str(Path(sys.executable).with_name("dask"))


class Cluster:
    def __init__(self, directory):
        self.directory, self.address, self.processes = directory, f"tcp://127.0.0.1:{find_free_port()}", []
        (directory / "other" / "core").mkdir(parents=True)
        (directory / "other" / "core" / "__init__.py").touch()

    def _start_process(self, *arguments, installed):
        """Unless `installed`, an empty `core` package shadows ReID Lens."""
        loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = ENVIRONMENT | ({} if installed else {"PYTHONPATH": str(self.directory / "other")})
        options = {"cwd": self.directory, "env": environment, "stderr": subprocess.DEVNULL}
        self.processes.append(subprocess.Popen([DASK, *arguments, *loopback_options], **options))

    def start_processes(self, scheduler=True, workers=()):
        self._start_process("scheduler", "--port", self.address.rpartition(":")[2], installed=scheduler)
        for installed in workers:
            self._start_process("worker", self.address, "--no-nanny", "--nthreads", "2", installed=installed)
        with distributed.Client(self.address, timeout=60, set_as_default=False) as client:
            if workers:
                client.wait_for_workers(len(workers), timeout=60)


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path / "remote")
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_cluster_matches_local_results_after_worker_dies(cluster, example, tmp_path):
    cluster.start_processes(workers=[True, True])
    command = ["run", example, "-a", "cooccurrence", "-a", "histogram", "--set", "codebook_size=20,30", "--trials", 3]
    with start_command(*command, "--scheduler", cluster.address, "--workspace", tmp_path / "sent") as process:
        while not list(tmp_path.glob("sent/parts/**/*.duckdb")) and process.poll() is None:
            time.sleep(0.01)
        assert process.poll() is None, process.stderr.read()
        cluster.processes[1].kill()
        errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors
    settings = {"codebook_size": [20, 30]}
    api.run(example, ["cooccurrence", "histogram"], settings=settings, trials=3, workspace=tmp_path / "local")
    pd.testing.assert_frame_equal(api.queries(tmp_path / "sent"), api.queries(tmp_path / "local"))
    assert not list(cluster.directory.rglob("*.duckdb"))


@pytest.mark.parametrize(("machine", "layout"), [("scheduler", {"scheduler": False}), ("worker", {"workers": [False]})])
def test_machine_without_reid_lens_is_reported(machine, layout, cluster, example, tmp_path):
    cluster.start_processes(**layout)
    with pytest.raises(UserError, match=f"The {machine} at .* has no ReID Lens"):
        api.run(example, "histogram", scheduler=cluster.address, workspace=tmp_path / "none")


def test_models_are_sent_to_cluster(cluster, example, tmp_path):
    cluster.start_processes(workers=[True])
    models = [write_model(tmp_path / "tiny.onnx", weights_file="weights"), lambda images: images.mean(axis=2) - 99]
    for name, scheduler in ("sent", cluster.address), ("local", None):
        api.run(example, model=models, fuse=True, trials=2, scheduler=scheduler, workspace=tmp_path / name)
    pd.testing.assert_frame_equal(api.queries(tmp_path / "sent"), api.queries(tmp_path / "local"))


def test_unreachable_scheduler_is_reported(example, tmp_path):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with pytest.raises(UserError, match=address):
        api.run(example, "histogram", scheduler=address, workspace=tmp_path / "none")
    assert not (tmp_path / "none").exists()
