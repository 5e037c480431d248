import tarfile
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from core.analysis.explanation import explain_score, is_explainable
from core.analysis.queries import QueryResult
from core.errors import UserError
from core.workspace.workspace import Workspace
from tests.explained_runs import make_pooled_run


def explain_rank(run, row, rank=1):
    return explain_score(QueryResult(run, row), run.query_results.candidates[row, rank - 1])


def reconstruct_score(explanation):
    return np.mean([sum(terms.values()) for terms in explanation.contributions.values()])


def test_only_cooccurrence_runs_are_explainable(runs):
    assert [is_explainable(run) for run in runs] == [False, False, True]


def test_contributions_sum_to_the_stored_score_in_every_trial(runs):
    run = runs[2]
    for row in range(0, len(run), 13):
        explanation, expected = explain_rank(run, row, 2), run.query_results.scores[row, 1]
        assert explanation.score == expected == pytest.approx(reconstruct_score(explanation), abs=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "protocol", "pair_count"), [("cooccurrence", None, 2), ("cooccurrence-plus", "multi-shot", 4)]
)
def test_pooled_score_is_the_mean_over_image_pairs(tmp_path, algorithm, protocol, pair_count):
    run = make_pooled_run(tmp_path, algorithm, protocol=protocol)
    for row in 0, len(run) - 1:
        explanation = explain_rank(run, row)
        assert len(explanation.contributions) == pair_count
        assert next(iter(explanation.contributions)) == (run.queries[row], run.query_results.candidates[row, 0])
        assert reconstruct_score(explanation) == pytest.approx(run.query_results.scores[row, 0], abs=2e-3)


def test_model_that_does_not_reproduce_the_stored_score_raises(workspace_copy):
    run = Workspace(workspace_copy).list_runs()[2]
    run.model_arrays[1]["bias"] = run.model_arrays[1]["bias"] + 1
    for candidate in run.query_results.candidates[0, 0], run.queries[1]:  # the second has no stored score
        with pytest.raises(UserError, match="but the run stored"):
            explain_score(QueryResult(run, 0), candidate)


def test_format_1_run_explains_only_its_first_trial(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "workspace" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    runs = list(filter(is_explainable, Workspace(tmp_path).list_runs()))
    assert len(runs) == 2
    for run in runs:
        assert reconstruct_score(explain_rank(run, 0)) == pytest.approx(run.query_results.scores[0, 0], abs=0.02)
        with pytest.raises(UserError, match="only for the first trial"):
            explain_rank(run, len(run) - 1)


def test_post_processed_run_raises(runs):
    run = copy(runs[2])
    run.metadata = replace(run.metadata, steps={"rerank": {}})
    with pytest.raises(UserError, match=r"post-processed \(rerank\)"):
        explain_rank(run, 0)
