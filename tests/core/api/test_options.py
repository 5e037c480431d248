"""Conventions that hold for every API function and command."""

import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from core import api
from core.api import options
from core.api.parsing import Options, get_field_annotation, parse_rate
from core.errors import Option, UserError
from core.formatting.errors import format_error
from core.matchers.histogram import Histogram
from core.matchers.registry import MATCHERS
from dashboard.cli.commands import app
from dashboard.report import write_report

ROOT = Path(__file__).parents[3]
MODELS = [model for _, model in inspect.getmembers(options, inspect.isclass) if issubclass(model, Options)]
FIELD_NAMES = {
    field.name for model in MODELS for field in dataclasses.fields(model) if get_field_annotation(field.type)
}


def test_functions_accept_the_result_of_run(example, workspace_copy, tmp_path):
    runs = api.run(example, "histogram", workspace=workspace_copy)
    for reference in runs, runs[0]:
        assert api.summary(workspace_copy, runs=reference) == api.summary(workspace_copy, runs="histogram")
        assert set(api.queries(workspace_copy, runs=reference)["run"]) == {"histogram"}
        assert set(api.table(workspace=workspace_copy, runs=[reference, "plain"]).methods) == {"histogram", "plain"}
        assert api.compare(reference, "plain", workspace_copy) == api.compare("histogram", "plain", workspace_copy)
        for function in api.decide, api.slices, api.audit:
            assert function(reference, workspace_copy) == function("histogram", workspace_copy)
    assert api.run(example, "histogram", like=runs, workspace=workspace_copy) == runs
    api.rename(runs, "renamed", workspace_copy)
    api.remove(runs, workspace_copy)
    assert [record["name"] for record in api.summary(workspace_copy)] == ["plain", "words"]


def test_single_run_argument_refuses_several_runs(shared_workspace):
    with pytest.raises(UserError, match="exactly one run, not 2"):
        api.decide(["histogram", "plain"], shared_workspace)


def test_paths_expand_home_directory(example, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").symlink_to(example)
    (tmp_path / "splits.csv").write_text("trial,person\n" + "".join(f"1,{person}\n" for person in range(1, 31)))
    (tmp_path / "hats.csv").write_text("person,hat\n1,red\n")
    np.savez(tmp_path / "queries.npz", features=np.eye(3), pids=[1, 2, 3])
    api.run("~/images", "histogram", splits="~/splits.csv", workspace="~/runs")
    api.export("~/out.csv", "~/runs", attributes="~/hats.csv")
    api.table("~/out.md", "~/runs")
    api.decide("histogram", "~/runs", rule="~/out.json")
    write_report("~/out.html", "~/runs", sections=[])
    assert len(api.apply_rule("~/out.json", np.random.default_rng(0).random((2, 30)))) == 2
    api.import_results("~/queries.npz", gallery="~/queries.npz", workspace="~/runs")
    assert len(list(tmp_path.glob("out.*"))) == 4 and not (tmp_path / "~").exists()


def test_matcher_name_may_have_capital_letters(example, tmp_path, monkeypatch):
    monkeypatch.setitem(MATCHERS, "MyHistogram", f"{Histogram.__module__}:Histogram")
    (run,) = api.run(example, "MyHistogram", settings={"MyHistogram.stripes": 2}, trials=1, workspace=tmp_path)
    assert run.name == "MyHistogram stripes=2"


@pytest.mark.parametrize("size", [{"size": (32, 16)}, {"size": [32, 16]}, ["size=32,16"], ["size=32x16"]])
def test_height_and_width_are_one_size(size, example, tmp_path):
    def compute_features(images):
        assert images.shape[1:] == (32, 16, 3)
        return images.mean(axis=2).reshape(len(images), -1)

    (run,) = api.run(example, model=compute_features, settings=size, trials=1, workspace=tmp_path)
    assert run.parameters["size"] == "32x16"


@pytest.mark.parametrize(("text", "rate"), [("5%", 0.05), (" 0.1 % ", 0.001), ("7%", 0.07), ("0.05", 0.05), (1, 1)])
def test_rate_accepts_fraction_or_percentage(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["5", "101%", "-1%", "nan", "%", "five"])
def test_invalid_rate_is_refused(text):
    with pytest.raises(UserError, match="--false-alarms cannot be"):
        options.DecideOptions("run", false_alarms=text)


def test_every_option_in_a_message_has_a_command_line_flag():
    sources = "".join(path.read_text("utf-8") for name in ("core", "dashboard") for path in (ROOT / name).rglob("*.py"))
    names = set(re.findall(r"\bOption\(['\"](\w+)", sources))
    flags = {flag for command in get_command(app).commands.values() for p in command.params for flag in p.opts}
    assert len(names) > 15 and names <= FIELD_NAMES
    assert {Option(name).flag for name in names} <= flags


def test_error_is_formatted_for_the_available_controls():
    path = "--layout.zip"
    error = UserError(t"{path} is ambiguous.", t"Set {Option('layout', 'mars')}.", t"Or add {Option('name_order')}.")
    assert str(error) == "--layout.zip is ambiguous. Set --layout mars. Or add --name-order."
    assert error.options == [Option("layout", "mars"), Option("name_order")]
    assert format_error(error, {"layout": "Layout"}) == "--layout.zip is ambiguous. Set “Layout” mars."
