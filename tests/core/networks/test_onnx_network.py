import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from core.errors import UserError
from core.networks.base import InferenceOptions
from core.networks.loading import load_models
from core.networks.onnx_model import OnnxModel
from core.pipeline.specs import build_run_specs
from tests.command_line import ENVIRONMENT
from tests.tiny_models import SIZE, compute_cell_colors, write_model

IMAGES = np.random.default_rng(0).integers(0, 256, (7, *SIZE, 3), np.uint8)
NO_SCALING = [0] * 3, [1] * 3


def extract_features(model, preprocessing="imagenet", **options):
    network = model.load_network(InferenceOptions(**options))
    starts = range(0, len(IMAGES), network.batch_size)
    return np.concatenate([network.extract_features(IMAGES[n : n + network.batch_size], preprocessing) for n in starts])


@pytest.mark.parametrize(
    ("export_options", "options"),
    [
        ({}, {}),
        ({"batch_size": 1}, {}),
        ({"batch_size": 5}, {}),
        ({"channels_last": True}, {}),
        ({"dtype": np.float16}, {}),
        (
            {"dtype": np.uint8, "scaling": NO_SCALING, "channels_last": True, "bgr": True},
            {"preprocessing": "0-255-bgr"},
        ),
        ({"bgr": True}, {"preprocessing": "imagenet-bgr"}),
        ({"scaling": ([127.5] * 3, [127.5] * 3)}, {"preprocessing": "signed"}),
        ({"size": ("height", "width")}, {"size": SIZE}),
        ({"weights_file": "model.onnx.data"}, {}),
        ({"weights_file": "w" * 200}, {}),
        (
            {
                "extra_nodes": [("a", "MatMul", "flat", "classes"), ("b", "Identity", "flat")],
                "outputs": ("a", "features"),
            },
            {},
        ),
        (
            {
                "extra_nodes": [("logits", "Neg", "flat"), ("b", "Identity", "flat")],
                "outputs": ("logits", "cells", "b"),
            },
            {},
        ),
        ({"extra_nodes": [("a", "Neg", "flat"), ("b", "Identity", "flat")], "outputs": ("a", "b")}, {"output": "b"}),
        ({"extra_nodes": [("traced", "Reshape", "flat", "one_row")], "outputs": ("traced",)}, {}),
    ],
)
def test_all_export_variants_give_the_same_features(tmp_path, export_options, options):
    model = OnnxModel(write_model(tmp_path / "model.onnx", **export_options))
    np.testing.assert_allclose(extract_features(model, **options), compute_cell_colors(IMAGES), atol=1e-3)


def test_a_feature_map_is_averaged(tmp_path):
    model = OnnxModel(write_model(tmp_path / "model.onnx", outputs=("cells",)))
    np.testing.assert_allclose(
        extract_features(model), compute_cell_colors(IMAGES).reshape(7, 3, -1).mean(axis=2), atol=1e-5
    )
    assert model.load_network(InferenceOptions()).get_metadata()["output"] == "cells, averaged"


def test_model_is_identified_by_content_and_pickled_with_its_weights(tmp_path):
    path = write_model(tmp_path / "a" / "model.onnx", weights_file="weights")
    copied_path = shutil.copytree(path.parent, tmp_path / "b") / "model.onnx"
    assert len(load_models([path, copied_path])) == 1
    (copied_path.parent / "weights").write_bytes((copied_path.parent / "weights").read_bytes()[::-1])
    assert [model.label for model in load_models([path, copied_path])] == ["a model", "b model"]
    model = OnnxModel(path)
    assert model.size_bytes == sum(file.stat().st_size for file in path.parent.iterdir())
    pickled = pickle.dumps(model)
    shutil.rmtree(path.parent)
    unpickled = pickle.loads(pickled)
    assert unpickled == model
    np.testing.assert_allclose(extract_features(unpickled), compute_cell_colors(IMAGES), atol=1e-5)


def test_model_path_expands_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = write_model(tmp_path / "model.onnx")
    assert load_models("~/model.onnx")[0].path == load_models({"label": "~/model.onnx"})[0].path == path


@pytest.mark.parametrize("size", ["32,16", "32x16", (32, 16)])
def test_size_setting_is_one_size(tmp_path, size):
    models = load_models(write_model(tmp_path / "model.onnx", size=("height", "width")))
    (spec,) = build_run_specs([], {"size": size}, models)
    assert spec.settings.size == "32x16"


def write_text_model(path):
    tokens, out = (helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["n", 77]) for name in ("tokens", "out"))
    graph = helper.make_graph([helper.make_node("Identity", ["tokens"], ["out"])], "text", [tokens], [out])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (lambda path: None, {}, "does not exist"),
        (lambda path: path.touch(), {}, "is empty"),
        (lambda path: path.write_bytes(write_model(path).read_bytes()[:500]), {}, "not an ONNX model"),
        (
            lambda path: write_model(path, weights_file="w.data").with_name("w.data").unlink(),
            {},
            "w.data, which is not",
        ),
        (write_text_model, {}, "'tokens'.* one batch of color images"),
        (write_model, {"size": (64, 32)}, "fixed input size of 32x16"),
        (write_model, {"output": "nothing"}, "Set output to: features"),
        (lambda path: write_model(path, size=("h", "w")), {}, "fails on images of 256x128.* Set its training size"),
        (
            lambda path: write_model(path, extra_nodes=[("n", "ReduceSum", "flat")], outputs=("n",)),
            {},
            "no output with one vector per image",
        ),
        (lambda path: write_model(path, dtype=np.uint8), {"preprocessing": "0-1"}, "takes uint8 input"),
    ],
)
def test_unsuitable_model_raises_an_error_that_names_it(tmp_path, capfd, write, options, message):
    write(tmp_path / "model.onnx")
    with pytest.raises(UserError, match=f"model.onnx.*{message}"):
        extract_features(OnnxModel(tmp_path / "model.onnx"), **options)
    assert capfd.readouterr().err == ""


def test_remote_provider_is_rejected(tmp_path):
    with pytest.raises(UserError, match="no provider named 'azure'"):
        extract_features(OnnxModel(write_model(tmp_path / "model.onnx")), provider="azure")


def test_cuda_libraries_are_preloaded_before_the_session_starts(tmp_path, monkeypatch):
    from core.networks.onnx_network import onnxruntime

    calls, create_session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload"))

    def create_cpu_session(path, options, **_):
        calls.append("session")
        return create_session(path, options, providers=["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "InferenceSession", create_cpu_session)
    with pytest.raises(UserError, match="libraries or its device driver"):
        extract_features(OnnxModel(write_model(tmp_path / "model.onnx")), provider="cuda")
    assert calls == ["preload", "session"]


def test_an_overwritten_gpu_build_is_reported(tmp_path, monkeypatch):
    builds = {"onnxruntime": ["onnxruntime-gpu", "onnxruntime"]}
    monkeypatch.setattr("core.networks.onnx_network.packages_distributions", lambda: builds)
    with pytest.raises(UserError, match="onnxruntime and onnxruntime-gpu are both installed"):
        extract_features(OnnxModel(write_model(tmp_path / "model.onnx")), provider="cuda")


def test_running_a_model_writes_no_telemetry_file(tmp_path):
    """By default, ONNX Runtime writes a device identifier under the home directory."""
    home = tmp_path / "home"
    home.mkdir()
    environment = {key: value for key, value in ENVIRONMENT.items() if not key.startswith(("ORT_", "XDG_"))}
    code = (
        "import sys, numpy; from core import api; from core.networks.loading import load_models;"
        "from core.networks.base import InferenceOptions; api.run;"
        "network = load_models(sys.argv[1])[0].load_network(InferenceOptions());"
        "print(network.extract_features(numpy.zeros((1, 32, 16, 3), 'uint8'), 'imagenet').shape)"
    )
    command = [sys.executable, "-c", code, write_model(tmp_path / "model.onnx")]
    process = subprocess.run(command, env=environment | {"HOME": str(home)}, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("(1, 48)\n", "")
    assert list(home.rglob("*")) == []


def test_model_file_modified_after_hashing_is_rejected(tmp_path):
    model = OnnxModel(write_model(tmp_path / "model.onnx"))
    write_model(tmp_path / "model.onnx", batch_size=1)
    with pytest.raises(UserError, match="changed while"):
        model.load_network(InferenceOptions())
