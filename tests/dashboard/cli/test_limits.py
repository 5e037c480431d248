"""Oversized input is refused before it takes memory."""

import io
import resource
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.command_line import run_command


def write_huge_image(directory):
    Image.new("1", (30_000, 30_000)).save(image := io.BytesIO(), "PNG")
    for name in (f"cam{camera}/{person}.png" for camera in (1, 2) for person in (1, 2, 3)):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(image.getvalue())
    return "run", directory, "-a", "histogram"


def write_zip_bomb(directory):
    with zipfile.ZipFile(directory / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "a/1.png", "a/2.png", "b/1.png", "b/2.png":
            archive.writestr(name, bytes(90_000_000))
    return "run", directory / "bomb.zip", "-a", "histogram"


def write_huge_matrix(directory):
    np.lib.format.open_memmap(directory / "distmat.npy", "w+", np.int8, (250_000, 250_000))  # takes no disk
    return "import", directory / "distmat.npy", "--diagonal"


@pytest.mark.parametrize(
    ("write_input", "limit"),
    [(write_huge_image, "80,000,000 pixels"), (write_zip_bomb, "200 times"), (write_huge_matrix, "200,000")],
)
def test_size_limit_is_reported_under_memory_limit(write_input, limit, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)

    result = run_command(*write_input(tmp_path), "--workspace", tmp_path / "workspace", preexec_fn=limit_memory)
    assert result.returncode == 1 and limit in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "workspace").exists()
