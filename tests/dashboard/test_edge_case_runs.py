"""Every page, the report and the read-only API functions, on edge-case runs."""

import html
import json
import re

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.analysis.open_set.probes import get_score_unit
from core.analysis.queries import QueryResult
from core.analysis.slices.error_types import compute_chance_fractions
from core.audit.corrections import Corrections
from core.audit.results import MislabeledImage
from core.formatting.query_table import build_query_rows
from core.formatting.slices import list_same_camera_findings
from core.formatting.study_table import list_study_findings
from core.formatting.tables import build_slice_table
from core.workspace.workspace import Workspace
from dashboard.report import write_report
from dashboard.ui.layout import PAGES
from tests.edge_case_runs import MARKUP_NAME, PRIVATE_TOKEN, store_edge_case_runs
from tests.reference import slices as reference

TRANSDUCTIVE_TEXT, FALLBACK_TEXT = "uses all queries together", "too few to calibrate doubt, so margin stands in"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return store_edge_case_runs(tmp_path_factory.mktemp("edge-cases"))


def run_page_script(workspace, page):
    from core.workspace.workspace import Workspace
    from dashboard.ui.layout import PAGES
    from dashboard.ui.state.context import resolve_context

    PAGES[page][0](resolve_context(Workspace(workspace).list_runs(), allow_empty=False))


def render_page(workspace, page, **url_params):
    app = AppTest.from_function(run_page_script, args=(workspace, page), default_timeout=120)
    app.query_params.update(url_params)
    app.run()
    assert not app.exception, (page, url_params, app.exception[0].stack_trace[-2:], app.exception[0].message)
    markup = " ".join(element.proto.body for element in app.get("html"))
    assert MARKUP_NAME not in markup
    return html.unescape(markup)


def render_report(workspace, tmp_path, **options):
    write_report(tmp_path / "report.html", workspace, **options)
    return re.sub("<script>.*?</script>", "", (tmp_path / "report.html").read_text(), flags=re.DOTALL)


def test_report_without_images_contains_no_person_id_or_file_name(workspace, tmp_path):
    text = render_report(workspace, tmp_path, pins={f"{PRIVATE_TOKEN}-1-0.png": "Look."})
    assert (PRIVATE_TOKEN in text, MARKUP_NAME in text, "Look." in text) == (False, False, True)
    assert PRIVATE_TOKEN in render_report(workspace, tmp_path, runs=["masked"], pictures=True, sections=["examples"])


def test_json_of_every_run_is_finite(workspace):
    records = [api.summary(workspace, measure="doubt")]
    for run in Workspace(workspace).list_runs():
        name = f"{run.dataset.key}/{run.name}"
        records += [
            api.slices(name, workspace),
            api.audit(name, workspace),
            run.metadata.ranks_only or api.decide(name, workspace),
        ]
    assert "NaN" not in json.dumps(records)
    assert "Infinity" not in json.dumps(records)


@pytest.mark.parametrize("name", ["other cameras", "people"])
def test_chance_fractions_ignore_excluded_cameras(workspace, name):
    run = Workspace(workspace).get_run(name)
    np.testing.assert_allclose(compute_chance_fractions(run), reference.compute_chance_fractions(run))
    assert bool(list_same_camera_findings(run)) == (name == "people")


def test_score_units(workspace):
    units = {"re-ranked": "distance", "as one": "squared distance", "tracklets": "cosine", "fused": "score"}
    assert {name: get_score_unit(Workspace(workspace).get_run(name)) for name in units} == units
    assert api.decide("as one", workspace, by="score")["threshold"] > 0
    masked = Workspace(workspace).get_run("masked")
    assert QueryResult(masked, 0).get_score(100) is None


def test_transductive_runs_are_marked_and_the_protocol_is_named(workspace, tmp_path):
    for findings in (
        api.decide("re-ranked", workspace)["findings"],
        api.compare("re-ranked", "masked", workspace)["findings"],
    ):
        assert TRANSDUCTIVE_TEXT in " ".join(findings)
    assert api.queries(workspace, runs=["re-ranked"])["uses_all_queries"].all()
    assert "re-ranked § does best" in list_study_findings(api.table(None, workspace, runs=["re-ranked", "masked"]))[0]
    assert (
        "protocol “standard”" in render_report(workspace, tmp_path, runs=["re-ranked"]).partition("<article>")[2][:400]
    )
    url_params = {"dataset": "usual (synthetic)"} | dict.fromkeys(["runs", "a", "failing"], "re-ranked")
    for page in sorted(PAGES.keys() - {"dataset", "model"}):
        text = render_page(workspace, page, **url_params)
        assert (TRANSDUCTIVE_TEXT in text, "standard" in text) == (True, True), page


def test_margin_is_the_fallback_measure_with_few_identities(workspace, tmp_path):
    text = render_page(workspace, "ambiguity", dataset="video (synthetic)", measure="doubt")
    assert text == render_page(workspace, "ambiguity", dataset="video (synthetic)", measure="margin")
    assert "is right first time in" in text
    text = render_report(workspace, tmp_path, runs=["tracklets"], measure="doubt", sections=["ambiguity"])
    assert (FALLBACK_TEXT in text, "is right first time in" in text) == (True, True)
    assert api.slices("tracklets", workspace, by="band", measure="doubt") == api.slices(
        "tracklets", workspace, by="band", measure="margin"
    )
    summary = repr(api.summary(workspace, runs=["tracklets", "masked"], measure="doubt"))
    assert ("Measure: doubt" in summary, "Measure: margin" in summary) == (True, True)


def test_downloads_include_their_configuration(workspace):
    run, config = Workspace(workspace).get_run("tracklets"), AmbiguityConfig.create("doubt")
    expected = ["tracklets", "standard", "margin", 0.5]
    for table in build_slice_table(run, config, None).to_frame(), build_query_rows(run, np.arange(3), config, None):
        assert table.iloc[0][["run", "protocol", "measure", "low_threshold"]].tolist() == expected


def test_camera_mismatch_is_reported_as_the_pairing_failure(workspace):
    with pytest.raises(api.UserError, match="different cameras"):
        api.compare("own cameras", "all right", workspace)


def test_minp_can_be_compared(workspace):
    names = ["re-ranked", "masked"]
    result, expected = (
        api.compare(*names, workspace, metric="mINP"),
        [record["minp"] for record in api.summary(workspace, runs=names)],
    )
    assert [result["a"], result["b"]] == pytest.approx(expected)
    for (cell,), value in zip(
        api.table(None, workspace, metrics="minp", runs=names).rows.values(), expected, strict=True
    ):
        assert cell.estimate.lower < cell.estimate.value == value < cell.estimate.upper


def test_relabeling_a_frame_relabels_its_tracklet(workspace):
    labels = Workspace(workspace).get_run("tracklets").labels
    frame, suggested_example = (labels.names.index(f"{PRIVATE_TOKEN}-{name}.png") for name in ("1-0", "4-0"))
    corrections = Corrections.from_issues(labels, [MislabeledImage(frame, suggested_example, frame, 1.0)])
    assert list(corrections.person_ids) == list(np.flatnonzero(labels.tracklet_codes == labels.tracklet_codes[frame]))
    assert (len(corrections.person_ids) > 1, set(corrections.tracklets.values())) == (True, {f"1 of {PRIVATE_TOKEN}1"})


@pytest.mark.parametrize("name", ["no pictures", "two", "all wrong"])
def test_every_page_has_a_headline(workspace, name):
    for page in PAGES:
        assert "rl-headline" in render_page(workspace, page, **dict.fromkeys(["runs", "a", "failing", "auditor"], name))
