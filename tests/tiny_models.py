"""Small generated ONNX models, whose features are an image's mean colors in a grid of cells."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIZE = (32, 16)
CELLS = (8, 2)
IMAGENET = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])


def compute_cell_colors(images):
    """The models' expected output for (images, height, width, 3) RGB."""
    count, height, width, _ = images.shape
    cells = images.reshape(count, CELLS[0], height // CELLS[0], CELLS[1], width // CELLS[1], 3).mean(axis=(2, 4))
    return cells.transpose(0, 3, 1, 2).reshape(count, -1) / 255 - 0.5


def write_model(
    path,
    batch_size="batch",
    size=SIZE,
    channels_last=False,
    dtype=np.float32,
    scaling=IMAGENET,
    bgr=False,
    extra_nodes=(),
    outputs=("features",),
    weights_file=None,
):
    """The model inverts its preprocessing, so any other preprocessing gives wrong features."""
    constants = {
        "divisors": np.reshape(scaling[1], (3, 1, 1)) / 255,
        "offsets": np.reshape(scaling[0], (3, 1, 1)) / 255 - 0.5,
        "low": -0.5,
        "high": 0.5,
        "zero": 0,
        "mixing": np.eye(48),
        "classes": np.ones((48, 7)),
    }
    constants = {name: np.asarray(values, np.float32) for name, values in constants.items()}
    constants |= {"order": np.array([2, 1, 0] if bgr else [0, 1, 2]), "one_row": np.array([1, 48])}
    kernel = [SIZE[0] // CELLS[0], SIZE[1] // CELLS[1]]
    node = helper.make_node
    nodes = [
        node("Cast", ["images"], ["floats"], to=onnx.TensorProto.FLOAT),
        node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        node("Gather", ["planes", "order"], ["rgb"], axis=1),
        node("Mul", ["rgb", "divisors"], ["scaled"]),
        node("Add", ["scaled", "offsets"], ["shifted"]),
        node("Clip", ["shifted", "low", "high"], ["clipped"]),
        node("AveragePool", ["clipped"], ["cells"], kernel_shape=kernel, strides=kernel),
        node("Flatten", ["cells"], ["flat"]),
        node("MatMul", ["flat", "mixing"], ["features"]),
        *(node(operator, list(inputs), [name]) for name, operator, *inputs in extra_nodes),
    ]
    shape = [batch_size, *size, 3] if channels_last else [batch_size, 3, *size]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("images", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"location": "a note that names no file"})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=weights_file is not None, location=weights_file)
    return path
