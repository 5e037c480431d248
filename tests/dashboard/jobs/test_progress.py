import os
import subprocess
import sys

import numpy as np

from dashboard.jobs.command import Command
from dashboard.jobs.progress import JOB_DIRECTORY_VARIABLE
from dashboard.jobs.runner import Job, JobStatus
from dashboard.ui.pages.upload.options import format_for_page


def test_job_exits_and_deletes_its_uploads_when_stdin_closes(example, tmp_path):
    (upload_directory := tmp_path / "uploads").mkdir()
    arguments = "run", example, "-a", "histogram", "--trials", "1000", "--workspace", tmp_path / "workspace"
    environment = os.environ | {JOB_DIRECTORY_VARIABLE: str(upload_directory)}
    process = subprocess.run([sys.executable, "-m", "dashboard.cli", *arguments], input=b"", env=environment)
    assert process.returncode == 1 and not upload_directory.exists()


def test_job_error_retains_its_options(tmp_path):
    np.savez(tmp_path / "results.npz", first=np.eye(9), second=-np.eye(9), q_pids=range(9), g_pids=range(9))
    job = Job("Import", Command("import", [("results", tmp_path / "results.npz")]), tmp_path / "workspace", "")
    job.run()
    assert job.status is JobStatus.FAILED and "key" in {option.name for option in job.error.options}
    assert format_for_page(job.error, ["key.matrix"]).endswith("Select a matrix with “Matrix of scores”.")
    assert format_for_page(job.error) == job.error.cause.replace(f"{tmp_path}/", "")
