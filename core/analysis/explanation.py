"""Decomposition of a candidate's score, using the model that the run stored for the trial."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from core.analysis.queries import QueryResult
from core.arrays import Array
from core.errors import UserError
from core.matchers.explanation import Explainable, Explanation, WordPairExample
from core.matchers.registry import MATCHERS, get_matcher_type
from core.ranking.match_filter import build_match_filter
from core.workspace.images import load_images
from core.workspace.run import Run

# In standard deviations of the query's scores. Another CPU may quantize a few patches to different visual words.
_SCORE_TOLERANCE = 0.05
_MAX_PAIR_COUNT = 100


@dataclass(frozen=True, eq=False)
class ScoreExplanation:
    """contributions: the named score terms of each (query, gallery) image pair. A pooled score has several pairs.

    score: the score used for ranking, which is the mean of the pairs' sums.
    """

    model: Explanation
    score: float
    contributions: dict[tuple[int, int], dict[str, float]]


def list_explainable_algorithms() -> list[str]:
    return list(filter(_is_explainable_algorithm, MATCHERS))


def is_explainable(run: Run) -> bool:
    return _is_explainable_algorithm(run.metadata.algorithm)


def _is_explainable_algorithm(algorithm: str) -> bool:
    return algorithm in MATCHERS and issubclass(get_matcher_type(algorithm), Explainable)


def explain_score(query_result: QueryResult, candidate: int) -> ScoreExplanation:
    """Raise UserError unless the stored model reproduces the stored score."""
    run, row = query_result.run, query_result.row
    if steps := run.metadata.steps:
        raise UserError(
            f"{run.name} was post-processed ({', '.join(steps)}), so an image pair does not explain its scores.",
            "Select a run without post-processing.",
        )
    model = _load_model(run, query_result.trial)
    pairs = _list_scored_pairs(query_result, candidate)
    if model is None or not model.can_explain(np.ravel(pairs)).all():
        raise UserError(
            f"{run.name} was stored by an earlier version of ReID Lens, which saved a model only for the first trial, "
            "and on a large dataset only for some images.",
            "Run it again to explain every query.",
        )
    contributions = {pair: model.decompose_score(*pair) for pair in pairs}
    score = float(np.mean([sum(terms.values()) for terms in contributions.values()]))
    stored_scores = run.query_results.scores[row][run.query_results.candidates[row] == candidate]
    if not len(stored_scores):  # only the top-k scores are stored, so verify the model on the top-1 candidate
        explain_score(query_result, int(query_result.get_candidates(1)[0]))
        return ScoreExplanation(model, score, contributions)
    if abs(score - stored_scores[0]) > _SCORE_TOLERANCE * run.query_results.row_std[row] + 1e-3:
        raise UserError(
            f"The model of {run.name} scores this pair {score:.2f}, but the run stored {stored_scores[0]:.2f}.",
            "Run it again, as it may come from another version of ReID Lens.",
        )
    return ScoreExplanation(model, float(stored_scores[0]), contributions)


@lru_cache(maxsize=32)
def find_learned_examples(run: Run, trial: int, vocabulary: int, count: int) -> list[WordPairExample]:
    """Return the word pairs with the most positive and most negative weights among the trial's true matches."""
    if (model := _load_model(run, trial)) is None:
        return []
    mask = (run.trial_numbers == trial) & model.can_explain(run.queries) & model.can_explain(run.first_matches)
    return model.find_example_pairs(run.queries[mask], run.first_matches[mask], vocabulary, count)


@lru_cache(maxsize=8)
def _load_model(run: Run, trial: int) -> Explanation | None:
    def read_image(index: int) -> Array:
        return load_images(run.dataset, [index])[index]

    matcher, arrays = get_matcher_type(run.metadata.algorithm), run.model_arrays.get(trial)
    return matcher.explanation_type(arrays, read_image) if arrays and issubclass(matcher, Explainable) else None


def _list_scored_pairs(query_result: QueryResult, candidate: int) -> list[tuple[int, int]]:
    """Return the (query, gallery) image pairs that the score averages, starting with (query, candidate)."""
    result = next(result for result in query_result.run.results if result.trial.number == query_result.trial)
    labels, trial, query = query_result.run.labels, result.trial, query_result.query
    queries, gallery = np.array([query]), np.array([candidate])
    if trial.rule.pool_identities:
        match_filter, row = build_match_filter(labels, trial), int(np.flatnonzero(trial.queries == query)[0])
        entries = slice(*match_filter.offsets[row : row + 2])
        mask = labels.person_codes[trial.gallery] == labels.person_codes[candidate]
        mask[match_filter.columns[entries][match_filter.is_excluded[entries]]] = False
        mask[match_filter.camera_columns[slice(*match_filter.camera_spans[row])]] = False
        gallery = trial.gallery[mask]
    if (unpooled := result.unpooled_queries) is not None:
        codes = labels.person_camera_codes if trial.rule.pool_queries else labels.tracklet_codes
        queries = unpooled[codes[unpooled] == codes[query]]
    if (unpooled := result.unpooled_gallery) is not None:
        gallery = unpooled[np.isin(labels.tracklet_codes[unpooled], labels.tracklet_codes[gallery])]
    if (pair_count := len(queries) * len(gallery)) > _MAX_PAIR_COUNT:
        raise UserError(f"This score averages {pair_count:,} image pairs; at most {_MAX_PAIR_COUNT} can be explained.")
    return sorted(product(queries.tolist(), gallery.tolist()), key=lambda pair: pair != (query, candidate))
