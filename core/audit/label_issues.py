"""Detect probable label errors in a set of images. The results are a model's predictions, and include its errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Rule, Trial
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.postprocess.camera_centering import compute_camera_means, normalize_rows, subtract_camera_means
from core.ranking.identities import get_identity_codes
from core.ranking.results import Ranking
from core.ranking.scores import FeatureScores, Scores

MAX_ISSUES = 1000  # per kind and trial
RUN_PREFIX = "run_"
"""Starts the names of the stored arrays that audit all of a run's embeddings together."""
AUDITED_IMAGES = f"{RUN_PREFIX}audited_images"

_PROJECTION_LENGTH = 512
_MAX_FEATURE_GALLERY_SIZE = 200_000  # beyond this, centered copies of the features take gigabytes
_MAX_SEQUENCE_GALLERY_SIZE = 20_000  # so that an hour of video stays below a gigabyte
_MIN_CHECKED_IMAGES = 3000
_CANDIDATE_COUNT, _ZERO_AFFINITY_RANK = 40, 200
_PRIOR_PAIR_COUNT = 0.5
_MIN_DUPLICATE_RATIO, _MIN_DUPLICATE_PAIRS = 0.8, 8


@dataclass(frozen=True, eq=False)
class LabelIssues:
    """Rows of image indices followed by a strength, in descending order of strength.

    mislabeled_images: (image, example of the suggested identity, example of the labeled identity, strength).
    duplicate_identities: (example of the first identity, example of the second, strength).
    is_from_features: False if derived from the ranking, whose strengths have a different scale.
    """

    mislabeled_images: Array
    duplicate_identities: Array
    is_from_features: bool

    def to_arrays(self, prefix: str = "") -> dict[str, Array]:
        source = "features" if self.is_from_features else "answers"
        return {
            f"{prefix}suspect_pictures_from_{source}": self.mislabeled_images,
            f"{prefix}suspect_twins_from_{source}": self.duplicate_identities,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], prefix: str = "") -> Self | None:
        for source in ("features", "answers"):
            if (mislabeled_images := arrays.get(f"{prefix}suspect_pictures_from_{source}")) is not None:
                return cls(mislabeled_images, arrays[f"{prefix}suspect_twins_from_{source}"], source == "features")
        return None


def get_max_feature_count(rule: Rule) -> int:
    return _MAX_SEQUENCE_GALLERY_SIZE if rule.frame_gap else _MAX_FEATURE_GALLERY_SIZE


def find_label_issues(dataset: Dataset, trial: Trial, scores: Scores, ranking: Ranking) -> LabelIssues:
    """Prefer features, except under the "dot" metric, where queries and gallery may be in different spaces."""
    max_size = get_max_feature_count(trial.rule)
    if isinstance(scores, FeatureScores) and scores.metric != "dot" and len(trial.gallery) <= max_size:
        with limit_blas_threads():  # most products are small, and the large ones are parallelized explicitly
            return find_issues_from_features(dataset, trial, scores)
    return find_issues_from_ranking(dataset, trial, ranking)


def find_issues_from_features(dataset: Dataset, trial: Trial, scores: FeatureScores) -> LabelIssues:
    """An image's strength is its cosine to the nearest centroid of a different identity, minus its label fit.

    The label fit averages the cosines to the leave-one-out centroid and to the nearest image of the labeled identity,
    so an outlier is not reported if its identity has a similar image.
    """
    images, feature_rows = np.unique(np.concatenate([trial.queries, trial.gallery]), return_index=True)
    codes = get_identified_codes(dataset, trial.queries)[images]
    order = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
    images, cameras = images[order], dataset.camera_codes[images[order]]
    _, starts, identities, sizes = np.unique(codes[order], return_index=True, return_inverse=True, return_counts=True)
    if not 2 <= len(sizes) < len(images):
        return LabelIssues(np.empty((0, 4)), np.empty((0, 3)), True)
    points = _project_features(scores, feature_rows[order])
    points = subtract_camera_means(points, cameras, compute_camera_means(points, cameras))

    clusters = np.split(points, starts[1:])
    sums = np.stack([cluster.sum(axis=0) for cluster in clusters])
    sum_products = np.concatenate([cluster @ total for cluster, total in zip(clusters, sums, strict=True)])
    squared_norms = np.maximum(np.einsum("ij,ij->i", sums, sums), 1e-12)
    centroids = sums / np.sqrt(squared_norms)[:, None]
    fits = (sum_products - 1) / np.sqrt(np.maximum(squared_norms[identities] - 2 * sum_products + 1, 1e-6))
    examples = images[np.lexsort((-sum_products, identities))]  # per identity, nearest to the centroid first

    # Only the lowest fits are compared with every centroid, which keeps the cost below that of the ranking.
    limit = max(_MIN_CHECKED_IMAGES, len(trial.queries))
    checked = np.flatnonzero((sizes[identities] > 1) & (sum_products != 0))
    checked = np.sort(checked[np.argsort(fits[checked])[:limit]])
    is_boundary = (np.diff(identities[checked]) > 0) | (np.arange(1, len(checked)) % 1024 == 0)  # a track may be long
    for rows in np.split(checked, np.flatnonzero(is_boundary) + 1) if len(checked) else ():
        cosines = points[rows] @ clusters[identities[rows[0]]].T
        cosines[np.arange(len(rows)), rows - starts[identities[rows]]] = -1
        fits[rows] = (fits[rows] + cosines.max(axis=1)) / 2
    nearest, cosines = _find_nearest_centroids(points[checked], identities[checked], centroids)
    example_rows = starts[identities[checked]]
    example_rows += examples[example_rows] == images[checked]
    mislabeled = [images[checked], examples[starts[nearest]], examples[example_rows], cosines - fits[checked]]

    # Duplicate identities have a mean cosine between them close to that within each, and to the median within all.
    within = (squared_norms - sizes) / np.maximum(sizes * (sizes - 1), 1)
    first = np.argsort(-sizes, kind="stable")[: min(limit, (sizes > 1).sum())]
    second, cosines = _find_nearest_centroids(centroids[first], first, centroids)
    pair_counts = sizes[first] * sizes[second]
    between = cosines * np.sqrt(squared_norms[first] * squared_norms[second]) / pair_counts
    expected = np.maximum(np.maximum(within[first], within[second]), max(np.median(within[first]), 0))
    duplicates = np.column_stack([examples[starts[first]], examples[starts[second]], cosines])
    duplicates = _select_duplicates(duplicates, between, expected, pair_counts)
    return LabelIssues(_select_strongest(np.column_stack(mislabeled)), duplicates, True)


def find_issues_from_ranking(dataset: Dataset, trial: Trial, ranking: Ranking) -> LabelIssues:
    """An image's strength is its mean affinity to a different identity, minus its label fit, plus its deficit.

    The affinity of a query and a candidate is log(cutoff / rank), or 0 for a non-match beyond `_CANDIDATE_COUNT`.
    The label fit averages the mean and the maximum affinity to the image's true matches. The deficit is the mean
    affinity of those matches to their identity minus the label fit, so a uniformly hard identity is not reported.
    """
    codes, matches = get_identified_codes(dataset, trial.queries), ranking.matches
    top_k = ranking.candidates[:, :_CANDIDATE_COUNT]
    rows, columns = np.nonzero((top_k >= 0) & (codes[top_k] != codes[trial.queries, None]))
    queries = trial.queries[np.concatenate([rows, matches.query_rows])]
    candidates = np.concatenate([top_k[rows, columns], matches.images])
    affinities = np.log(min(_ZERO_AFFINITY_RANK, len(trial.gallery)) / np.concatenate([columns + 1, matches.ranks]))
    is_identified = (codes[queries] >= 0) & (codes[candidates] >= 0)
    queries, candidates, affinities = queries[is_identified], candidates[is_identified], affinities[is_identified]
    identity_count = codes.max() + 1
    query_counts, gallery_counts = (
        np.bincount(codes[subset] + 1, minlength=identity_count + 1)[1:] for subset in (trial.queries, trial.gallery)
    )

    # One row per (image, identity), from the edges of the symmetric affinity graph.
    sources, targets = np.append(queries, candidates), np.append(candidates, queries)
    images, identities, totals, counts, maxima, examples = _aggregate_pairs(
        sources, codes[targets], np.tile(affinities, 2), targets
    )
    is_labeled = codes[images] == identities
    pair_counts = np.isin(images, trial.queries) * gallery_counts[identities]
    pair_counts += np.isin(images, trial.gallery) * query_counts[identities]
    means = totals / (np.where(is_labeled, counts, pair_counts) + _PRIOR_PAIR_COUNT)
    fits, labeled_means, labeled_examples = np.full(len(codes), np.inf), np.zeros(len(codes)), np.zeros(len(codes), int)
    matched_images = images[is_labeled]
    fits[matched_images] = (means + maxima)[is_labeled] / 2
    labeled_means[matched_images], labeled_examples[matched_images] = means[is_labeled], examples[is_labeled]
    is_match = codes[sources] == codes[targets]
    deficits = np.bincount(sources[is_match], labeled_means[targets[is_match]], len(codes))
    deficits[matched_images] /= counts[is_labeled]
    deficits -= fits
    mislabeled = np.column_stack([images, examples, labeled_examples[images], means + (deficits - fits)[images]])
    mislabeled = mislabeled[~is_labeled & (means > fits[images])]
    mislabeled = mislabeled[np.argsort(-mislabeled[:, -1], kind="stable")]
    mislabeled = mislabeled[np.unique(mislabeled[:, 0], return_index=True)[1]]

    # One row per (identity, identity).
    first, second, totals, counts, _, examples = _aggregate_pairs(codes[images], identities, totals, examples, counts)
    is_same = first == second
    within, identity_examples = np.zeros(identity_count), np.zeros(identity_count, int)
    within[first[is_same]], identity_examples[second] = totals[is_same] / counts[is_same], examples
    identity_examples[second[is_same]] = examples[is_same]
    pair_counts = query_counts[first] * gallery_counts[second] + gallery_counts[first] * query_counts[second]
    median_within = np.median(within[first[is_same]]) if is_same.any() else 0
    expected = np.maximum(np.maximum(within[first], within[second]), median_within)
    duplicates = np.column_stack([identity_examples[first], identity_examples[second], totals / pair_counts])
    duplicates = _select_duplicates(duplicates, duplicates[:, 2] * ~is_same, expected, pair_counts)
    return LabelIssues(_select_strongest(mislabeled), duplicates, False)


def get_identified_codes(dataset: Dataset, queries: Array) -> Array:
    """Return each image's person code, or -1 for junk, for `unknown` and for distractors that share one ID."""
    is_identified = (get_identity_codes(dataset, queries) == dataset.person_codes) & ~dataset.mask_unknown_person()
    return np.where(is_identified, dataset.person_codes, -1).astype(int)


def _project_features(scores: FeatureScores, indices: Array) -> Array:
    """Return the float32 features at `indices` into the concatenated queries and gallery.

    A count sketch (segments summed with random signs) shortens them to `_PROJECTION_LENGTH`. It changes a cosine by
    about 0.04, and makes the remaining cost independent of the feature length.
    """
    length, query_count = scores.queries.shape[1], len(scores.queries)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), length)
    projected = np.empty((len(indices), min(length, _PROJECTION_LENGTH)), np.float32)

    def project_block(job: tuple[Array, Array, int]) -> None:
        features, rows, offset = job
        block = features[indices[rows] - offset]
        block = np.asarray(normalize_rows(block) if block.dtype == float else block, np.float32)  # avoids overflow
        block *= signs
        for segment in split_range(length, _PROJECTION_LENGTH)[1:]:
            block[:, : segment.stop - segment.start] += block[:, segment]
        projected[rows] = block[:, :_PROJECTION_LENGTH]

    subsets = (
        (scores.queries, np.flatnonzero(indices < query_count), 0),
        (scores.gallery, np.flatnonzero(indices >= query_count), query_count),
    )
    jobs = [(subset, rows[chunk], offset) for subset, rows, offset in subsets for chunk in split_range(len(rows), 256)]
    map_in_threads(project_block, jobs)
    return projected


def _find_nearest_centroids(points: Array, excluded_indices: Array, centroids: Array) -> tuple[Array, Array]:
    """For each point, return the index of the nearest centroid except its excluded one, and the cosine to it."""
    nearest, max_cosines = np.empty(len(points), int), np.empty(len(points))

    def search_block(rows: slice) -> None:
        cosines = points[rows] @ centroids.T
        cosines[np.arange(len(cosines)), excluded_indices[rows]] = -np.inf
        nearest[rows], max_cosines[rows] = cosines.argmax(axis=1), cosines.max(axis=1)

    map_in_threads(search_block, split_range(len(points), 256))
    return nearest, max_cosines


def _aggregate_pairs(
    first: Array, second: Array, values: Array, examples: Array, counts: Array | None = None
) -> tuple[Array, ...]:
    """Group by (first, second). Return both keys, the sum, the count, the maximum and the example at the maximum."""
    width = second.max(initial=0) + 1
    keys, inverse = np.unique(first.astype(np.int64) * width + second, return_inverse=True)
    maxima, max_examples = np.full(len(keys), -np.inf), np.zeros(len(keys), int)
    np.maximum.at(maxima, inverse, values)
    is_maximum = values == maxima[inverse]
    max_examples[inverse[is_maximum]] = examples[is_maximum]
    return *np.divmod(keys, width), np.bincount(inverse, values), np.bincount(inverse, counts), maxima, max_examples


def _select_duplicates(rows: Array, between: Array, expected: Array, pair_counts: Array) -> Array:
    """Keep each unordered pair once, if its `between` similarity is near `expected` over enough image pairs."""
    is_similar = (between > _MIN_DUPLICATE_RATIO * expected) & (expected > 0)
    rows = _select_strongest(rows[is_similar & (pair_counts >= _MIN_DUPLICATE_PAIRS)])
    rows[:, :2].sort(axis=1)
    return _select_strongest(rows[np.unique(rows[:, :2], axis=0, return_index=True)[1]])


def _select_strongest(rows: Array) -> Array:
    rows = rows[rows[:, -1] > 0]
    return rows[np.argsort(-rows[:, -1], kind="stable")[:MAX_ISSUES]]
