"""A run's audit: label issues merged over its trials, and duplicate images."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from core.ambiguity.measures import Descriptor
from core.analysis.grouping import Grouping
from core.arrays import Array
from core.audit.label_issues import (
    AUDITED_IMAGES,
    RUN_PREFIX,
    LabelIssues,
    find_issues_from_ranking,
    get_identified_codes,
)
from core.workspace.run import Run


class DuplicateScope(StrEnum):
    """What a group of duplicate images spans, by descending severity."""

    TRAIN_TEST = "training and test"
    QUERY_GALLERY = "query and gallery"
    DIFFERENT_IDENTITIES = "different people"
    SAME_IDENTITY = "same person"


@dataclass(frozen=True)
class MislabeledImage:
    """An image closer to the identity of `suggested_example` than to its labeled identity."""

    image: int
    suggested_example: int
    labeled_example: int
    strength: float


@dataclass(frozen=True)
class DuplicateIdentity:
    """One example image of each of two IDs that are probably the same person."""

    first_image: int
    second_image: int
    strength: float


@dataclass(frozen=True)
class DuplicateImages:
    """`images` starts with the one to retain: a query if possible, else a gallery image."""

    images: tuple[int, ...]
    is_exact: bool
    scope: DuplicateScope


AuditIssue = MislabeledImage | DuplicateIdentity | DuplicateImages


@dataclass(frozen=True)
class Coverage:
    """Identity counts: of the dataset, of those checked, and of those checked that a model may have learned."""

    identity_count: int
    checked_count: int
    training_count: int


@dataclass(frozen=True, eq=False)
class Audit:
    """Each list is sorted by descending severity."""

    run: Run
    mislabeled_images: list[MislabeledImage]
    duplicate_identities: list[DuplicateIdentity]
    duplicate_images: list[DuplicateImages]
    is_from_features: bool
    coverage: Coverage

    @property
    def can_judge_labels(self) -> bool:
        """False if the median query's identity has under three images: a hard match then looks like a wrong label."""
        image_counts = np.bincount(self.run.labels.person_codes + 1)
        return bool(np.median(image_counts[self.run.person_codes + 1]) >= 3)


@lru_cache(maxsize=16)
def audit_run(run: Run) -> Audit:
    """Use the audit of all embeddings if it is stored, and else merge the trials' stored issues or their rankings.

    A learned metric is better than the raw embeddings, so the trials of an adapted network always contribute.
    """
    dataset, trial_issues, trial_counts = run.labels, [], np.zeros(len(run.labels))
    if run_issues := LabelIssues.from_arrays(arrays := run.results[0].arrays, RUN_PREFIX):
        trial_issues.append(run_issues)
        trial_counts[arrays[AUDITED_IMAGES]] += 1
    for result in run.results if not run_issues or run.metadata.parameters.get("adapt") else ():
        issues = LabelIssues.from_arrays(result.arrays) or find_issues_from_ranking(
            dataset, result.trial, result.ranking
        )
        if issues.is_from_features or not run_issues:  # the two kinds of strength have different scales
            trial_issues.append(issues)
            trial_counts[np.union1d(result.trial.queries, result.trial.gallery)] += 1
    mislabeled = _merge_trials([issues.mislabeled_images for issues in trial_issues], itemgetter(0), trial_counts)
    duplicates = _merge_trials(
        [issues.duplicate_identities for issues in trial_issues],
        lambda images: frozenset(dataset.person_codes[list(images)]),
        trial_counts,
    )
    return Audit(
        run,
        [MislabeledImage(*row) for row in mislabeled],
        [DuplicateIdentity(*row) for row in duplicates],
        _group_duplicate_images(run) if run.dataset.has_images else [],
        trial_issues[0].is_from_features,
        _count_coverage(run, trial_counts > 0),
    )


def _count_coverage(run: Run, is_checked: Array) -> Coverage:
    trials = [result.trial for result in run.results]
    codes = get_identified_codes(run.labels, np.concatenate([run.all_queries, *(trial.train for trial in trials)]))
    checked_codes = np.setdiff1d(codes[is_checked], -1)
    training_codes = reduce(np.intersect1d, (codes[trial.train] for trial in trials), checked_codes)
    may_be_pretrained = run.metadata.algorithm != "histogram"
    return Coverage(len(np.setdiff1d(codes, -1)), len(checked_codes), len(training_codes) * may_be_pretrained)


def _merge_trials(
    trial_rows: Sequence[Array], get_key: Callable[[tuple[int, ...]], Hashable], trial_counts: Array
) -> list[tuple[Any, ...]]:
    """Return one row per key: its strongest trial's images, and its mean strength over the trials with that image."""
    rows_by_key = defaultdict(list)
    for *indices, strength in np.concatenate(trial_rows).tolist():
        images = tuple(map(int, indices))
        rows_by_key[get_key(images)].append((strength, images))
    merged_rows = []
    for rows in rows_by_key.values():
        images = max(rows)[1]
        merged_rows.append((*images, float(sum(strength for strength, _ in rows) / trial_counts[images[0]])))
    return sorted(merged_rows, key=lambda row: -row[-1])


def _group_duplicate_images(run: Run) -> list[DuplicateImages]:
    person_codes = run.labels.person_codes
    near_codes, exact_codes = run.dataset.get_descriptor(Descriptor.DUPLICATES).T
    images = np.flatnonzero((np.bincount(near_codes)[near_codes] > 1) & (person_codes >= 0))
    originals, groups = np.unique(near_codes[images], return_inverse=True)
    train_role_images = np.flatnonzero(np.array(run.labels.columns.get("role", ()), object) == "train")
    scopes = list(DuplicateScope)
    scope_indices, priorities = np.full(len(originals), len(scopes) - 1), np.zeros(len(images), int)
    scope_indices[groups[person_codes[images] != person_codes[originals[groups]]]] = 2
    for trial in (result.trial for result in run.results):
        subsets = np.append(trial.train, train_role_images), trial.queries, trial.gallery
        masks = [np.isin(images, subset) for subset in subsets]
        in_train, in_queries, in_gallery = (np.bincount(groups, mask, len(originals)) > 0 for mask in masks)
        leaks = [in_train & (in_queries | in_gallery), in_queries & in_gallery]
        scope_indices = np.minimum(scope_indices, np.select(leaks, [0, 1], scope_indices))
        priorities = np.maximum(priorities, 2 * masks[1] + masks[2])
    duplicates, group_rows = [], Grouping(list(map(str, originals)), groups).rows_by_value.values()
    for rows, scope_index in zip(group_rows, scope_indices, strict=True):
        members = images[rows[np.argsort(-priorities[rows], kind="stable")]]
        if len(members) > 1:  # junk images were excluded, which may leave one member
            is_exact = len(set(exact_codes[members])) == 1
            duplicates.append(DuplicateImages(tuple(members.tolist()), is_exact, scopes[scope_index]))
    return sorted(duplicates, key=lambda group: (scopes.index(group.scope), not group.is_exact))
