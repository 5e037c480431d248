"""Checks the manual against the code.

`sh` and `python` blocks run in order, in a copy of the directory that the tutorial leaves. `console` blocks need real
data, so their `reidlens` lines are only parsed.
"""

import json
import re
import runpy
import shlex
import shutil
from contextlib import chdir
from fnmatch import fnmatchcase
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from typer.testing import CliRunner

from core import api
from core.datasets.layouts.registry import LAYOUT_KEYS
from core.datasets.synthetic.street import write_street_sequence
from core.matchers.registry import MATCHERS
from dashboard.cli import app
from tests.command_line import ENVIRONMENT
from tests.generated_docs import COMMANDS, GENERATORS, ROOT, render_page

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
TUTORIAL = "docs/tutorial.md"


def find_blocks(page, languages="sh|python"):
    return re.findall(rf"^```({languages})\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def split_commands(code):
    return [words for line in code.replace("\\\n", "").splitlines() if (words := shlex.split(line, comments=True))]


def run_examples(page, directory):
    with chdir(directory), patch.dict(MATCHERS), patch.dict("os.environ", ENVIRONMENT, clear=True):
        for language, code in find_blocks(page):
            if language == "python":
                Path("example.py").write_text(code, "utf-8")
                runpy.run_path("example.py", run_name="__main__")
                continue
            for program, *arguments in split_commands(code):
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (program, result.exit_code) == ("reidlens", 0), result.output


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    run_examples(TUTORIAL, directory := tmp_path_factory.mktemp("tutorial"))
    return directory


@pytest.fixture
def tutorial_copy(tutorial_directory, tmp_path):
    return shutil.copytree(tutorial_directory, tmp_path / "copy")


@pytest.mark.filterwarnings("ignore:scores have a mean")  # an example passes random scores to apply_rule
@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL and find_blocks(page)])
def test_examples_run(page, tutorial_copy):
    run_examples(page, tutorial_copy)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(page):
    for _, code in find_blocks(page, "console"):
        for program, *arguments in split_commands(code):
            if program == "reidlens":
                COMMANDS[arguments[0]].make_context(arguments[0], arguments[1:])
    parameters = [parameter for command in COMMANDS.values() for parameter in command.params]
    flags = {"--help", "--version", *(flag for item in parameters for flag in item.opts + item.secondary_opts)}
    assert set(re.findall(r"`(--[\w-]+)", PAGES[page])) <= flags
    assert set(re.findall(r"`api\.(\w+)", PAGES[page])) <= set(api.__all__)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page]):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_links_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []


def test_every_layout_is_documented():
    text = PAGES["docs/reference/datasets.md"] + PAGES["docs/reference/protocols.md"]
    assert [key for key in LAYOUT_KEYS if f"`{key}`" not in text] == []


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_reference_is_current(name):
    path, expected = render_page(name)
    assert path.read_text("utf-8") == expected, "Run `python -m tests.generated_docs`."


def list_key_paths(value, prefix=""):
    """Return the dotted path of every key at any depth. A list adds no component."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in [prefix + key, *list_key_paths(item, f"{prefix}{key}.")]}


def expand_braces(pattern):
    if not (match := re.search(r"{(.*?)}", pattern)):
        return [pattern]
    return [path for part in match[1].split(",") for path in expand_braces(pattern.replace(match[0], part, 1))]


def collect_outputs():
    """Return samples of each output that together have every optional key."""
    shutil.copy("data/campus/gate/0001_1.png", "data/campus/gate/0001_3.png")  # a duplicate, for the audit
    (run,) = api.run(
        "data/campus", model="toy.onnx", centre_cameras=True, normalize_scores=True, trials=1, tags={"a": 1}
    )
    (street,) = api.run(write_street_sequence(Path("street"), 12), model="toy.onnx", name="street")
    decisions = [api.decide(street), api.decide(run, by="doubt", queries_per_day=10, rule="doubt.json")]
    api.decide(run, gallery_size=5, rule="size.json")
    api.export_embeddings(run, "embeddings.parquet")
    return {
        "summary --json": api.summary(runs=[run, street]),
        "compare --json": api.compare("toy", "histogram", fail_if_worse_by=1),
        "decide --json": decisions,
        "slices --json": api.slices(run),
        "robustness --json": api.robustness(run, corruptions="grayscale", queries=10),
        "audit --json": [api.audit(run, kind=kind) for kind in ("suspects", "twins", "copies")],
        "rule.json": [json.loads(Path(name).read_bytes()) for name in ("doubt.json", "size.json")],
        "policy.json": api.export_model(run, "policy"),
        "export": dict.fromkeys(api.queries(runs=run)),
        "export-embeddings": dict.fromkeys(pd.read_parquet("embeddings.parquet")),
    }


def test_output_reference_lists_exactly_the_keys(tutorial_copy, monkeypatch, subtests):
    monkeypatch.chdir(tutorial_copy)
    monkeypatch.delenv("REIDLENS_WORKSPACE", raising=False)
    outputs = collect_outputs()
    sections = dict(re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", PAGES["docs/reference/outputs.md"], re.M | re.S))
    json_commands = {name for name, command in COMMANDS.items() if any("--json" in p.opts for p in command.params)}
    assert {f"{name} --json" for name in json_commands} <= set(outputs)
    for title, output in outputs.items():
        cells = " ".join(re.findall(r"^\| (`.*?) \|", sections[title], re.MULTILINE))
        patterns = [path for pattern in re.findall(r"`(.*?)`", cells) for path in expand_braces(pattern)]
        paths = list_key_paths(output)
        leaves = paths - {path.rpartition(".")[0] for path in paths}
        missing = sorted(path for path in leaves if not any(fnmatchcase(path, pattern) for pattern in patterns))
        stale = [pattern for pattern in patterns if not any(fnmatchcase(path, pattern) for path in paths)]
        with subtests.test(title):
            assert not missing + stale, f"docs/reference/outputs.md lacks {missing}, and has the stale keys {stale}."
