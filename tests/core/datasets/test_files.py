import errno
import struct
import zipfile

import pytest

from core.datasets import files
from core.datasets.loading import load_dataset
from core.errors import UserError
from tests.example_files import encode_image, write_images, write_zip

PATHS = [f"cam{camera}/{person}.png" for camera in (1, 2) for person in range(4)]


@pytest.fixture
def archive(tmp_path):
    return write_zip(tmp_path / "a.zip", dict.fromkeys(PATHS, encode_image()))


def corrupt_central_directory(archive, offset, value):
    """Overwrite four bytes of the first entry's record in the central directory."""
    content = bytearray(archive.read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + offset, value)
    archive.write_bytes(content)


def test_zip_entries_outside_the_root_are_ignored(tmp_path):
    archive = write_zip(tmp_path / "a.zip", dict.fromkeys([*PATHS, "../cam1/9.png"], encode_image()))
    assert list(load_dataset(archive).dataset.names) == PATHS


def test_backslashes_separate_zip_directories(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {path.replace("/", "\\"): encode_image() for path in PATHS})
    assert list(load_dataset(archive).dataset.names) == PATHS


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (24, 2**31, "unpacks to"),
        (24, 5, "damaged"),
        (16, 0, "damaged"),
        (8, 1, "encrypted"),
    ],
)
def test_sizes_checksums_and_flags_are_checked(offset, value, message, archive):
    corrupt_central_directory(archive, offset, value)
    with pytest.raises(UserError, match=message):
        list(load_dataset(archive).dataset.encoded_images)


def test_enomem_raises_memory_error():
    with pytest.raises(MemoryError), files.convert_read_errors("a.zip"):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")


def test_bzip2_compression_is_rejected(tmp_path):
    archive = write_zip(tmp_path / "a.zip", dict.fromkeys(PATHS, encode_image()), zipfile.ZIP_BZIP2)
    with pytest.raises(UserError, match="unsupported compression method"):
        list(load_dataset(archive).dataset.encoded_images)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_FILE_COUNT", "more than 5 files"),
        ("MAX_FILE_BYTES", "limit for one image"),
        ("MAX_TOTAL_BYTES", "limit for one dataset"),
    ],
)
def test_limits_apply_to_directories_and_zips(limit, message, archive, tmp_path, monkeypatch):
    monkeypatch.setattr(files, limit, 5)
    for location in (archive, write_images(tmp_path / "set", PATHS)):
        with pytest.raises(UserError, match=message):
            load_dataset(location)
