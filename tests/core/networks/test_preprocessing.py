import shlex

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from core import api
from core.formatting.commands import format_command_with_step
from core.formatting.preprocessing import format_preprocessing_name
from core.networks.base import InferenceOptions
from core.networks.onnx_model import OnnxModel
from core.networks.preprocessing import resample_image
from core.workspace.workspace import Workspace
from tests.tiny_models import IMAGENET, SIZE, write_model

RNG = np.random.default_rng(0)
MEAN, STD = (values.reshape(3, 1, 1) for values in IMAGENET)
IMAGES = RNG.integers(0, 256, (2, *SIZE, 3), np.uint8)
POOL = ("AveragePool", {"kernel_shape": [4, 4], "strides": [4, 4]})


def write_chain(path, layers, output_indices=(-1,)):
    """Each layer is an operator, with a constant operand or its attributes, applied to the previous output."""
    nodes, constants = [], []
    for index, (operator, argument) in enumerate(layers):
        is_operand = not isinstance(argument, dict)
        constants += [numpy_helper.from_array(np.asarray(argument, np.float32), f"c{index}")] if is_operand else []
        inputs = [f"t{index}", f"c{index}"][: 1 + is_operand]
        nodes.append(helper.make_node(operator, inputs, [f"t{index + 1}"], **({} if is_operand else argument)))
    images = helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, ["n", 3, *SIZE])
    outputs = [helper.make_tensor_value_info(nodes[i].output[0], onnx.TensorProto.FLOAT, None) for i in output_indices]
    graph = helper.make_graph(nodes, "chain", [images], outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return OnnxModel(path).load_network(InferenceOptions())


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([], None),
        ([("Mul", STD / 255), ("Add", -0.01)], None),
        ([("Sub", MEAN), ("Div", STD)], "0-255"),
        ([("Sub", MEAN[::-1])], "0-255-bgr"),
        ([("Mul", 1 / 255)], "0-255"),
        ([("Sub", MEAN / 255), ("Div", STD / 255)], "0-1"),
        ([("Mul", 2), ("Sub", 1)], "0-1"),
        ([("Relu", {}), ("Sub", MEAN)], None),
    ],
)
def test_a_normalization_in_the_graph_implies_the_preprocessing(tmp_path, layers, expected):
    assert write_chain(tmp_path / "m.onnx", [*layers, POOL]).graph_preprocessing == expected


@pytest.mark.parametrize(("head", "expected"), [(("MatMul", np.ones((96, 64))), "t2"), (("LpNormalization", {}), "t3")])
def test_a_linear_layer_on_another_output_gives_logits(tmp_path, head, expected):
    network = write_chain(tmp_path / "m.onnx", [POOL, ("Flatten", {}), head], (2, 1))
    assert network.get_metadata()["output"] == expected


def test_a_channels_last_map_is_pooled_over_its_spatial_axes(tmp_path):
    network = write_chain(tmp_path / "m.onnx", [POOL, ("Transpose", {"perm": [0, 2, 3, 1]})])
    np.testing.assert_allclose(network.extract_features(IMAGES, "0-255"), IMAGES.mean(axis=(1, 2)), rtol=1e-5)


@pytest.mark.parametrize("shape", [(16, 160), (320, 8), (100, 70), (20, 10)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_both_axes_are_resampled_as_pillow_does(shape, interpolation):
    image = RNG.integers(0, 256, (*shape, 3), np.uint8)
    expected = Image.fromarray(image).resize(SIZE[::-1], Image.Resampling[interpolation.upper()])
    assert abs(resample_image(image, SIZE, interpolation) - np.asarray(expected, int)).max() <= 1


def test_a_wrong_input_range_is_detected_without_labels(example, tmp_path):
    """The leading Relu hides the normalization, and discards most of an ImageNet-scaled input."""
    stripes = ("AveragePool", {"kernel_shape": [2, 16], "strides": [2, 16]})
    layers = [("Relu", {}), ("Sub", 10), ("Relu", {}), stripes, ("Flatten", {})]
    write_chain(tmp_path / "raw.onnx", layers)
    (run,) = api.run(example, model=tmp_path / "raw.onnx", trials=3, workspace=tmp_path / "w")
    assert format_preprocessing_name(run.scorer_metadata).startswith(
        "Input convention: 0-255 (a label-free check on perturbed copies found a gross mismatch with imagenet)."
    )


def test_preprocessing_is_reported_and_carried_by_a_suggested_command(example, tmp_path):
    options = {"model": write_model(tmp_path / "m.onnx"), "trials": 1, "workspace": tmp_path / "w"}
    api.run(example, name="a", **options)
    settings = {"convention": "signed", "interpolation": "nearest", "rerank.k1": 5}
    (metadata,) = api.run(example, name="b", settings=settings, rerank=True, **options)
    assert [record["preprocessing"]["convention"] for record in api.summary(tmp_path / "w")] == ["imagenet", "signed"]
    findings = repr(api.compare("a", "b", workspace=tmp_path / "w"))
    assert "a has convention=imagenet, interpolation=bilinear, and b has convention=signed" in findings

    command = format_command_with_step(Workspace(tmp_path / "w").get_run("b"), "centre_cameras", tmp_path / "w")
    arguments = shlex.split(command)
    assert "--like b --centre-cameras --rerank" in command and arguments[-2:] == ["--workspace", str(tmp_path / "w")]
    suggested_settings = [arguments[index + 1] for index, flag in enumerate(arguments) if flag == "--set"]
    assert api.run(example, settings=suggested_settings, rerank=True, **options)[0].key == metadata.key
