import numpy as np
import pandas as pd
import pytest

from core import api
from core.analysis.trends import find_trends
from core.datasets.images import Images
from core.datasets.loading import load_dataset
from core.matchers.adaptation import fit_adaptation
from core.matchers.base import Training
from core.matchers.network import NetworkSettings
from core.matchers.validation import compute_log_ranks, make_folds, select_validation_pairs
from core.networks.onnx_network import OnnxNetwork
from core.networks.preprocessing import resample_image
from core.workspace.workspace import Workspace
from tests.command_line import read_summary, run_command
from tests.tiny_models import compute_cell_colors, write_model


def get_ranks(workspace, name):
    table = api.queries(workspace)
    return table.loc[table["run"] == name, "rank"].tolist()


def make_training(person_ids, cameras, query_camera=None):
    return Training(np.arange(len(person_ids)), np.asarray(person_ids), np.asarray(cameras), query_camera, seed=0)


def test_onnx_model_callable_and_imported_features_give_equal_ranks(example, tmp_path):
    options = {"workspace": tmp_path, "trials": 1, "centre_cameras": True, "rerank": True}
    api.run(example, model=write_model(tmp_path / "m.onnx"), settings={"convention": "ImageNet"}, name="a", **options)
    api.run(example, model=compute_cell_colors, settings={"size": (32, 16)}, name="b", **options)
    dataset = load_dataset(example).dataset
    resized = Images(dataset).describe(lambda bgr: resample_image(bgr, (32, 16), "bilinear"), np.arange(160))
    values = compute_cell_colors(resized[..., ::-1])
    api.import_results({"features": values, "names": dataset.names}, dataset=example, seed=0, name="c", **options)
    assert get_ranks(tmp_path, "a") == get_ranks(tmp_path, "b") == get_ranks(tmp_path, "c")
    assert len(get_ranks(tmp_path, "a")) == 40


def test_cli_logs_the_preprocessing_and_marks_reranking_as_transductive(example, tmp_path):
    model = write_model(tmp_path / "tiny.onnx")
    process = run_command(
        "run", example, "--model", model, "--rerank", "--set", "rerank.k1=5", "--workspace", tmp_path / "w"
    )
    assert process.returncode == 0, process.stderr
    assert "Input convention: " in process.stderr and "uses all queries together" in process.stderr
    (run,) = read_summary(tmp_path / "w")
    assert (run["algorithm"], run["steps"]) == ("network", {"rerank": {"k1": 5, "k2": 6, "lambda": 0.3}})
    assert run["uses_all_queries"]


def test_features_are_cached_across_metrics_steps_and_file_names(example, tmp_path, monkeypatch):
    options = {"workspace": tmp_path / "w", "trials": 2}
    (first,) = api.run(example, model=write_model(tmp_path / "a.onnx"), **options)
    assert first.scorer_metadata["model_bytes"] == (tmp_path / "a.onnx").stat().st_size
    assert first.scorer_metadata["milliseconds_per_image"] > 0
    monkeypatch.setattr(OnnxNetwork, "extract_features", lambda *_: pytest.fail("The network ran again."))
    renamed = (tmp_path / "a.onnx").rename(tmp_path / "b.onnx")
    assert api.run(example, model=renamed, **options)[0].key == first.key
    assert api.run(example, model=renamed, settings={"metric": "euclidean"}, rerank=True, **options)[0].key != first.key


def test_a_function_whose_weights_changed_is_run_again(example, tmp_path):
    weights = np.ones(48)

    def extract_weighted(images):
        return compute_cell_colors(images) * weights

    api.run(example, model=extract_weighted, name="before", trials=1, workspace=tmp_path)
    weights[3:] = 0
    api.run(example, model=extract_weighted, name="after", trials=1, workspace=tmp_path)
    assert np.mean(get_ranks(tmp_path, "after")) > np.mean(get_ranks(tmp_path, "before"))


def test_flip_setting_averages_original_and_flipped_features(example, tmp_path):
    models = {"manual": lambda images: compute_cell_colors(images) + compute_cell_colors(images[:, :, ::-1])}
    api.run(example, model=models, trials=1, workspace=tmp_path)
    api.run(example, model=compute_cell_colors, settings={"mirror": [True, False]}, trials=1, workspace=tmp_path)
    assert get_ranks(tmp_path, "manual") == get_ranks(tmp_path, "compute_cell_colors mirror=true")
    assert get_ranks(tmp_path, "manual") != get_ranks(tmp_path, "compute_cell_colors mirror=false")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda images: compute_cell_colors(images) * np.nan, r"NaN .* for cam\w*/\d+\.png"),
        (lambda images: np.ones((len(images), 4)), "identical features for every image"),
        (lambda images: compute_cell_colors(images)[:1], r"shape \(1, 48\) for 16 images"),
        (lambda images: images.cuda(), "AttributeError.* uint8 NumPy array"),
        (3, "path of an .onnx file or a function, not int"),
    ],
)
def test_invalid_callable_stores_no_run(example, tmp_path, model, message):
    with pytest.raises(api.UserError, match=message):
        api.run(example, model=model, workspace=tmp_path)
    assert not list(tmp_path.glob("runs/*"))


def test_onnx_model_with_nan_output_is_rejected(example, tmp_path):
    model = write_model(tmp_path / "bad.onnx", extra_nodes=[("out", "Div", "flat", "zero")], outputs=("out",))
    with pytest.raises(api.UserError, match=r"bad\.onnx returned NaN"):
        api.run(example, model=model, workspace=tmp_path)


def test_validation_pairs_cross_cameras_and_folds_are_identity_disjoint():
    training = make_training(np.arange(120) // 4, np.arange(120) % 4 // 3, query_camera=1)
    pairs = select_validation_pairs(training, 100)
    assert len(pairs) == 30 and (training.cameras[pairs] == [1, 0]).all()
    assert (np.diff(training.people[pairs]) == 0).all()
    folds = make_folds(training)
    assert len(folds) == 3 and sorted(np.concatenate([held_out for _, held_out in folds]).ravel()) == sorted(
        pairs.ravel()
    )
    for fold_training, held_out in folds:
        assert len(fold_training.images) == 80 and not set(fold_training.people) & set(
            training.people[held_out].ravel()
        )


@pytest.mark.parametrize("size", ["256,128", "256x128", "256X128", (256, 128), [256, 128]])
def test_size_formats_are_equivalent(size):
    assert NetworkSettings(size=size).size == "256x128"


@pytest.mark.parametrize("size", ["256", "0x128", "4096x128", [256, 128, 3]])
def test_invalid_size_is_rejected(size):
    with pytest.raises(ValueError, match="expected HEIGHTxWIDTH"):
        NetworkSettings(size=size)


@pytest.mark.parametrize("dimensions", [20, 200])
def test_adaptation_suppresses_intra_identity_variation(dimensions):
    rng = np.random.default_rng(0)
    person_ids, cameras = np.arange(240) // 2, np.arange(240) % 2
    features = rng.normal(size=(120, dimensions))[person_ids] + 0.3 * rng.normal(size=(240, dimensions))
    features[:, :2] += 2 * np.sqrt(dimensions) * rng.normal(size=(240, 2))
    features = features.astype(np.float32)
    adapted = fit_adaptation(features[:120], make_training(person_ids[:120], cameras[:120])).transform(
        features[120:], cameras[120:]
    )
    assert (
        compute_log_ranks(adapted[0::2], adapted[1::2]).mean()
        < compute_log_ranks(features[120::2], features[121::2]).mean() / 2
    )


def test_adaptation_requires_training_identities(example, tmp_path):
    pd.DataFrame({"trial": 1, "person": range(1, 81)}).to_csv(tmp_path / "all.csv", index=False)
    with pytest.raises(api.UserError, match="adapt=true needs at least two training identities"):
        api.run(
            example,
            model=compute_cell_colors,
            settings={"adapt": True},
            splits=tmp_path / "all.csv",
            workspace=tmp_path,
        )


def test_runs_of_different_models_form_no_trend(example, tmp_path):
    for name, metric, batch_size in ("a", "cosine", 1), ("b", "euclidean", 2):
        model, settings = (
            write_model(tmp_path / f"{name}.onnx", batch_size),
            {"metric": metric, "convention": "imagenet"},
        )
        api.run(example, model=model, settings=settings, trials=1, workspace=tmp_path / "w")
    assert find_trends(Workspace(tmp_path / "w").list_runs()) == {}
