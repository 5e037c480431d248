from dataclasses import replace

import numpy as np
import pytest

from core import api
from core.datasets.images import Images
from core.datasets.loading import load_dataset
from core.matchers import fusion
from core.matchers.registry import get_matcher_type
from core.networks.loading import load_models
from core.pipeline.specs import build_run_specs
from core.pipeline.trial_runner import build_training
from core.postprocess.fusion import compute_standardized_block
from core.ranking.scores import MatrixScores
from core.workspace.workspace import Workspace
from tests.tiny_models import compute_cell_colors, write_model


def extract_noise(images):
    return np.stack([np.random.default_rng(int(image.sum())).normal(size=8) for image in images])


def test_fusion_adds_one_run_with_a_low_weight_on_noise(example, tmp_path):
    runs = api.run(
        example, "histogram", model=[compute_cell_colors, extract_noise], fuse=True, trials=2, workspace=tmp_path
    )
    assert [run.algorithm for run in runs] == ["histogram", "network", "network", "fused"]
    assert runs[-1].scorer_metadata["weights"]["extract_noise"] < 0.15 and not runs[-1].is_transductive
    mean_ranks = api.queries(tmp_path).groupby("run")["rank"].mean()
    assert mean_ranks.idxmin() == "fused"


@pytest.fixture
def fusion_setup(example, tmp_path):
    source = load_dataset(example)
    specs = build_run_specs(["histogram"], {}, load_models(write_model(tmp_path / "m.onnx")), fuse=True)
    trial, images = source.build_trials()[0], Images(source.dataset)
    return (
        trial,
        build_training(source.dataset, trial, 0),
        [spec.create_matcher(images, spec.settings) for spec in specs],
    )


def test_empty_training_set_gives_the_mean_of_z_scores(fusion_setup):
    trial, training, matchers = fusion_setup
    empty_training = replace(training, images=trial.train[:0], people=trial.train[:0], cameras=trial.train[:0])
    for matcher in matchers:
        matcher.fit(empty_training)
    *individual, fused = (
        matcher.score(trial.queries, trial.gallery).compute_block(slice(None)) for matcher in matchers
    )
    z_scores = [(s - s.mean(axis=1, keepdims=True)) / s.std(axis=1, keepdims=True) for s in individual]
    np.testing.assert_allclose(fused, np.mean(z_scores, axis=0), atol=1e-4)


def test_fit_reads_only_training_images_and_queries_are_scored_independently(fusion_setup):
    trial, training, (*_, fused) = fusion_setup
    fused.check(training)  # samples image sizes for the feature cache's name
    read_indices = []
    fused.images.read_image = lambda image, size=None: (
        read_indices.append(image) or Images.read_image(fused.images, image, size)
    )
    fused.fit(training)
    assert read_indices and set(read_indices) <= set(trial.train) and fused.get_metadata()["validated"]
    batched, individual = (
        fused.score(q, trial.gallery).compute_block(slice(None)) for q in (trial.queries, trial.queries[:1])
    )
    assert batched.shape == (40, 40)
    np.testing.assert_allclose(individual, batched[:1], atol=1e-4)


def test_fusion_reuses_the_final_fits_of_its_components(example, tmp_path, monkeypatch):
    matcher_type, fit_sizes = get_matcher_type("lomo-xqda"), []
    fit = matcher_type.fit
    monkeypatch.setattr(matcher_type, "fit", lambda self, data: fit_sizes.append(len(data.images)) or fit(self, data))
    options = {"model": compute_cell_colors, "fuse": True, "trials": 2, "workspace": tmp_path}
    api.run(example, "lomo-xqda", **options)
    assert (len(fit_sizes), fit_sizes.count(max(fit_sizes))) == (2 * 4, 2)
    reused = api.queries(tmp_path)
    Workspace(tmp_path).remove_run("fused")
    api.run(example, "lomo-xqda", **options)  # the components' runs are finished, so the fusion fits them itself
    assert fit_sizes.count(max(fit_sizes)) == 4
    assert api.queries(tmp_path)["rank"].tolist() == reused["rank"].tolist()


def test_large_folds_fit_a_matcher_once_and_a_network_in_each(fusion_setup, monkeypatch):
    _, training, (*_, fused) = fusion_setup
    score_fold, names = fusion._score_fold, []
    monkeypatch.setattr(fusion, "_ENOUGH_VALIDATION_PAIRS", 10)
    monkeypatch.setattr(fusion, "_score_fold", lambda m, *fold: names.append(m.declared_name) or score_fold(m, *fold))
    fused.fit(training)
    assert names == ["histogram"] + ["network"] * 6 and fused.get_metadata()["validated"]


def test_postprocessing_applies_to_a_fusion(example, tmp_path):
    steps = {"centre_cameras": True, "rerank": True}
    runs = api.run(example, "histogram", model=compute_cell_colors, fuse=True, trials=1, workspace=tmp_path, **steps)
    assert (runs[-1].name, runs[-1].is_transductive) == ("fused centred re-ranked", True)
    api.run(example, "histogram", model=compute_cell_colors, fuse=True, trials=1, workspace=tmp_path)
    ranks = api.queries(tmp_path).groupby("run")["rank"].apply(list)
    assert ranks["fused"] != ranks["fused centred re-ranked"]


def test_fusion_of_one_component_is_rejected(example, tmp_path):
    with pytest.raises(api.UserError, match="two or more"):
        api.run(example, "histogram", fuse=True, workspace=tmp_path)


def test_standardization_negates_distances_and_zeroes_a_constant_row():
    distances = MatrixScores(np.array([[1.0, 3.0], [2.0, 2.0]]), higher_is_better=False)
    assert compute_standardized_block(distances, slice(None)).tolist() == [[1, -1], [0, 0]]
