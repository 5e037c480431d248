"""The label audit of all identities that have embeddings, including those that no trial tests."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from core.arrays import Array
from core.audit.label_issues import AUDITED_IMAGES, RUN_PREFIX, find_issues_from_features, get_max_feature_count
from core.datasets.dataset import Dataset, Trial
from core.errors import UserError
from core.matchers.base import Matcher
from core.parallel import limit_blas_threads
from core.postprocess.pooling import pool_tracklets, select_tracklet_representatives
from core.ranking.scores import FeatureScores
from core.workspace.metadata import TrialResult


def add_run_audit(dataset: Dataset, matcher: Matcher, results: Sequence[TrialResult]) -> list[TrialResult]:
    """Store the audit in the arrays of the first result. A reused trial loses the audit of its former run."""
    first, *rest = (
        replace(
            result, arrays={name: array for name, array in result.arrays.items() if not name.startswith(RUN_PREFIX)}
        )
        for result in results
    )
    with suppress(UserError):  # an imported feature that no trial uses may be NaN; each trial still has its own audit
        first = replace(first, arrays=first.arrays | _audit_embeddings(dataset, matcher, results))
    return [first, *rest]


def _audit_embeddings(dataset: Dataset, matcher: Matcher, results: Sequence[TrialResult]) -> dict[str, Array]:
    """Return no arrays if a tested image has no embedding, or if the only trial has checked the same images."""
    trials, metadata, codes = [r.unpooled_trial for r in results], results[0].scorer_metadata, dataset.person_codes
    rule, is_embedded, is_tested = trials[0].rule, np.zeros(len(dataset), bool), np.zeros(len(dataset), bool)
    if rule.frame_gap or rule.within_camera:  # IDs are local, and all of them are tested
        return {}
    is_embedded[matcher.list_embedded_images(metadata)] = True
    is_tested[np.concatenate([subset for trial in trials for subset in (trial.queries, trial.gallery)])] = True
    is_complete = ~np.isin(codes, codes[~is_embedded])  # a network may have embedded a sample of an identity's images
    is_audited = (is_tested | is_complete) & (codes >= 0)
    has_new_pairs = len({trial.key for trial in trials}) > 1 or (is_audited & ~is_tested).any()
    if not has_new_pairs or (is_audited & ~is_embedded).any() or is_audited.sum() > get_max_feature_count(rule):
        return {}
    audited_images, stored = np.flatnonzero(is_audited).astype(np.int32), results[0].arrays
    if np.array_equal(stored.get(AUDITED_IMAGES, ()), audited_images):  # reused from a run with the same embeddings
        return {name: array for name, array in stored.items() if name.startswith(RUN_PREFIX)}

    is_query = np.zeros(len(dataset), bool)  # person 0 is an ordinary identity if it is ever queried or trained on
    is_query[np.concatenate([subset for trial in trials for subset in (trial.queries, trial.train)])] = True
    queries, gallery = np.flatnonzero(is_audited & is_query), np.flatnonzero(is_audited & ~is_query)
    features = matcher.get_embeddings(np.concatenate([queries, gallery]), metadata)
    trial = Trial(0, np.arange(0), queries, gallery, rule)
    scores = pool_tracklets(dataset, trial, FeatureScores(features[: len(queries)], features[len(queries) :]))
    assert isinstance(scores, FeatureScores)
    with limit_blas_threads():
        issues = find_issues_from_features(dataset, select_tracklet_representatives(dataset, trial), scores)
    return issues.to_arrays(RUN_PREFIX) | {AUDITED_IMAGES: audited_images}
