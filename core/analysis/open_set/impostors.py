"""Each probe's impostor scores, and the probability that a random subset of the gallery contains none above a value."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from core.ambiguity.candidate_lists import CandidateLists
from core.analysis.open_set.extrapolation import compute_normal_cdf, compute_normal_quantile
from core.arrays import Array
from core.datasets.sequences.reassociation import count_gallery_images
from core.ranking.identities import get_identity_codes
from core.ranking.results import NON_MATED_TOP_K, TOP_K
from core.workspace.metadata import TrialResult
from core.workspace.run import Run


@dataclass(frozen=True)
class GalleryCounts:
    """`images` counts the images of the `identities`. Each of the `distractors` is one further image."""

    identities: int
    distractors: int
    images: int

    @classmethod
    def from_codes(cls, identity_codes: Array, is_distractor: Array) -> Self:
        enrolled_codes = identity_codes[(identity_codes >= 0) & ~is_distractor]
        return cls(len(np.unique(enrolled_codes)), int(is_distractor.sum()), len(enrolled_codes))


@dataclass(frozen=True, eq=False)
class Impostors:
    """One row per probe. An impostor is a gallery identity, or an image, that is neither the mate nor a distractor.

    scores: (probes, TOP_K + 1) in descending order. The impostors that the run did not store repeat the last stored
        score, which is an upper bound. A masked or absent impostor has -inf.
    stored_counts: the number of stored scores. pool_sizes: the number of impostors in the gallery.
    """

    scores: Array
    stored_counts: Array
    pool_sizes: Array
    person_codes: Array

    def count_above(self, thresholds: Array | float) -> Array:
        """Return each probe's number of impostors at or above its threshold."""
        counts = np.count_nonzero(self.scores >= np.reshape(thresholds, (-1, 1)), axis=1)
        return np.where(counts > self.stored_counts, self.pool_sizes, counts)

    @cached_property
    def descending_entries(self) -> tuple[Array, Array, Array]:
        """(scores, rows, columns) of all probes, best first. Column `stored_counts` represents the unstored rest."""
        rows, columns = np.nonzero((np.arange(TOP_K + 1) <= self.stored_counts[:, None]) & np.isfinite(self.scores))
        order = np.argsort(-self.scores[rows, columns])
        return self.scores[rows, columns][order], rows[order], columns[order]


@dataclass(frozen=True, eq=False)
class Mates:
    """The best true match of the probes at `rows` of `Impostors`.

    impostor_counts: the identities that outrank it. Where `is_estimated`, this is derived from its image rank.
    """

    rows: Array
    scores: Array
    impostor_counts: Array
    is_estimated: Array


def compute_exclusion_probability(counts: Array, pool_sizes: Array, sample_size: int) -> Array:
    """Return the hypergeometric probability that a sample of each pool contains none of `counts` given members."""
    probabilities = np.empty(len(counts))
    for pool_size in np.flatnonzero(np.bincount(pool_sizes)):
        mask = pool_sizes == pool_size
        remaining = pool_size - np.arange(min(pool_size, counts.max()))
        table = np.append(1.0, np.cumprod(np.maximum(1 - sample_size / remaining, 0)))
        probabilities[mask] = table[np.minimum(counts[mask], pool_size)]
    return probabilities


@lru_cache(maxsize=64)
def count_gallery(run: Run) -> GalleryCounts:
    """Return the mean over the trials, rounded."""
    labels, rows = run.dataset.labels, list[tuple[float, ...]]()
    for result in run.results:
        codes = get_identity_codes(labels, result.trial.queries)[result.trial.gallery]
        if local_counts := _count_local_galleries(run, result):
            rows.append(tuple(float(counts.mean()) for counts in local_counts))
            continue
        counts = GalleryCounts.from_codes(codes, codes != labels.person_codes[result.trial.gallery])
        rows.append((counts.identities, counts.distractors, counts.images))
    return GalleryCounts(*(round(mean) for mean in np.mean(rows, axis=0).tolist()))


def _count_local_galleries(run: Run, result: TrialResult) -> tuple[Array, ...]:
    """Return the fields of `GalleryCounts` per query, or () unless the rule gives each query its own gallery."""
    trial = result.trial
    if not (trial.rule.frame_gap or trial.rule.within_camera):
        return ()
    labels, gallery = run.labels, trial.gallery[run.labels.person_codes[trial.gallery] >= 0]
    is_distractor = (get_identity_codes(labels, trial.queries) != labels.person_codes)[gallery]
    identities = images = gallery[~is_distractor]
    if trial.rule.within_camera:
        identities = images[np.unique(labels.person_codes[images], return_index=True)[1]]
    return tuple(count_gallery_images(labels, trial, part) for part in (identities, gallery[is_distractor], images))


@lru_cache(maxsize=8)
def collect_impostors(run: Run, per_image: bool = False) -> Impostors:
    """Return a row for each query that is not junk, with a score per identity, or per image if `per_image`."""
    parts = zip(*(_collect_trial_impostors(run, result, per_image) for result in run.results), strict=True)
    person_codes = run.dataset.labels.person_codes[run.all_queries]
    scores, stored_counts, pool_sizes = (np.concatenate(part)[person_codes >= 0] for part in parts)
    return Impostors(scores, stored_counts, pool_sizes, person_codes[person_codes >= 0])


@lru_cache(maxsize=8)
def collect_mates(run: Run) -> Mates:
    parts = zip(*(_collect_trial_mates(run, result) for result in run.results), strict=True)
    scores, counts, is_estimated = map(np.concatenate, parts)
    rows = np.flatnonzero(run.scored_mask[run.dataset.labels.person_codes[run.all_queries] >= 0])
    return Mates(rows, scores, np.minimum(counts, collect_impostors(run).pool_sizes[rows]), is_estimated)


def _load_candidates(run: Run, result: TrialResult) -> tuple[CandidateLists, Array, Array]:
    """Return the lists with -1 as the identity of distractors, the queries' identities, and the gallery's."""
    labels, trial = run.dataset.labels, result.trial
    codes = np.where(get_identity_codes(labels, trial.queries) == labels.person_codes, labels.person_codes, -1)
    gallery_codes = codes[trial.gallery]
    return CandidateLists.from_ranking(result.ranking, codes), codes[trial.queries], gallery_codes[gallery_codes >= 0]


def _collect_trial_impostors(run: Run, result: TrialResult, per_image: bool) -> tuple[Array, Array, Array]:
    lists, query_codes, gallery_codes = _load_candidates(run, result)
    last_scores = np.fmin.reduce(lists.scores, axis=1)
    if per_image and not result.trial.rule.pool_identities:
        is_non_match = (lists.identity_codes != query_codes[:, None]) & (lists.candidates >= 0)
        is_consecutive = (np.arange(is_non_match.shape[1]) < TOP_K) | (is_non_match.cumsum(axis=1) <= NON_MATED_TOP_K)
        last_scores = np.fmin.reduce(np.where(is_consecutive, lists.scores, np.nan), axis=1)
        lists = lists.select_candidates(is_consecutive, is_consecutive.shape[1])
    else:
        lists, gallery_codes = lists.deduplicate_identities(), np.unique(gallery_codes)
    lists = lists.select_candidates((lists.identity_codes != query_codes[:, None]) & (lists.identity_codes >= 0), TOP_K)
    mate_counts = np.bincount(gallery_codes, minlength=query_codes.max() + 1)[query_codes]
    pool_sizes, stored_counts = len(gallery_codes) - mate_counts, (lists.candidates >= 0).sum(axis=1)
    if local_counts := _count_local_galleries(run, result):
        mate_counts = result.ranking.matches.counts
        pool_sizes = local_counts[2] - mate_counts if per_image else local_counts[0] - (mate_counts > 0)
    is_truncated = (pool_sizes > stored_counts) & ~np.isnan(result.ranking.scores[:, -1])
    is_truncated &= ~(np.isnan(lists.scores) & (lists.candidates >= 0)).any(axis=1)  # the rest is masked too
    scores = np.pad(lists.scores, ((0, 0), (0, 1)), constant_values=np.nan)
    scores = np.where(np.isnan(scores), np.where(is_truncated, last_scores, np.nan)[:, None], scores)
    return np.fmax(scores, -np.inf), stored_counts, pool_sizes


def _collect_trial_mates(run: Run, result: TrialResult) -> tuple[Array, Array, Array]:
    image_lists, query_codes, gallery_codes = _load_candidates(run, result)
    matches, remainder, lists = result.ranking.matches, result.ranking.remainder, image_lists.deduplicate_identities()
    is_scored, identity_count = matches.counts > 0, len(np.unique(gallery_codes))
    first_matches, codes = matches.offsets[:-1][is_scored], lists.identity_codes[is_scored]
    scores, image_counts = remainder.match_scores[first_matches], matches.ranks[first_matches] - 1
    is_mate = codes == query_codes[is_scored, None]
    counts = np.where(is_mate.any(axis=1), is_mate.argmax(axis=1), (codes >= 0).sum(axis=1))
    is_estimated = ~is_mate.any(axis=1)
    column_count = int((run.dataset.labels.person_codes[result.trial.gallery] >= 0).sum())
    if result.trial.rule.pool_identities or column_count == identity_count:
        counts, is_estimated = np.where(is_estimated, image_counts, counts), np.zeros(len(counts), bool)
    elif is_estimated.any():
        fractions = _estimate_identity_fractions(image_lists, image_counts / column_count, column_count, identity_count)
        estimates = np.minimum(np.rint(fractions * identity_count).astype(int), image_counts)
        counts = np.where(is_estimated, np.maximum(counts, estimates), counts)
    return np.where(scores > remainder.mask_thresholds[is_scored], scores, -np.inf), counts, is_estimated


def _estimate_identity_fractions(
    lists: CandidateLists, image_fractions: Array, image_count: int, identity_count: int
) -> Array:
    """Map fractions of the ranked images to fractions of the identities, by a probit line through two stored ranks."""
    ranks = np.array([TOP_K // 4, TOP_K])
    sorted_codes = (np.sort(lists.identity_codes[:, :rank], axis=1) for rank in ranks)
    identity_counts = np.array([(np.diff(codes, prepend=-1) > 0).sum(axis=1).mean() for codes in sorted_codes])
    x, y = compute_normal_quantile(ranks / image_count), compute_normal_quantile(identity_counts / identity_count)
    slope = (y[1] - y[0]) / max(x[1] - x[0], 1e-9)
    return compute_normal_cdf(y[1] + slope * (compute_normal_quantile(image_fractions) - x[1]))
