import hashlib
import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from core import api
from core.datasets.synthetic.street import write_street_sequence
from core.errors import UserError
from core.export import model as model_module
from core.formatting.model_export import format_model_export
from core.networks.onnx_network import create_session
from core.pipeline.replay import Replay
from core.workspace.workspace import Workspace
from tests.command_line import run_command
from tests.tiny_models import SIZE, compute_cell_colors, write_model


def make_features(count=2400, dimension_count=16):
    """Synthetic features of 40 identities in two cameras. The gallery is large enough for whitening."""
    indices, rng = np.arange(count), np.random.default_rng(0)
    person_ids, cameras = 1 + indices % 40, indices // 40 % 2
    values = rng.normal(size=(41, dimension_count))[person_ids] + rng.normal(size=(count, dimension_count))
    arrays = {"f": (values + cameras[:, None]).astype(np.float32), "label": person_ids, "cam": cameras}
    subsets = {"query": slice(0, 160), "gallery": slice(160, None)}
    return {f"{role}_{key}": array[rows] for role, rows in subsets.items() for key, array in arrays.items()}


def run_session(directory, **inputs):
    return create_session(directory / "model.onnx", "CPUExecutionProvider").run(None, inputs)


@pytest.mark.parametrize(
    ("model_options", "run_options"),
    [
        ({"weights_file": "weights.data"}, {"settings": {"metric": "euclidean"}}),
        ({}, {"settings": {"adapt": True}, "centre_cameras": True, "normalize_scores": True}),
        ({"batch_size": 3, "channels_last": True, "dtype": np.float16}, {"settings": {"mirror": True}}),
        ({"extra_nodes": [("row", "Reshape", "features", "one_row")], "outputs": ["row"]}, {}),
        ({"bgr": True, "outputs": ["cells"]}, {"settings": {"convention": "imagenet-bgr"}, "normalize_scores": True}),
    ],
)
def test_exported_model_reproduces_the_run_at_any_batch_size(example, tmp_path, model_options, run_options):
    path = write_model(tmp_path / "m.onnx", **model_options)
    (run,) = api.run(example, model=path, trials=2, workspace=tmp_path, **run_options)
    policy = api.export_model(run, tmp_path / "out", tmp_path, trial=2)
    assert policy == json.loads((tmp_path / "out/policy.json").read_text())
    assert policy["model_sha256"] == hashlib.sha256((tmp_path / "out/model.onnx").read_bytes()).hexdigest()
    assert (policy["input_size"], policy["trial"]) == (list(SIZE), 2)
    assert policy["verification"]["top1_agreement"] == 1
    assert policy["verification"]["max_score_difference"] < 1e-4
    onnx.checker.check_model(tmp_path / "out/model.onnx")
    images, cameras = np.random.default_rng(0).integers(256, size=(7, *SIZE, 3), dtype=np.uint8), np.arange(7) % 3 - 1
    expected = run_session(tmp_path / "out", images=images, camera=cameras)
    actual = run_session(tmp_path / "out", images=images[6:], camera=cameras[6:])
    np.testing.assert_allclose(actual, np.array(expected)[:, 6:], atol=1e-5)


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_source_opset_is_supported(example, tmp_path, opset):
    model = onnx.load(path := write_model(tmp_path / "m.onnx"))
    model.opset_import[0].version = opset
    (clip,) = (node for node in model.graph.node if node.op_type == "Clip")  # its signature differs in opset 10
    clip.CopyFrom(onnx.helper.make_node("Identity", clip.input[:1], clip.output))
    onnx.save(model, path)
    options = {"settings": {"mirror": True}, "normalize_scores": True, "trials": 1}
    policy = api.export_model(api.run(example, model=path, workspace=tmp_path, **options), tmp_path / "out", tmp_path)
    assert policy["verification"]["max_score_difference"] < 1e-5


def test_import_exports_its_transforms_and_thresholds_hold(tmp_path):
    arrays = make_features()
    run = api.import_results(arrays, centre_cameras=True, name="a", workspace=tmp_path)
    result = run_command("export-model", "a", tmp_path / "out", "--false-alarms", "5%", "--workspace", tmp_path)
    assert "holds only its transforms" in result.stdout
    policy = json.loads((tmp_path / "out/policy.json").read_text())
    queries = run_session(tmp_path / "out", embeddings=arrays["query_f"], camera=arrays["query_cam"])[0]
    gallery = run_session(tmp_path / "out", embeddings=arrays["gallery_f"], camera=arrays["gallery_cam"])[1]
    replay = Replay(Workspace(tmp_path).get_run(run))
    assert len(replay.postprocessor.chains[0].centering.whitenings) == 2
    assert (policy["mask"]["name"], policy["label_free"]["mask"]["name"]) == (
        "same-identity-same-camera",
        "other-cameras-only",
    )
    is_impostor = arrays["query_label"][:, None] != arrays["gallery_label"]
    is_other_camera = arrays["query_cam"][:, None] != arrays["gallery_cam"]
    for section, mask in (policy, is_impostor), (policy["label_free"], is_impostor & is_other_camera):
        (accept,) = (entry["accept"] for entry in section["thresholds"] if entry["gallery_size"] == 40)
        assert 0.03 <= ((queries @ gallery.T >= accept) & mask).any(axis=1).mean() <= 0.05


def test_wrong_graph_fails_verification_and_writes_nothing(tmp_path, monkeypatch):
    run = api.import_results(make_features(400), centre_cameras=True, workspace=tmp_path)
    add_chain = model_module._Transforms.add_chain
    monkeypatch.setattr(
        model_module._Transforms,
        "add_chain",
        lambda self, rows, chain: add_chain(self, rows, replace(chain, centering=None)),
    )
    with pytest.raises(UserError, match="does not reproduce"):
        api.export_model(run, tmp_path / "out", tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("step", ["rerank", "expand_neighbors"])
def test_gallery_dependent_step_is_refused_with_an_alternative(tmp_path, step):
    run = api.import_results(make_features(400), workspace=tmp_path, **{step: True})
    with pytest.raises(UserError, match="--normalize-scores instead"):
        api.export_model(run, tmp_path / "out", tmp_path)


def test_run_without_a_graph_is_refused(example, tmp_path):
    runs = api.run(example, "histogram", model=compute_cell_colors, fuse=True, trials=1, workspace=tmp_path)
    runs.append(api.import_results({"distmat": 1 - np.eye(5)}, diagonal=True, workspace=tmp_path))
    for run, cause in zip(runs, ["matcher histogram", "Python function", "fuses", "as distances"], strict=True):
        with pytest.raises(UserError, match=cause):
            api.export_model(run, tmp_path / "out", tmp_path)


def test_source_model_is_not_overwritten(example, tmp_path):
    run = api.run(example, model=write_model(tmp_path / "model.onnx"), trials=1, workspace=tmp_path)
    with pytest.raises(UserError, match="the run's own model"):
        api.export_model(run, tmp_path, tmp_path)


def test_sequence_run_records_its_gap_and_refuses_steps_that_bridge_it(tmp_path):
    write_street_sequence(tmp_path / "street")
    options = {"model": write_model(tmp_path / "m.onnx"), "workspace": tmp_path / "w"}
    policy = api.export_model(api.run(tmp_path / "street", **options), tmp_path / "out", tmp_path / "w")
    assert (policy["mask"]["name"], policy["mask"]["frame_gap"], policy["label_free"]) == ("same-camera-only", 30, None)
    for step in "expand_neighbors", "rerank":
        with pytest.raises(UserError, match="inside the frame gap"):
            api.run(tmp_path / "street", **options, **{step: True})


@pytest.mark.parametrize("is_tracker_output", [False, True])
def test_export_says_whether_its_rates_come_from_tracker_output(tmp_path, is_tracker_output):
    street = write_street_sequence(tmp_path / "street", track_count=8)
    tracks = (street / "gt/gt.txt").rename(tmp_path / "street.txt") if is_tracker_output else None
    runs = api.run(street, model=write_model(tmp_path / "m.onnx"), tracks=tracks, workspace=tmp_path / "w")
    policy = api.export_model(runs, tmp_path / "out", tmp_path / "w")
    assert policy["tracker_output"] is is_tracker_output
    assert ("not state their accuracy" in format_model_export(policy, tmp_path)) is is_tracker_output
