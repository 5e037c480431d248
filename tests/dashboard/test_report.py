import re

import numpy as np
import pytest

from core import api
from core.workspace.workspace import Workspace
from dashboard.report import write_report
from tests.command_line import run_command


@pytest.fixture(scope="module")
def sensitive_workspace(example, tmp_path_factory):
    """A workspace in which every person ID, file name and `nickname` value contains the word Secret."""
    directory = tmp_path_factory.mktemp("sensitive")
    lines = ["path,person,camera,nickname"]
    for camera, camera_directory in enumerate(sorted(path for path in example.iterdir() if path.is_dir())):
        for person, image in enumerate(sorted(camera_directory.iterdir())):
            (directory / f"Secret{person}-{camera}{image.suffix}").write_bytes(image.read_bytes())
            lines.append(f"Secret{person}-{camera}{image.suffix},Secret{person},{camera},Secret{person}")
    (directory / "manifest.csv").write_text("\n".join(lines))
    api.run(directory / "manifest.csv", "histogram", settings={"stripes": [1, 8]}, workspace=directory / "workspace")
    return directory / "workspace"


def extract_text(html):
    return " ".join(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", html, flags=re.DOTALL).split())


@pytest.mark.parametrize("include_images", [False, True])
def test_report_contains_file_names_and_person_ids_only_with_images(sensitive_workspace, tmp_path, include_images):
    pins = {api.queries(sensitive_workspace)["query"][0]: "Mind the <b>coat</b>"}
    write_report(tmp_path / "report.html", sensitive_workspace, pictures=include_images, pins=pins)
    html = (tmp_path / "report.html").read_text()
    assert bool(re.search(r"Secret\d", html)) == ("data:image/jpeg;base64,/9j/" in html) == include_images
    assert "Mind the &lt;b&gt;coat&lt;/b&gt;" in html


def render_text(workspace, tmp_path, **options):
    write_report(tmp_path / "report.html", workspace, **options)
    return extract_text((tmp_path / "report.html").read_text())


def import_features(workspace, name, noise, identity_count=60, **options):
    rng, labels = np.random.default_rng(0), np.arange(identity_count)
    centers = rng.normal(size=(identity_count, 16))
    arrays = {"query_label": labels, "gallery_label": labels.repeat(4)}
    for subset in ("query", "gallery"):
        features = centers[arrays[f"{subset}_label"]]
        arrays[f"{subset}_f"] = features + noise * rng.normal(size=features.shape)
    api.import_results(arrays, name=name, workspace=workspace, **options)


def test_first_page_recommends_a_deployable_run_at_the_requested_operating_point(tmp_path):
    workspace, path = tmp_path / "workspace", tmp_path / "report.html"
    import_features(workspace, "weak", 1.6)
    import_features(workspace, "strong", 0.8)
    import_features(workspace, "batch", 0.3, rerank=True, settings={"k1": 4, "k2": 2})
    options = "--title", "Gate <trial>", "--false-alarms", "10%", "--gallery-size", 20, "--queries-per-day", 5000
    assert run_command("report", path, *options, "--section", "none", "--workspace", workspace).returncode == 0
    text, decision = extract_text(path.read_text()), api.decide("strong", workspace, false_alarms=0.1, gallery_size=20)
    expected = (
        "Gate &lt;trial&gt;",
        "Use “strong”.",
        "points ahead of “weak”",
        "“batch” reaches",
        "5,000 searches a day",
        "gallery of 20 people",
        "mistake 10% of strangers",
        f"with no help {round(5000 * decision['outcomes']['found']['share']):,} ",
        f"it finds {decision['found']:.0%} of the people",
    )
    assert re.search(".*".join(map(re.escape, expected)), text)
    assert not re.search("AUROC|CMC|mAP|Leaderboard|§|protocol|slice", text)
    assert path.stat().st_size < 200_000
    text = render_text(workspace, tmp_path, focus="weak", audit="batch", false_alarms=0.1)
    assert re.search("Use “strong”.*“weak”, set to mistake 10%.*Where weak fails.*batch doubts the labels", text)
    text = render_text(workspace, tmp_path, runs=["batch"])
    assert re.search("No model tested here can be put to use.*Test a model that answers one search at a time", text)


def test_first_page_gives_no_recommendation_with_few_identities(tmp_path):
    import_features(tmp_path, "small", 0.5, identity_count=12)
    text = render_text(tmp_path, tmp_path, sections=[])
    assert re.search("too little data to choose a model.*too little data to tell.*Test with more people", text)
    assert "Searches a day" not in text


def test_ambiguous_run_name_requires_a_dataset(tmp_path):
    import_features(tmp_path, "model", 0.5, identity_count=10)
    api.rename_dataset(Workspace(tmp_path).get_run("model").dataset.key, "North", tmp_path)
    import_features(tmp_path, "model", 0.5, identity_count=11)
    with pytest.raises(api.UserError, match=r"Several datasets have a run named 'model'.*--dataset"):
        render_text(tmp_path, tmp_path, runs=["model"])
    text = render_text(tmp_path, tmp_path, runs=["model"], dataset="North")
    assert ("only 10 people" in text, "only 11 people" in text) == (True, False)


def test_report_without_images_has_no_placeholder_and_no_unsupported_label_count(sensitive_workspace, tmp_path):
    text = render_text(sensitive_workspace, tmp_path, sections=["all"])
    assert "The most ambiguous search" in text
    assert not re.search(r"no picture\b|by eye|doubts the labels", text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sections": ["charts"]}, "no section named 'charts'"),
        ({"pins": {"missing.png": ""}}, "query named missing.png"),
    ],
)
def test_unknown_section_or_pin_is_rejected(sensitive_workspace, tmp_path, options, message):
    with pytest.raises(api.UserError, match=message):
        write_report(tmp_path / "report.html", sensitive_workspace, **options)


def test_leaderboard_lists_all_runs_but_loads_only_the_charted_ones(tmp_path):
    rng = np.random.default_rng(0)
    labels = {"query_label": np.arange(20), "gallery_label": np.arange(20)}
    for epoch in range(14):
        distances = rng.random((20, 20)) - np.eye(20) * epoch / 14
        api.import_results(labels | {"distmat": distances}, name=f"epoch-{epoch}-", workspace=tmp_path)
    write_report(tmp_path / "report.html", tmp_path, measure="margin", sections=["leaderboard"])
    text = extract_text((tmp_path / "report.html").read_text())
    assert all(f"epoch-{epoch}-" in text for epoch in range(14))
    assert "The charts show 5 of the 14 runs." in text
    assert any("results" not in vars(run) for run in Workspace(tmp_path).list_runs())
