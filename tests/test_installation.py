"""The Makefile's choice of interpreter, and the build hook."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from hatch_build import OnnxRuntimeHook

ROOT = Path(__file__).parents[1]


def run_make_install(directory, scripts):
    """Run `make install` with a PATH that holds only the given shell scripts and the tools that the Makefile needs."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, directory)
    (bin_directory := directory / "bin").mkdir()
    (bin_directory / "cat").symlink_to(shutil.which("cat"))
    for name, body in scripts.items():
        (bin_directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (bin_directory / name).chmod(0o755)
    # With BIN set to a missing directory, make stops after creating the environment, before pip runs.
    command = [shutil.which("make"), "install", "BIN=missing"]
    return subprocess.run(command, cwd=directory, env={"PATH": str(bin_directory)}, capture_output=True, text=True)


needs_make = pytest.mark.skipif(os.name == "nt" or not shutil.which("make"), reason="needs make and a POSIX shell")


@needs_make
def test_make_uses_uv_if_python3_has_another_version(tmp_path):
    run_make_install(tmp_path, {"python3": "exit 1", "uv": f'shift 5; exec "{sys.executable}" "$@"'})
    assert "version = 3.14." in (tmp_path / ".venv" / "pyvenv.cfg").read_text()


@needs_make
def test_make_reports_missing_interpreter(tmp_path):
    result = run_make_install(tmp_path, {"python3": "exit 1"})
    assert result.returncode
    assert result.stderr.startswith("Python 3.14 is required: install it, or run 'pip install uv'")
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize("installed", ["numpy", "onnxruntime", "onnxruntime-gpu"])
def test_installation_keeps_a_gpu_build_of_onnx_runtime(installed, tmp_path, monkeypatch):
    (dist_info := tmp_path / f"{installed.replace('-', '_')}-1.32.0.dist-info").mkdir()
    (dist_info / "METADATA").write_text(f"Name: {installed}\nVersion: 1.32.0\n")
    metadata = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    OnnxRuntimeHook(str(ROOT), {}).update(metadata)
    required = [entry.partition(">")[0] for entry in metadata["dependencies"] if entry.startswith("onnxruntime")]
    assert required == ["onnxruntime-gpu" if installed == "onnxruntime-gpu" else "onnxruntime"]
