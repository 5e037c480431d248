import pytest

from core.datasets.loading import load_dataset
from dashboard.jobs.uploads import Upload, create_upload_directory, strip_upload_directories
from dashboard.ui.state.permissions import redact_server_paths
from tests.example_files import encode_image, write_zip


@pytest.mark.parametrize("prefix", ["", "set/"])
def test_manifest_paths_may_include_the_top_level_directory(prefix, tmp_path):
    archive = write_zip(tmp_path / "a.zip", {f"set/{index}.png": encode_image() + bytes([index]) for index in range(4)})
    table = "path,person\n" + "".join(f"{prefix}{index}.png,{'ab'[index % 2]}\n" for index in range(4))
    upload = Upload("a.zip", "1", archive.read_bytes(), manifest=Upload("list.csv", "2", table.encode()))
    assert list(load_dataset(upload.save_to(tmp_path)).dataset.person_ids) == list("abab")


def test_temporary_paths_are_shortened_to_file_names():
    with create_upload_directory() as directory:
        path = Upload("labels.csv", "1", b"", group="query_labels").save_to(directory)
    assert strip_upload_directories(f"Cannot read {path}.") == "Cannot read labels.csv."


@pytest.mark.parametrize("directory", ["/srv/models/", "/home/a user/my models/", "C:\\Users\\a user\\"])
def test_remote_visitors_see_only_the_last_component_of_an_absolute_path(directory):
    template = "Cannot read {}a.onnx, cam1/7.jpg or */query/*."
    assert redact_server_paths(template.format(directory)) == template.format("")
