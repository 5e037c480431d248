"""Applying a saved decision rule to new scores."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from core.ambiguity.candidate_lists import CandidateLists
from core.ambiguity.confidence_features import TOP1_SCORE_INDEX, compute_confidence_features
from core.ambiguity.risk_scale import RiskScale, is_distance
from core.analysis.open_set.impostors import GalleryCounts
from core.analysis.open_set.rule_checks import check_score_range, find_score_shift
from core.analysis.open_set.saved_rule import SavedRule
from core.analysis.open_set.thresholds import DECISIONS
from core.api.parsing import parse_path
from core.arrays import Array
from core.datasets.dataset import JUNK, Dataset, Rule, Trial
from core.errors import Option, UserError
from core.formatting.open_set import format_gallery
from core.ranking.identities import get_identity_codes
from core.ranking.ranker import rank_unlabeled_trial
from core.ranking.scores import MatrixScores

_MIN_VISIBLE_FRACTION = 0.6
"""A row in which masks leave less than this fraction of the identities has a smaller gallery."""
_MAX_POOLED_VARIANCE_INCREASE = 0.1
"""A mean of n scores has 1/n of the per-image variance, so the FPIR rises with 1/n. This limits that increase."""


def apply_rule(rule: str | os.PathLike[str], scores: Any, gallery_people: Any = None) -> pd.DataFrame:
    """Return one row per query: its `decision`, its top-1 column of `scores` as `answer`, and that column's `score`.

    `by` and `threshold` give the quantity that was thresholded and its accept threshold. On a gallery unlike the rule's
    own, that is the score, with the threshold that holds the rule's FPIR there. A rule with doubt or margin adds a
    column of that name. `answer` is -1 if all of a query's scores are masked.
    scores: (queries, gallery) in the rule's unit. gallery_people: each column's person ID; by default all differ.
    """
    saved_rule = _read_rule(parse_path(rule) or Path())
    matrix = _parse_scores(scores, np.inf if is_distance(saved_rule.unit) else -np.inf)
    row_count, column_count = matrix.shape
    column_names = [f"column {column}" for column in range(column_count)]
    gallery_ids = column_names if gallery_people is None else _parse_person_ids(gallery_people, saved_rule.distractor)
    if len(gallery_ids) != column_count:
        raise UserError(f"scores has {column_count:,} columns, but gallery_people has {len(gallery_ids):,} entries.")
    names = column_names + [f"row {row}" for row in range(row_count)]
    dataset = Dataset("the scores", names, gallery_ids + [JUNK] * row_count, [""] * len(names))
    queries, columns = np.arange(column_count, len(names)), np.arange(column_count)
    trial = Trial(1, np.arange(0), queries, columns, Rule(pool_identities=saved_rule.pool_people))
    higher_is_better, codes = not is_distance(saved_rule.unit), get_identity_codes(dataset, queries)
    ranking = rank_unlabeled_trial(dataset, trial, MatrixScores(matrix, higher_is_better))
    mask_thresholds = ranking.remainder.mask_thresholds[:, None]
    is_visible = (matrix > mask_thresholds if higher_is_better else matrix < -mask_thresholds) & (codes[columns] >= 0)
    check_score_range(saved_rule, matrix, is_visible)

    is_distractor = codes[columns] != dataset.person_codes[columns]
    gallery = GalleryCounts.from_codes(codes[columns], is_distractor)
    visible_counts = _count_visible_identities(is_visible, np.where(is_distractor, -1, codes[columns]))
    is_own, accept, reject = _select_thresholds(saved_rule, gallery, visible_counts, gallery_people is not None)
    lists = CandidateLists.from_ranking(ranking, codes)
    if shift := find_score_shift(saved_rule, lists, max(int(np.median(visible_counts)), 1)):
        warnings.warn(
            f"scores have a mean of {shift.observed[0]:.3g} and a standard deviation of {shift.observed[1]:.3g}, but "
            f"those of {saved_rule.run} had {shift.expected[0]:.3g} and {shift.expected[1]:.3g}. The rule's FPIR holds "
            "only for the run's model, preprocessing and post-processing.",
            stacklevel=2,
        )

    features, score_scale = compute_confidence_features(lists), RiskScale("score", saved_rule.unit)
    score_risks = saved_rule.compute_risks(features, "score")
    risks = np.where(is_own, saved_rule.compute_risks(features, saved_rule.by), score_risks)
    table = {
        "decision": np.array(DECISIONS)[(risks > accept).astype(int) + (risks > np.maximum(accept, reject))],
        "answer": np.where(np.isinf(risks), -1, ranking.candidates[:, 0]),
        "score": score_scale.convert_units(-features[:, TOP1_SCORE_INDEX]),
    }
    if (criterion := "doubt" if saved_rule.clues else saved_rule.by) != "score":
        table[criterion] = np.minimum(saved_rule.compute_risks(features, criterion), 1)
    table["by"] = np.where(is_own, saved_rule.by, "score")
    table["threshold"] = np.where(is_own, saved_rule.accept, score_scale.convert_units(accept))
    return pd.DataFrame(table)


def _count_visible_identities(is_visible: Array, identity_codes: Array) -> Array:
    """Return each row's number of identities with an unmasked score. Columns of code -1 are ignored."""
    columns = np.flatnonzero(identity_codes >= 0)
    if not len(columns):
        return np.zeros(len(is_visible), int)
    columns = columns[np.argsort(identity_codes[columns], kind="stable")]
    starts = np.unique(identity_codes[columns], return_index=True)[1]
    counts, has_mask = np.full(len(is_visible), len(starts)), ~is_visible.all(axis=1, where=identity_codes >= 0)
    counts[has_mask] = np.logical_or.reduceat(is_visible[has_mask].take(columns, axis=1), starts, axis=1).sum(axis=1)
    return counts


def _select_thresholds(
    rule: SavedRule, gallery: GalleryCounts, visible_counts: Array, has_labels: bool
) -> tuple[Array, Array, Array]:
    """Return for each row whether the rule's own thresholds apply, and its accept and reject risks."""
    is_matching, point, table = rule.matches_gallery(gallery), rule.operating_point, rule.sizes
    visible_fractions = visible_counts / max(gallery.identities, 1)
    description = format_gallery(gallery) if has_labels else f"{gallery.images:,} columns and no gallery_people"
    fixes = [] if has_labels else ["Pass gallery_people, the person ID of each column."]
    if table is None:
        is_narrowed = (
            rule.by != "score" and ((visible_counts > 0) & (visible_fractions < _MIN_VISIBLE_FRACTION / 2)).any()
        )
        if is_narrowed or not is_matching:
            raise UserError(
                f"The rule holds its FPIR only for about {rule.gallery_people:,} identities and distractors, but "
                f"scores has {description}{', mostly masked' if is_narrowed else ''}.",
                *fixes,
                t"Save the rule again with `reidlens decide {Option('rule')}`, which adds thresholds for other sizes.",
            )
        count = len(visible_counts)
        return np.ones(count, bool), np.full(count, point.accept), np.full(count, point.reject)
    size = table.compute_equivalent_size(gallery)
    if not is_matching and size > table.max_size:
        raise UserError(
            f"scores has {description}, but the rule holds its FPIR only up to {table.max_size:,} identities "
            f"with {table.images_per_identity:.3g} images each.",
            *fixes,
            "Set a rule on a run with a larger gallery.",
        )
    min_image_count = 1 / (1 / table.images_per_identity + _MAX_POOLED_VARIANCE_INCREASE)
    if rule.pool_people and gallery.images < gallery.identities * min_image_count:
        raise UserError(
            f"The rule is for the mean of about {table.images_per_identity:.3g} scores per identity, but scores has "
            f"{description}, with {gallery.images / gallery.identities:.3g} per identity.",
            *fixes,
            f"Enroll at least {min_image_count:.3g} images per identity on average.",
            t"Set a rule on a run without {Option('pool_people')}.",
        )
    is_own = is_matching & (visible_counts >= _MIN_VISIBLE_FRACTION * (rule.gallery_size or table.identities))
    fractions = np.where(visible_counts > 0, np.minimum(visible_fractions / _MIN_VISIBLE_FRACTION, 1), 1)
    thresholds = table.interpolate_thresholds(size * fractions)
    accept, reject = map(RiskScale("score", rule.unit).convert_units, thresholds)
    return is_own, np.where(is_own, point.accept, accept), np.where(is_own, point.reject, reject)


def _read_rule(path: Path) -> SavedRule:
    fix = t"Save a rule with `reidlens decide {Option('rule')}`."
    try:
        return SavedRule.model_validate_json(path.read_bytes().decode("utf-8-sig", "replace"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", fix) from error
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = ": ".join([*map(str, first_error["loc"]), first_error["msg"]])
        raise UserError(f"{path} is not a valid rule ({cause}).", fix) from error


def _parse_scores(scores: Any, worst_score: float) -> Array:
    """The masked entries of a NumPy masked array become `worst_score`."""
    try:
        matrix = np.atleast_2d(scores)
    except ValueError:  # ragged rows
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise UserError("scores must be a numeric matrix, with a row per query and a column per gallery image.")
    if np.ma.is_masked(matrix):
        return np.where(np.ma.getmaskarray(matrix), worst_score, np.asarray(matrix))
    return np.asarray(matrix)


def _parse_person_ids(values: Any, distractor_id: str | None) -> list[str]:
    """Normalize the IDs, and prefix them so that 0 denotes a distractor only if it does in the rule."""
    labels = [str(value).strip().removesuffix(".0") for value in np.ravel(values).tolist()]
    if missing := {"", "None", "nan", "<NA>"}.intersection(labels):
        raise UserError(f"gallery_people has a missing ID ('{missing.pop()}').", "Give each column an ID of its own.")
    labels = [label.lstrip("0") or "0" if label.isdecimal() else label for label in labels]
    return [label if label in (JUNK, distractor_id) else f"person {label}" for label in labels]
