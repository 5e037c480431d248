"""Evaluation protocols, which assign images to the training set, queries and gallery of each trial."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Array
from core.datasets.dataset import JUNK, Dataset, Rule, Trial
from core.datasets.labels import make_natural_key

STANDARD = "standard"
_DEFAULT_CLAUSE = "the queries search the gallery"
_SAMPLED_GALLERY_COUNT = 10

type GalleryOrder = Callable[[int, int], Array]
"""Given the first image index of a (person, camera) group and a trial number, returns a permutation of the group."""


@dataclass(frozen=True, eq=False)
class Protocol:
    """A specification of trials. It holds only data, so that a workspace can store it.

    split_clause, query_clause: describe the train/test split, and how queries and gallery are selected.
    query_mask, gallery_mask: (images,) bool, the images in each subset when their identity is in the test set.
    fixed_train_mask: the training images, if the dataset has one fixed split.
    official_test_ids: the test identities of each official trial, if the dataset provides them.
    predefined_trials: complete trials, if they are specified per image.
    """

    dataset: Dataset
    split_clause: str
    query_clause: str
    query_mask: Array
    gallery_mask: Array
    rule: Rule = Rule()
    fixed_train_mask: Array | None = None
    official_test_ids: Sequence[Collection[str]] = ()
    predefined_trials: Sequence[Trial] = ()
    name: str = STANDARD

    @property
    def description(self) -> str:
        return f"{self.split_clause}; {self.query_clause}."

    @cached_property
    def testable_ids(self) -> list[str]:
        """The person IDs that have both a query and a gallery image, in natural order."""
        query_ids, gallery_ids = map(self.dataset.collect_person_ids, (self.query_mask, self.gallery_mask))
        return sorted((query_ids & gallery_ids) - {JUNK}, key=make_natural_key)

    @cached_property
    def distractor_mask(self) -> Array:
        """Gallery images of identities without a query. They are in the gallery of every trial."""
        query_ids = self.dataset.collect_person_ids(self.query_mask)
        return self.gallery_mask & ~self.dataset.mask_person_ids(query_ids | {JUNK})

    def build_trial(self, number: int, test_ids: Collection[str], train_ids: Collection[str] | None = None) -> Trial:
        """Test `test_ids` and train on the remaining identities, or only on those among `train_ids`."""
        test_mask = self.dataset.mask_person_ids(test_ids)
        train_mask = self.dataset.mask_person_ids(self.testable_ids)
        if self.fixed_train_mask is not None:
            train_mask |= self.fixed_train_mask
        if train_ids is not None:
            train_mask &= self.dataset.mask_person_ids(train_ids)
        return self._apply_masks(number, train_mask & ~test_mask, test_mask)

    def sample_trial(self, number: int, seed: int) -> Trial:
        """Test a random half of the identities, rounded up."""
        order = np.random.default_rng([seed, number]).permutation(len(self.testable_ids))
        return self.build_trial(number, [self.testable_ids[index] for index in order[len(order) // 2 :]])

    def build_fixed_trial(self) -> Trial:
        assert self.fixed_train_mask is not None
        return self._apply_masks(1, self.fixed_train_mask, ~self.dataset.mask_person_ids([JUNK]))

    def find_train_indices(self, queries: Array, gallery: Array) -> Array:
        """Return the training images that share no identity with externally selected `queries` and `gallery`."""
        codes, train_mask = self.dataset.person_codes, self.fixed_train_mask
        if train_mask is None:
            train_mask = self.dataset.mask_person_ids(self.testable_ids)
        return np.flatnonzero(train_mask & ~np.isin(codes, codes[np.concatenate([queries, gallery])]))

    def _apply_masks(self, number: int, train_mask: Array, test_mask: Array) -> Trial:
        queries = np.flatnonzero(self.query_mask & test_mask)
        gallery = np.flatnonzero(self.gallery_mask & test_mask | self.distractor_mask)
        return Trial(number, np.flatnonzero(train_mask), queries, gallery, self.rule)


def build_random_protocol(dataset: Dataset, query_mask: Array, gallery_mask: Array, query_clause: str) -> Protocol:
    """Split the identities randomly into a training half and a test half in each trial."""
    protocol = Protocol(dataset, "", query_clause, query_mask, gallery_mask)
    identity_count = len(protocol.testable_ids)
    split_clause = f"{identity_count // 2:,} people train and {identity_count - identity_count // 2:,} are tested"
    if distractor_count := protocol.distractor_mask.sum():
        query_clause += f", with {distractor_count:,} distractor images"
    return replace(protocol, split_clause=split_clause, query_clause=query_clause)


def build_camera_protocol(dataset: Dataset, distractor_mask: Array | None = None) -> Protocol:
    """Use random splits. With two cameras the first holds the queries; otherwise each person's first images do.

    distractor_mask: images that share a label but not an identity, and are never queries. Default: label `unknown`.
    """
    cameras = sorted(set(dataset.cameras), key=make_natural_key)
    eligible_mask = ~(dataset.mask_unknown_person() if distractor_mask is None else distractor_mask)
    if len(cameras) != 2:
        return build_random_protocol(dataset, *_select_first_images(dataset, eligible_mask))
    first_mask = np.array([camera == cameras[0] for camera in dataset.cameras])
    names = [f"camera {camera}" if len(camera) < 3 else camera for camera in cameras]
    return build_random_protocol(dataset, first_mask & eligible_mask, ~first_mask, " searches ".join(names))


def build_fixed_protocol(
    dataset: Dataset, train_mask: Array, query_mask: Array, gallery_mask: Array, query_clause: str = _DEFAULT_CLAUSE
) -> Protocol:
    """Use one fixed split. Junk, unknown persons and test identities are removed from `train_mask`."""
    codes, identified_mask = dataset.person_codes, ~dataset.mask_unknown_person()
    query_mask = query_mask & identified_mask
    train_mask = train_mask & identified_mask & (codes >= 0) & ~np.isin(codes, codes[query_mask | gallery_mask])
    counts = [(mask & (codes >= 0)).sum() for mask in (train_mask, query_mask, gallery_mask)]
    split_clause = "One fixed split of {:,} training, {:,} query and {:,} gallery images".format(*counts)
    return Protocol(dataset, split_clause, query_clause, query_mask, gallery_mask, fixed_train_mask=train_mask)


def build_role_protocol(dataset: Dataset, query_clause: str = _DEFAULT_CLAUSE) -> Protocol:
    """Use the fixed split that the `role` column defines."""
    train_mask, query_mask, gallery_mask = map(dataset.mask_role, ("train", "query", "gallery"))
    return build_fixed_protocol(dataset, train_mask, query_mask, gallery_mask, query_clause)


def build_first_image_protocol(dataset: Dataset, distractor_mask: Array | None = None) -> Protocol:
    """Use a fixed split for a dataset that defines its training set but not its queries."""
    train_mask = dataset.mask_role("train")
    test_mask = ~train_mask & ~dataset.mask_role("val")
    eligible_mask = test_mask if distractor_mask is None else test_mask & ~distractor_mask
    query_mask, gallery_mask, query_clause = _select_first_images(dataset, eligible_mask)
    return build_fixed_protocol(dataset, train_mask, query_mask, gallery_mask & test_mask, query_clause)


def _select_first_images(dataset: Dataset, eligible_mask: Array) -> tuple[Array, Array, str]:
    """Return (query mask, gallery mask, query clause), querying each person's first image or tracklet per camera."""
    unit = "tracklet" if "tracklet" in dataset.columns else "image"
    tracklets, eligible = dataset.tracklet_codes, np.flatnonzero(eligible_mask)
    first_indices = eligible[np.unique(dataset.person_camera_codes[eligible], return_index=True)[1]]
    if len(set(dataset.cameras)) == 1:
        query_mask = np.isin(tracklets, tracklets[first_indices])
        return query_mask, ~query_mask, f"each person's first {unit} searches all the other {unit}s"
    codes = dataset.person_codes[first_indices] + 1
    query_mask = np.isin(tracklets, tracklets[first_indices[np.bincount(codes)[codes] > 1]])
    query_clause = f"each person's first {unit} in each camera searches for them in the other cameras"
    return query_mask & eligible_mask, np.ones_like(query_mask), query_clause


def sample_galleries(protocol: Protocol, shot_count: int, get_order: GalleryOrder | None = None) -> Protocol:
    """Derive ten trials from a fixed split, each with at most `shot_count` gallery images per person and camera.

    get_order: the official sampling order, which replaces the random one.
    """
    trial = protocol.build_fixed_trial()
    if not len(trial.gallery):
        return protocol
    codes = protocol.dataset.person_camera_codes[trial.gallery]
    order = np.argsort(codes, kind="stable")
    groups = np.split(trial.gallery[order], np.flatnonzero(np.diff(codes[order])) + 1)
    trials = []
    for number in range(1, _SAMPLED_GALLERY_COUNT + 1):
        rng = np.random.default_rng(number)
        shuffled = (group[get_order(group[0], number)] if get_order else rng.permutation(group) for group in groups)
        gallery = np.sort(np.concatenate([group[:shot_count] for group in shuffled]))
        trials.append(replace(trial, number=number, gallery=gallery))
    sampling = f"{'official' if get_order else 'random'} draws of {shot_count} per person and camera"
    return replace(protocol, split_clause=f"{protocol.split_clause}, with {sampling}", predefined_trials=trials)


def sample_reference_galleries(protocol: Protocol) -> Protocol:
    """Reproduce the single-shot galleries of the common visible-infrared evaluation code.

    It seeds Python's `random` with 0 to 9, and draws one image per identity and then camera, both in ascending order.
    """
    trial, dataset = protocol.build_fixed_trial(), protocol.dataset
    groups = defaultdict(list)
    for index in trial.gallery.tolist():
        groups[dataset.person_ids[index].zfill(4), dataset.cameras[index].casefold()].append(index)
    trials = []
    for seed in range(_SAMPLED_GALLERY_COUNT):
        rng = random.Random(seed)
        gallery = np.array(sorted(rng.choice(groups[key]) for key in sorted(groups)), trial.gallery.dtype)
        trials.append(replace(trial, number=seed + 1, gallery=gallery))
    split_clause = f"{protocol.split_clause}, with the reference code's draws of 1 per person and camera"
    return replace(protocol, split_clause=split_clause, predefined_trials=trials)


def mark_unofficial(protocol: Protocol, missing_files: str) -> Protocol:
    """Label `protocol` as a fallback for a published protocol whose annotation files are missing."""
    split_clause = f"Not the published protocol, which needs {missing_files}. {protocol.split_clause}"
    return replace(protocol, split_clause=split_clause, name="unofficial")
