from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from core import api
from core.api.options import ImportOptions, RunOptions
from core.errors import Option
from dashboard.jobs.command import OPTIONS_MODELS, Command, DatasetReference
from dashboard.jobs.uploads import Upload
from dashboard.ui.pages.upload.form import UploadForm
from dashboard.ui.pages.upload.options import CONTROLS
from tests.command_line import run_command
from tests.core.importers.sample_datasets import LAYOUTS, build_feature_table, write_layout


def test_file_name_is_neither_a_path_nor_a_flag(tmp_path):
    upload = Upload("../../--x.npz", "1", b"")
    command = Command("import", [("results", upload), ("name", "--replace"), ("seed", 0), ("replace", False)])
    *arguments, path = command.prepare_arguments(tmp_path)
    assert arguments == ["import", "--name=--replace", "--seed=0", "--"]
    assert Path(path).resolve().is_relative_to(tmp_path)


@pytest.mark.parametrize(("name", "option_name"), [("train", "seed"), ("run", "diagonal"), ("run", "--seed")])
def test_unknown_command_or_option_raises(name, option_name):
    with pytest.raises(ValueError, match=r"Unknown command|has no options"):
        Command(name, [(option_name, None)])


def test_every_option_that_an_error_can_name_has_a_control():
    option_names = {field.name for field in (*fields(RunOptions), *fields(ImportOptions))}
    inputs, server_options = (
        {"data", "dataset", "results", "model", "algorithms"},
        {"workspace", "progress", "scheduler"},
    )
    assert {name.partition(".")[0] for name in CONTROLS} == option_names - inputs - server_options


@pytest.mark.parametrize("layout", LAYOUTS)
def test_import_form_on_a_stored_dataset_matches_the_api(layout, tmp_path):
    directory, workspace = write_layout(tmp_path / layout, layout), tmp_path / "workspace"
    np.savez(path := tmp_path / "features.npz", **build_feature_table(directory))
    metadata = api.import_results(path, dataset=directory, name="api", workspace=workspace)
    source, upload = DatasetReference(metadata.dataset_key, ""), Upload(path.name, "1", path.read_bytes())
    api.import_results(
        replace(UploadForm(source, (upload,)).build_command().build_options(tmp_path), workspace=workspace)
    )
    first, second = api.summary(workspace)
    assert (second["name"], second["queries"], second["cmc"]) == ("features", first["queries"], first["cmc"])


@pytest.mark.parametrize("name", OPTIONS_MODELS)
def test_cli_has_every_command_and_flag(name):
    process = run_command(name, "--help")
    assert process.returncode == 0
    option_names = {field.name for field in fields(OPTIONS_MODELS[name])} - {
        "data",
        "results",
        "run",
        "directory",
        "progress",
    }
    assert {Option(option_name).flag for option_name in option_names} <= set(process.stdout.replace(",", " ").split())
