import numpy as np
import pytest

from core.analysis.evidence import Evidence, compute_evidence, get_color_names
from core.analysis.explanation import explain_score
from core.analysis.queries import QueryResult
from core.formatting.evidence import list_evidence_findings


def test_both_partitions_sum_to_the_margin_over_the_rival(runs):
    run = runs[2]
    for rank, rival_rank in (1, 2), (3, 3):
        result = QueryResult(run, int(np.flatnonzero(run.first_ranks == rank)[0]))
        top1 = result.get_candidates(1)[0]
        evidence = compute_evidence(result, top1, explain_score(result, top1))
        assert (evidence.is_match, evidence.rival_rank) == (rank == 1, rival_rank)
        for partition in evidence.by_part, evidence.by_color:
            assert sum(partition.values()) == pytest.approx(
                result.get_score(1) - result.get_score(rival_rank), abs=2e-3
            )


def test_color_names():
    colors = {"red": (30, 20, 200), "blue": (140, 70, 40), "green": (40, 160, 50), "brown": (30, 70, 120)}
    colors |= {"black": (25, 20, 15), "grey": (128, 125, 130), "white": (240, 240, 250), "yellow": (40, 220, 230)}
    assert get_color_names(np.array([*colors.values()])).tolist() == [*colors]


def test_findings_name_the_strongest_contributions():
    evidence = Evidence(False, 4, {"head": 0.1, "upper body": 0.5, "legs": -0.2}, {"red": 0.7, "blue": -0.3})
    assert list_evidence_findings(evidence, rank=1) == [
        "Wrong person at rank 1: the upper body spoke for them, the legs against.",
        "For this answer: the upper body (+0.50) and the head (+0.10). By colour, above all the query’s red (+0.70).",
        "Against this answer: the legs (-0.20). By colour, above all the query’s blue (-0.30).",
        "Each figure is what that part of the picture adds to the score, less what it adds for the right person, "
        "at rank 4.",
    ]
