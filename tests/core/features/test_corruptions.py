import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import UserError
from core.features.corruptions import CORRUPTIONS, select_corruptions

IMAGE = np.random.default_rng(0).integers(0, 100, (100, 40, 3), np.uint8)


def corrupt_image(name, level, image=IMAGE, seed=0):
    return CORRUPTIONS[name].corrupt_image(image, level, seed, 7)


@given(st.integers(1, 130), st.integers(1, 70), st.sampled_from(list(CORRUPTIONS.values())))
def test_corruption_is_repeatable_and_does_not_modify_its_input(height, width, corruption):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    original = image.copy()
    for level in corruption.levels:
        output = corrupt_image(corruption.name, level, image)
        assert (output.dtype, output.shape[2], output.size > 0) == (np.uint8, 3, True)
        np.testing.assert_array_equal(output, corrupt_image(corruption.name, level, image))
    np.testing.assert_array_equal(image, original)


@pytest.mark.parametrize(
    ("edge", "region"),
    [("bottom", np.s_[70:]), ("top", np.s_[:30]), ("left", np.s_[:, :12]), ("right", np.s_[:, 28:])],
)
def test_occlusion_fills_the_named_edge(edge, region):
    expected = IMAGE.copy()
    expected[region] = 128
    np.testing.assert_array_equal(corrupt_image(f"occlusion-{edge}", 0.3), expected)


def test_levels_have_physical_units():
    assert corrupt_image("height", 50).shape == (50, 20, 3)
    assert corrupt_image("height", 200).shape == IMAGE.shape
    np.testing.assert_allclose(corrupt_image("gain", 0.5), IMAGE / 2, atol=0.5)
    gray, line = np.full_like(IMAGE, 128), np.zeros_like(IMAGE)
    assert corrupt_image("noise", 10, gray).std() == pytest.approx(10, rel=0.03)
    assert (corrupt_image("noise", 10, gray) != corrupt_image("noise", 10, gray, seed=1)).any()
    line[:, 20] = 255
    assert np.count_nonzero(corrupt_image("motion-blur", 9, line)[0, :, 0]) == 9
    profile = corrupt_image("blur", 2, line)[0, :, 0]
    assert np.average((np.arange(40) - 20) ** 2, weights=profile) ** 0.5 == pytest.approx(2, rel=0.05)
    assert corrupt_image("misalignment", 0.1, line)[0, :, 0].argmax() in (16, 24)


def test_corruptions_are_selected_by_name_or_family():
    assert len(select_corruptions(["Occlusion", "greyscale, motion_blur"])) == 6
    with pytest.raises(UserError, match=r"no corruption named 'fog'.*--corruption"):
        select_corruptions(["fog"])
