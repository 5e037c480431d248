"""SYSU-MM01: queries from two infrared cameras against ten galleries sampled from the visible cameras."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Rule
from core.datasets.layouts.base import Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import (
    GalleryOrder,
    Protocol,
    build_fixed_protocol,
    sample_galleries,
    sample_reference_galleries,
)

_TEST_ID_FILE = "exp/test_id.txt"
_QUERY_CAMERAS = ("cam3", "cam6")
_GALLERY_CAMERAS = {"all-search": ("cam1", "cam2", "cam4", "cam5"), "indoor-search": ("cam1", "cam2")}


class SYSU(Layout):
    name, key = "SYSU-MM01", "sysu-mm01"
    patterns = (r"(?P<camera>cam[1-6])/(?P<person>\d{4})/\d{4}",)
    reads_lists = True
    scope = "cam[^/]*/"
    required_file = _TEST_ID_FILE
    rule = Rule(colocated_cameras=(("cam3", "cam2"), ("3", "2")), rank_identities=True)

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        test_mask = annotations.mask_test_identities(dataset, _TEST_ID_FILE)
        train_ids = annotations.read_person_ids("exp/train_id.txt") + annotations.read_person_ids("exp/val_id.txt")
        train_mask = dataset.mask_person_ids(train_ids) & ~test_mask
        query_mask = test_mask & dataset.mask_cameras(*_QUERY_CAMERAS)
        roles = np.select([train_mask, query_mask, test_mask], ["train", "query", "gallery"], "")
        dataset, protocols = dataset.with_column("role", roles.tolist()), []
        for name, cameras in _GALLERY_CAMERAS.items():
            gallery_mask = test_mask & dataset.mask_cameras(*cameras)
            clause = f"infrared images search {', '.join(cameras)}; cam3 ignores cam2, and ranks count people"
            protocol = build_fixed_protocol(dataset, train_mask, query_mask, gallery_mask, clause)
            protocols.append(replace(protocol, name=name))
        file = annotations.find_file("rand_perm_cam.mat", "exp/rand_perm_cam.mat")
        if file is None:
            return self._sample_galleries(protocols, None)
        with file.convert_parse_errors("the official gallery samples for this dataset"):
            permutations = file.load_matlab("rand_perm_cam")[0]
            return self._sample_galleries(protocols, partial(_get_official_order, dataset, permutations))

    def _sample_galleries(self, protocols: list[Protocol], official_order: GalleryOrder | None) -> list[Protocol]:
        single_shot = [
            sample_galleries(protocol, 1, official_order) if official_order else sample_reference_galleries(protocol)
            for protocol in protocols
        ]
        multi_shot = [replace(sample_galleries(p, 10, official_order), name=f"{p.name}-multi-shot") for p in protocols]
        return [replace(protocol, rule=self.rule) for protocol in single_shot + multi_shot]


def has_sysu_cameras(query_cameras: Collection[str], gallery_cameras: Collection[str]) -> bool:
    """Whether both subsets have exactly SYSU-MM01's cameras. Its directory names alone are too generic to detect."""
    subsets = [{camera.casefold() for camera in cameras} for cameras in (query_cameras, gallery_cameras)]
    return any(subsets == [set(_QUERY_CAMERAS), set(cameras)] for cameras in _GALLERY_CAMERAS.values())


def infer_sysu_rule(query_cameras: Collection[str], gallery_cameras: Collection[str]) -> Rule | None:
    """Return SYSU-MM01's rule for labels without image names that have exactly its cameras, counted from 1 or 0."""
    subsets = set(query_cameras), set(gallery_cameras)
    if all(camera.isdecimal() for cameras in subsets for camera in cameras):
        for offset, rule in (0, SYSU.rule), (1, replace(SYSU.rule, colocated_cameras=(("2", "1"),))):
            if has_sysu_cameras(*({f"cam{int(camera) + offset}" for camera in cameras} for cameras in subsets)):
                return rule
    return None


def _get_official_order(dataset: Dataset, permutations: Array, image_index: int, trial_number: int) -> Array:
    """`permutations` is indexed by camera, person and trial, and its values are 1-based."""
    camera, person_id = int(dataset.cameras[image_index][-1]), int(dataset.person_ids[image_index])
    return permutations.ravel()[camera - 1].ravel()[person_id - 1][trial_number - 1].astype(int) - 1
