import numpy as np
import pytest

from core.features.body_axes import BodyAxes, find_body_axes
from core.features.color import convert_to_hsv
from core.features.silhouette import get_silhouette_mask
from tests.pedestrians import render_pedestrian
from tests.reference import sdalf as reference


@pytest.mark.parametrize(("waist", "column"), [(55, 21), (68, 27)])
def test_axes_match_a_synthetic_figure(waist, column):
    image = np.full((128, 48, 3), 128, np.uint8)
    mask = np.zeros((128, 48), bool)
    mask[8:24, column - 3 : column + 4] = mask[24:, column - 14 : column + 15] = True
    image[mask] = 0, 0, 255
    image[waist:][mask[waist:]] = 40, 20, 20
    axes = find_body_axes(convert_to_hsv(image), mask)
    assert abs(axes.waist - waist) <= 2  # the area imbalance term shifts it slightly
    assert (axes.neck, axes.torso_column, axes.legs_column) == (24, column, column)


@pytest.mark.parametrize("person", range(4))
def test_axes_match_reference(person):
    hsv, mask = convert_to_hsv(render_pedestrian(person)), get_silhouette_mask(128, 48)
    axes = find_body_axes(hsv, mask)
    assert axes.waist == reference.find_axis_row(hsv, mask, 32, sign=-1)
    assert axes.legs_column == reference.find_axis_row(
        hsv[axes.waist :].swapaxes(0, 1), mask[axes.waist :].T, 16, sign=1
    )


def test_weights_peak_on_each_axis_and_are_zero_on_the_head():
    weights = BodyAxes(20, 60, 18, 30).compute_weights(128, 48)
    assert not weights[:20].any()
    assert weights[20:].argmax(axis=1).tolist() == [18] * 40 + [30] * 68
