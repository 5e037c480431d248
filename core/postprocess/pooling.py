"""Mean pooling of a tracklet's frames or of an identity's queries. One image represents each group in the trial."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.parallel import split_range
from core.ranking.identities import renumber_by_appearance
from core.ranking.scores import FeatureScores, MatrixScores, Scores

_SCORES_PER_BLOCK = 1 << 23


@dataclass(frozen=True, eq=False)
class _Groups:
    """A partition of the queries or the gallery. Group g has the positions members[offsets[g] : offsets[g + 1]]."""

    group_indices: Array
    members: Array
    offsets: Array
    representatives: Array


def pool_tracklets(dataset: Dataset, trial: Trial, scores: Scores) -> Scores:
    """Average each tracklet's features or, if there are no features, its scores."""
    if not trial.rule.pool_tracklets:
        return scores
    if not isinstance(scores, FeatureScores):
        return _average_scores(scores, *_group_tracklets(dataset, trial))
    queries = pool_tracklet_features(dataset, trial.queries, scores.queries)
    return FeatureScores(queries, pool_tracklet_features(dataset, trial.gallery, scores.gallery), scores.metric)


def pool_tracklet_features(dataset: Dataset, images: Array, features: Array) -> Array:
    return _average_features(features, _group_images(dataset, images, dataset.tracklet_codes[images]))


def select_tracklet_representatives(dataset: Dataset, trial: Trial) -> Trial:
    if not trial.rule.pool_tracklets:
        return trial
    queries, gallery = _group_tracklets(dataset, trial)
    return replace(trial, queries=queries.representatives, gallery=gallery.representatives)


def pool_queries(dataset: Dataset, trial: Trial, scores: Scores) -> tuple[Trial, Scores]:
    """Average the scores of the queries that share an identity and a camera."""
    if not trial.rule.pool_queries:
        return trial, scores
    queries = _group_images(dataset, trial.queries, dataset.person_camera_codes[trial.queries])
    gallery = _group_images(dataset, trial.gallery, trial.gallery)
    return replace(trial, queries=queries.representatives), _average_scores(scores, queries, gallery)


def _group_tracklets(dataset: Dataset, trial: Trial) -> list[_Groups]:
    return [_group_images(dataset, images, dataset.tracklet_codes[images]) for images in (trial.queries, trial.gallery)]


def _group_images(dataset: Dataset, images: Array, codes: Array) -> _Groups:
    """Groups are in order of first appearance. The representative is the middle image, with `9` sorted before `10`."""
    group_indices = renumber_by_appearance(codes)
    name_lengths = np.array([len(dataset.names[image]) for image in images.tolist()])
    members = np.lexsort((images, name_lengths, group_indices))
    offsets = np.append(0, np.bincount(group_indices).cumsum())
    return _Groups(group_indices, members, offsets, images[members[(offsets[:-1] + offsets[1:]) // 2]])


def _average_features(features: Array, groups: _Groups) -> Array:
    """Iterates over groups to avoid a full copy of `features`."""
    means = np.empty((len(groups.representatives), features.shape[1]), np.result_type(np.float32, features.dtype))
    for group, (start, stop) in enumerate(pairwise(groups.offsets.tolist())):
        means[group] = features[groups.members[start:stop]].mean(axis=0, dtype=float)
    return means


def _average_scores(scores: Scores, queries: _Groups, gallery: _Groups) -> MatrixScores:
    sums = np.zeros((len(queries.representatives), len(gallery.representatives)))
    for rows in split_range(len(queries.members), max(1, _SCORES_PER_BLOCK // len(gallery.members))):
        block = scores.compute_block(rows).take(gallery.members, axis=1)
        np.add.at(sums, queries.group_indices[rows], np.add.reduceat(block, gallery.offsets[:-1], axis=1, dtype=float))
    sums /= np.diff(queries.offsets)[:, None]
    sums /= np.diff(gallery.offsets)
    return MatrixScores(sums, scores.higher_is_better, metric=getattr(scores, "metric", ""))
