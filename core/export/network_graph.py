"""The part of an exported graph from uint8 images to features: preprocessing, the network, pooling and the flip."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, compose, helper, version_converter

from core.errors import UserError
from core.export.graph_builder import MIN_OPSET, GraphBuilder
from core.networks.onnx_network import OnnxNetwork
from core.networks.preprocessing import NORMALIZATIONS

_PREFIX = "network/"
_INT64_MIN = -(2**63) + 1


def load_source_model(path: Path) -> onnx.ModelProto:
    """Load the model with its external weights, in at least MIN_OPSET, and with names that cannot collide."""
    try:
        model = onnx.load(path, format="protobuf")
        if get_opset(model) < MIN_OPSET:
            model = version_converter.convert_version(model, MIN_OPSET)
    except (DecodeError, RuntimeError, version_converter.ConvertError) as error:
        cause = f"{path.name} cannot be read as an ONNX graph of opset {MIN_OPSET} or later ({error!s:.200})."
        raise UserError(cause, "Export the network again with a current opset, and run it.") from None
    compose.add_prefix_graph(model.graph, _PREFIX, inplace=True)
    return model


def get_opset(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def add_feature_extraction(
    builder: GraphBuilder,
    images: str,
    source: onnx.ModelProto,
    network: OnnxNetwork,
    preprocessing: str,
    uses_flip: bool,
    dimension_count: int,
) -> str:
    """Map (N, height, width, 3) uint8 RGB to (N, dimension_count) float32, for any N.

    A Scan calls the network once per view and fixed-size batch, so its weights are stored once.
    """
    add, shape = builder.add_node, [3, *network.size]
    planes = add("Transpose", images, perm=[0, 3, 1, 2])
    if uses_flip:
        planes = add("Concat", planes, add("Slice", planes, [-1], [_INT64_MIN], [3], [-1]), axis=0)
    has_fixed_batch = network.has_fixed_batch or network.batch_size == 1
    if not (uses_flip or has_fixed_batch):
        return add("Reshape", _add_network(builder, planes, source, network, preprocessing), [-1, dimension_count])
    count = add("Gather", add("Shape", planes), 0)
    if has_fixed_batch:  # the last batch is padded with repeated images
        size = network.batch_size
        padded_count = add("Mul", add("Div", add("Add", count, size - 1), size), size)
        planes = add("Gather", planes, add("Mod", add("Range", 0, padded_count, 1), count))
    batches = add("Reshape", planes, [-1, network.batch_size, *shape] if has_fixed_batch else [2, -1, *shape])
    body = GraphBuilder(builder.opset, counter=builder.counter)
    rows = body.add_node("Reshape", _add_network(body, "batch", source, network, preprocessing), [-1, dimension_count])
    graph = body.build_graph(
        "network",
        [helper.make_tensor_value_info("batch", TensorProto.UINT8, [None, *shape])],
        [helper.make_tensor_value_info(rows, TensorProto.FLOAT, [None, dimension_count])],
    )
    features = add("Reshape", add("Scan", batches, body=graph, num_scan_inputs=1), [-1, dimension_count])
    features = add("Slice", features, [0], add("Reshape", count, [1]), [0])
    if uses_flip:
        features = builder.add_reduction("ReduceMean", add("Reshape", features, [2, -1, dimension_count]), [0])
    return add("Reshape", features, [-1, dimension_count])


def _add_network(
    builder: GraphBuilder, planes: str, source: onnx.ModelProto, network: OnnxNetwork, preprocessing: str
) -> str:
    """The equivalent of `OnnxNetwork.extract_features` for (batch, 3, height, width) uint8 RGB."""
    add = builder.add_node
    mean, std = np.array(NORMALIZATIONS[preprocessing.removesuffix("-bgr")])[..., None, None]
    values = add("Div", add("Sub", add("Cast", planes, to=TensorProto.FLOAT), mean), std)
    if preprocessing.endswith("-bgr"):
        values = add("Gather", values, [2, 1, 0], axis=1)
    if network.channels_last:
        values = add("Transpose", values, perm=[0, 2, 3, 1])
    input_type = helper.np_dtype_to_tensor_dtype(np.dtype(network.input_dtype))
    add("Cast", values, to=input_type, output=_PREFIX + network.input_name)
    builder.nodes += source.graph.node
    builder.initializers += source.graph.initializer
    builder.sparse_initializers += source.graph.sparse_initializer
    output = add("Cast", _PREFIX + network.output_name, to=TensorProto.FLOAT)
    if network.pooling == "first_token":
        return add("Gather", output, 0, axis=1)
    if network.pooling != "none":
        return builder.add_reduction("ReduceMean", output, [1, 2] if network.pooling == "mean_nhwc" else [2, 3])
    return output
