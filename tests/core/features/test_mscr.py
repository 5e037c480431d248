import cv2
import numpy as np
import pytest

from core.features.mscr import build_edges, find_stable_regions
from core.features.silhouette import get_silhouette_mask
from tests.pedestrians import render_pedestrian
from tests.reference import mscr as reference

FULL_MASK = np.ones((64, 48), bool)


def draw_shapes():
    image = np.full((64, 48, 3), 128, np.uint8)
    cv2.rectangle(image, (5, 5), (24, 20), (0, 0, 255), -1)
    return cv2.circle(image, (30, 44), 10, (255, 0, 0), -1)


def has_region(regions, center, color):
    is_near = np.abs(regions.centers - center).max(axis=1) < 1
    return (is_near & (np.abs(regions.colors - color).max(axis=1) < 0.05)).any()


def test_drawn_shapes_are_found():
    regions = find_stable_regions(draw_shapes(), FULL_MASK)
    assert has_region(regions, (14.5, 12.5), (0, 0, 1))
    assert has_region(regions, (30, 44), (1, 0, 0))


def test_nothing_is_found_outside_the_mask():
    mask = FULL_MASK.copy()
    mask[:28] = False
    regions = find_stable_regions(draw_shapes(), mask)
    assert has_region(regions, (30, 44), (1, 0, 0))
    assert regions.centers[:, 1].min() >= 28


@pytest.mark.parametrize("rows", [1, 64])
def test_an_empty_mask_has_no_regions(rows):
    assert len(find_stable_regions(draw_shapes()[:rows], ~FULL_MASK[:rows]).areas) == 0


@pytest.mark.parametrize("person", range(3))
def test_regions_match_reference(person):
    image, mask = render_pedestrian(person)[30:70], get_silhouette_mask(128, 48)[30:70]
    reference_regions = reference.find_stable_regions(*build_edges(image * np.float32(1 / 255), mask), width=48)
    expected = [(len(xy), *xy.mean(axis=0), *image[xy[:, 1], xy[:, 0]].mean(axis=0) / 255) for xy in reference_regions]
    actual = find_stable_regions(image, mask)
    assert len(expected) > 5
    table = np.column_stack([actual.areas, actual.centers, actual.colors])
    np.testing.assert_allclose(sorted(table.tolist()), sorted(expected), atol=1e-5)
