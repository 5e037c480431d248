import pytest

from core.ambiguity.config import AmbiguityConfig
from core.formatting import findings
from core.metrics.intervals import Estimate


@pytest.mark.parametrize(
    ("auroc", "expected"),
    [
        (Estimate(0.85, 0.8, 0.9), "hue matters for"),
        (Estimate(0.6, 0.55, 0.65), "hue matters little for"),
        (Estimate(0.52, 0.45, 0.6), "hue does not matter for"),
        (Estimate(0.47, 0.45, 0.49), "hue does not matter for"),
        (Estimate(0.2, 0.1, 0.3), "hue misleads for"),
        (Estimate(0.75, 0.45, 0.9), "too few searches"),
        (None, "nothing to predict"),
    ],
)
def test_headline_follows_the_auroc(runs, monkeypatch, auroc, expected):
    monkeypatch.setattr(findings, "compute_run_auroc", lambda run, config: auroc)
    headline = findings.format_ambiguity_findings(runs[0], AmbiguityConfig.create())[0]
    assert expected in headline and len(headline.split()) <= 15
