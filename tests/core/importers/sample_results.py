"""A small result in which same-camera images are the most similar, so that ignoring cameras inflates its metrics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

from core import api
from core.workspace.workspace import Workspace


@dataclass(frozen=True)
class Shot:
    """The `number`th image of one person in one camera."""

    person: int
    camera: int
    number: int

    @property
    def outfit(self):
        return self.number % 2

    @property
    def role(self):
        return "gallery" if self.number else "query"

    @cached_property
    def features(self):
        seeds = [self.person], [self.person, self.camera], [self.person, self.camera, self.number]
        identity, camera, noise = (np.random.default_rng([len(seed), *seed]).normal(size=8) for seed in seeds)
        return identity + camera + noise / 3


SHOTS = [Shot(person, 1 + (person + step) % 5, n) for person in range(1, 9) for step in range(3) for n in range(3)]
QUERIES = [shot for shot in SHOTS if shot.role == "query"]
GALLERY = [shot for shot in SHOTS if shot.role == "gallery"]
SUBSETS = {"query": QUERIES, "gallery": GALLERY}


def stack_features(shots):
    return np.array([shot.features for shot in shots])


def build_field(field, get_value, subsets=SUBSETS):
    """Return the query and gallery arrays of one field, such as `query_cam` and `gallery_cam`."""
    return {f"{role}_{field}": [get_value(shot) for shot in shots] for role, shots in subsets.items()}


FEATURES = {"query_f": stack_features(QUERIES), "gallery_f": stack_features(GALLERY)}
PERSON_IDS = build_field("label", lambda shot: shot.person)
CAMERAS = build_field("cam", lambda shot: shot.camera)


def format_market_name(shot):
    return f"{shot.person:04}_c{shot.camera}s1_{shot.number:06}_00.jpg"


def format_opaque_name(shot):
    return f"shot{SHOTS.index(shot)}.png"


def is_same_camera_match(query, candidate):
    return (query.person, query.camera) == (candidate.person, candidate.camera)


def compute_reference_metrics(queries=QUERIES, gallery=GALLERY, is_excluded=is_same_camera_match):
    """Return the approximate query count, rank-1 and mAP under cosine similarity."""
    top1_hits, precisions = [], []
    for query in queries:
        candidates = [shot for shot in gallery if not is_excluded(query, shot)]
        candidates.sort(key=lambda shot: -query.features @ shot.features / np.linalg.norm(shot.features))
        if ranks := [rank for rank, shot in enumerate(candidates, 1) if shot.person == query.person]:
            top1_hits.append(ranks[0] == 1)
            precisions.append(np.mean([hit_count / rank for hit_count, rank in enumerate(ranks, 1)]))
    return pytest.approx((len(top1_hits), np.mean(top1_hits), np.mean(precisions)))


EXPECTED_METRICS = compute_reference_metrics()


def evaluate_import(results, **options):
    """Import into a workspace in the working directory, and return the query count, rank-1 and mAP."""
    metadata = api.import_results(results, workspace="workspace", name="result", replace=True, **options)
    (trial,) = Workspace("workspace").get_run(metadata).results
    ranks = trial.ranking.matches.first_ranks
    return (ranks > 0).sum(), np.mean(ranks[ranks > 0] == 1), np.nanmean(trial.ranking.matches.average_precisions)
