"""Runs the installed `reidlens` command in a subprocess."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

REIDLENS = str(Path(sys.executable).with_name("reidlens"))
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "REIDLENS_WORKSPACE"}


def start_command(*arguments, program=REIDLENS, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
    return subprocess.Popen([program, *map(str, arguments)], **pipes | options)


def run_command(*arguments, **options):
    with start_command(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def read_summary(workspace, *options):
    result = run_command("summary", "--json", "--workspace", workspace, *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
