import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from core import api
from core.analysis.robustness import CauseVerdict, evaluate_slice_cause, load_robustness_curves
from core.analysis.slices.discovery import find_weak_slices
from core.features.corruptions import CORRUPTIONS
from core.formatting.robustness import describe_limit
from core.workspace.workspace import Workspace


def extract_gray_features(images):
    gray = [
        cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (8, 16), interpolation=cv2.INTER_AREA) for image in images
    ]
    features = np.reshape(gray, (len(images), -1)).astype(float)
    return features - features.mean(axis=1, keepdims=True)


def load_curves(workspace, name):
    return load_robustness_curves(Workspace(workspace).get_run(name))


def write_manifest(directory, transform_query):
    """Write 120 identities of gray patterns. `transform_query(person, image)` returns each query's pixels."""
    rng, lines = np.random.default_rng(0), ["path,person,camera,role"]
    for person in range(120):
        image = cv2.resize(rng.integers(60, 200, (16, 8), np.uint8), (64, 128), interpolation=cv2.INTER_NEAREST)
        query = transform_query(person, image + rng.integers(0, 3, image.shape, np.uint8))
        for camera, (role, pixels) in enumerate([("query", query), ("gallery", image)]):
            cv2.imwrite(directory / f"{person}-{camera}.png", pixels)
            lines.append(f"{person}-{camera}.png,{person},{camera},{role}")
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def test_result_equals_a_run_on_corrupted_files(example, tmp_path):
    api.run(example, "histogram", trials=2, workspace=tmp_path / "clean")
    record = api.robustness("histogram", tmp_path / "clean", corruptions="gain", queries="all")[1]
    run, copy = Workspace(tmp_path / "clean").get_run("histogram"), shutil.copytree(example, tmp_path / "copy")
    for query in set(run.queries):
        path = str(copy / run.labels.names[query])
        corrupted = CORRUPTIONS["gain"].corrupt_image(cv2.imread(path), 0.5, 0, query)
        cv2.imencode(".png", corrupted)[1].tofile(path)
    api.run(copy, "histogram", trials=2, workspace=tmp_path / "corrupted")
    (clean,), (corrupted,) = api.summary(tmp_path / "clean"), api.summary(tmp_path / "corrupted")
    assert (record["level"], record["searches"]) == (0.5, len(run))
    assert (record["rank1"], record["map"]) == pytest.approx((corrupted["cmc"][0], corrupted["map"]))
    assert record["loss"] == pytest.approx(clean["cmc"][0] - corrupted["cmc"][0]) != 0


def test_model_that_ignores_color_loses_nothing_to_grayscale(example, tmp_path):
    api.run(example, model=extract_gray_features, name="gray", trials=1, workspace=tmp_path)
    (record,) = api.robustness("gray", tmp_path, model=extract_gray_features, corruptions="grayscale")
    assert (record["loss"], record["map"]) == pytest.approx((0, record["clean_map"]), abs=0.005)
    assert record["rank1"] > 0


def test_results_are_seeded_and_belong_to_their_run(example, tmp_path):
    api.run(example, "histogram", name="first", trials=2, workspace=tmp_path)
    options = {"corruptions": ["noise"], "queries": 50}
    records = api.robustness("first", tmp_path, **options)
    assert (
        api.robustness("first", tmp_path, **options, seed=1) != records == api.robustness("first", tmp_path, **options)
    )
    api.robustness("first", tmp_path, corruptions="grayscale")
    api.rename("first", "second", tmp_path)
    api.run(example, "histogram", name="second", tags={"site": "north"}, trials=2, workspace=tmp_path)
    curves = load_curves(tmp_path, "second")
    assert {name: len(curve.queries) for name, curve in curves.items()} == {"noise": 50, "grayscale": 80}
    assert [record["name"] for record in api.summary(tmp_path)] == ["second"]
    api.run(example, "histogram", name="second", trials=1, replace=True, workspace=tmp_path)
    assert load_curves(tmp_path, "second") == {}


@pytest.mark.parametrize("is_causal", [True, False])
def test_experiment_separates_a_cause_from_a_correlation(tmp_path, is_causal):
    """A quarter of the queries is dark. They fail by the model's black level, or because they are also inverted."""

    def transform_query(person, image):
        return image if person % 4 else cv2.convertScaleAbs(image if is_causal else image[::-1], alpha=0.28)

    def extract_features(images):
        return extract_gray_features(np.maximum(images, 110) if is_causal else images) + np.eye(128)[0]

    workspace = tmp_path / "workspace"
    api.run(write_manifest(tmp_path, transform_query), model=extract_features, name="run", workspace=workspace)
    api.robustness("run", workspace, model=extract_features, corruptions="gain")
    run = Workspace(workspace).get_run("run")
    (slice_,) = [item for item in find_weak_slices(run) if item.column.name == "brightness"]
    expected = CauseVerdict.SUPPORTED if is_causal else CauseVerdict.UNSUPPORTED
    assert evaluate_slice_cause(run, slice_).verdict is expected
    assert ("even with 25% of the brightness" in describe_limit(load_curves(workspace, "run")["gain"])) != is_causal


def test_height_limit_is_interpolated_and_counts_smaller_queries(tmp_path):
    manifest = write_manifest(tmp_path, lambda person, image: image if person % 10 else image[::4, ::4])
    api.run(manifest, model=extract_gray_features, name="run", workspace=tmp_path / "workspace")
    api.robustness("run", tmp_path / "workspace", model=extract_gray_features, corruptions="height")
    rates = np.array([[1], [1], [1], [0.8], [0.5], [0.2]])  # clean, then 96, 64, 48, 32 and 24 pixels
    curve = replace(
        load_curves(tmp_path / "workspace", "run")["height"], is_correct=1.0 * (np.arange(120) < 120 * rates)
    )
    assert describe_limit(curve) == (
        "Keeps nine tenths of its accuracy down to a height of about 56 pixels; 10% of your queries are smaller."
    )
    correct_counts = np.array([[30], [26], [0], [0], [0], [0]])  # only the loss at the first level is not significant
    curve = replace(curve, is_correct=1.0 * (np.arange(120) < correct_counts))
    assert curve.results[1].loss.lower <= 0 < curve.results[2].loss.lower
    assert (curve.limit.is_upper_bound, curve.limit.is_significant) == (True, False)
    curve = replace(curve, is_correct=np.zeros((6, 120)))
    assert describe_limit(curve).startswith("Too little data for a limit: fewer than 10 people")


def test_imported_run_and_invalid_sample_size_are_rejected(tmp_path):
    api.import_results({"distmat": 1 - np.eye(3)}, diagonal=True, name="matrix", workspace=tmp_path)
    with pytest.raises(api.UserError, match="'matrix' was imported"):
        api.robustness("matrix", tmp_path)
    with pytest.raises(api.UserError, match="--queries cannot be 0"):
        api.robustness("matrix", tmp_path, queries=0)
