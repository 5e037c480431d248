import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.ambiguity import appearance, descriptors
from core.ambiguity.descriptors import compute_density
from core.ambiguity.modal_hue import compute_modal_hues
from core.ambiguity.stripes import get_stripe_slice
from core.datasets.dataset import Dataset
from tests.reference import ambiguity as reference


@given(st.integers(0, 999), st.integers(1, 140), st.integers(1, 9), st.integers(1, 32), st.sampled_from([2, 256]))
def test_modal_hues_equal_reference(seed, height, width, stripes, levels):
    image = (np.random.default_rng(seed).integers(0, levels, (height, width, 3)) * (255 // (levels - 1))).astype(
        np.uint8
    )
    assert compute_modal_hues(image[None])[0, get_stripe_slice(stripes), 0].tolist() == reference.compute_modal_hues(
        image, stripes
    )


def test_modal_hues_of_viper(real_data):
    for name, hues in json.loads((real_data / "expected.json").read_text())["hue descriptor, 6 stripes"].items():
        images = cv2.imread(real_data / "VIPeR" / name)[None]
        assert compute_modal_hues(images)[0, get_stripe_slice(6), 0].tolist() == hues


@pytest.mark.parametrize("stripes", [1, 6, 32])
def test_color_and_texture_equal_masked_means(stripes):
    lab = np.random.default_rng(stripes).integers(100, 130, (128, 48, 3), np.uint8)
    color, texture = (
        values[0, get_stripe_slice(stripes)] for values in appearance.compute_color_and_texture(lab[None])
    )
    lightness = lab[..., 0].astype(int)
    gradients = np.abs([np.diff(lightness, axis=axis, prepend=lightness.take([0], axis)) for axis in (1, 0)])
    np.testing.assert_allclose(color, reference.compute_stripe_means(lab, appearance.FOREGROUND, stripes), atol=0.501)
    edges = reference.compute_stripe_means(np.moveaxis(gradients, 0, 2), appearance.FOREGROUND, stripes)
    np.testing.assert_allclose(texture, 40 * np.sqrt(edges), atol=0.501)


def test_background_does_not_affect_color():
    rng = np.random.default_rng(0)
    lab = rng.integers(0, 256, (128, 48, 3), np.uint8)
    images = np.stack([lab, np.where(appearance.FOREGROUND[..., None], lab, 0)])
    np.testing.assert_array_equal(*appearance.compute_color_and_texture(images)[0])


def test_embeddings_equal_interpolated_histograms():
    lab = np.random.default_rng(0).integers(80, 180, (128, 48, 3), np.uint8)
    np.testing.assert_allclose(
        appearance.compute_appearance_embeddings(lab[None])[0], reference.compute_appearance_embedding(lab), atol=1e-3
    )


@given(st.integers(0, 999), st.sampled_from([1, 3, 40, 260]))
def test_density_equals_reference(seed, count):
    rng = np.random.default_rng(seed)
    embeddings = rng.random((count, 8), np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    person_ids, cameras = rng.integers(-1, 1 + count // 3, count), rng.integers(0, 2, count)
    values, neighbors = compute_density(embeddings, person_ids, cameras)
    np.testing.assert_allclose(
        values, [reference.compute_density(embeddings, person_ids, cameras, i) for i in range(count)], atol=1e-5
    )
    for image, indices in enumerate(neighbors):
        indices = indices[indices >= 0]
        is_reference = (cameras == cameras[image]) & (person_ids != person_ids[image]) & (person_ids >= 0)
        assert len(indices) == min(is_reference.sum(), 6)
        assert (person_ids[indices] != person_ids[image]).all() and (cameras[indices] == cameras[image]).all()


@pytest.mark.parametrize("compute", [descriptors.compute_basic_descriptors, descriptors.compute_appearance_descriptors])
def test_stacked_images_have_the_descriptors_of_single_ones(compute, monkeypatch):
    rng, shapes = np.random.default_rng(0), [(128, 64)] * 3 + [(160, 60)] * 2 + [(128, 30), (128, 30), (9, 4)]
    files = [cv2.imencode(".png", rng.integers(0, 256, (*shape, 3), np.uint8))[1].tobytes() for shape in shapes]
    labels = list(map(str, range(len(files))))
    dataset = Dataset("stacks", labels, labels, ["1"] * len(files), files)
    stacked = compute(dataset)
    monkeypatch.setattr(descriptors, "_MAX_STACK_BYTES", 0)
    np.testing.assert_equal(stacked, compute(dataset))


def test_color_outlier_has_the_lowest_density():
    images = np.random.default_rng(0).integers(10, 50, (30, 128, 48, 3), np.uint8)
    images[7, 25:70] = (0, 130, 255)
    lab = np.stack([cv2.cvtColor(image, cv2.COLOR_BGR2Lab) for image in images])
    values, _ = compute_density(appearance.compute_appearance_embeddings(lab), np.arange(30), np.zeros(30, int))
    assert values[7] < np.delete(values, 7).min() - 0.2
