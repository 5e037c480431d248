from statistics import NormalDist

import numpy as np
import pytest

from core.ambiguity.risk_scale import RiskScale
from core.analysis.open_set.probes import ProbeKind, Probes
from core.analysis.open_set.thresholds import evaluate_operating_point, select_operating_point

TARGET_FPIR = 0.01


@pytest.mark.parametrize("query_counts", [np.full(100, 6), np.repeat([200, 4], [5, 95])], ids=["equal", "dominated"])
def test_intervals_cover_the_true_rates_at_the_selected_threshold(query_counts):
    rng, normal, codes, covered = np.random.default_rng(0), NormalDist(), np.repeat(np.arange(100), query_counts), []
    for _ in range(400):
        # A latent correlation of 0.82 gives binary outcomes a within-identity correlation of about 0.6.
        latent = 0.82**0.5 * rng.normal(size=(3, 100))[:, codes] + 0.18**0.5 * rng.normal(size=(3, len(codes)))
        is_correct = latent[0] < normal.inv_cdf(0.8)
        mated_kinds = np.where(is_correct, ProbeKind.CORRECT, ProbeKind.INCORRECT)
        kinds = np.append(mated_kinds, np.full(len(codes), ProbeKind.NON_MATED))
        probes = Probes(RiskScale("score", "similarity"), kinds, None, np.tile(codes, 2), None, None, None)
        vars(probes)["risks"] = np.append(latent[1] - np.where(is_correct, 2.5, 0.5), latent[2])
        point = select_operating_point(probes, TARGET_FPIR)
        rates = evaluate_operating_point(probes, point, TARGET_FPIR)
        estimates = (rates.fpir, normal.cdf(point.accept)), (rates.tpir, 0.8 * normal.cdf(point.accept + 2.5))
        covered.append([estimate.lower <= expected <= estimate.upper for estimate, expected in estimates])
    assert np.mean(covered, axis=0).min() >= 0.92
