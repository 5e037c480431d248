"""What an ONNX graph's structure reveals: the input range that it normalizes, and which outputs are logits."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx

from core.arrays import Array

_VALUE_PRESERVING_OPERATORS = {
    "Cast",
    "DequantizeLinear",
    "Identity",
    "QuantizeLinear",
    "Reshape",
    "Resize",
    "Transpose",
}
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])


class OnnxGraph:
    """The nodes in topological order, and the constants with one value, or one per color channel."""

    def __init__(self, path: Path) -> None:
        is_protobuf = path.suffix.lower() != ".ort"  # ONNX Runtime also loads its own FlatBuffers format
        graph = onnx.load(path, "protobuf", load_external_data=False).graph if is_protobuf else onnx.GraphProto()
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                tensors[node.output[0]] = node.attribute[0].t
            elif node.op_type in ("Cast", "Identity", "Reshape", "Unsqueeze") and node.input[0] in tensors:
                tensors[node.output[0]] = tensors[node.input[0]]
        self._nodes = graph.node
        self._constants: dict[str, Array] = {
            name: onnx.numpy_helper.to_array(tensor, str(path.parent)).ravel()
            for name, tensor in tensors.items()
            if math.prod(tensor.dims) in (1, 3)
        }

    def infer_preprocessing(self, input_name: str) -> str | None:
        """Return the preprocessing implied by an affine normalization at the graph's input, if there is one."""
        name, scale, offset, is_reversed = input_name, np.ones(3), np.zeros(3), False
        for node in self._nodes:
            if name not in node.input or node.op_type == "Shape":
                continue
            operands = [self._constants[other] for other in node.input if other in self._constants]
            match node.op_type, operands:
                case "Add", [value]:
                    offset = offset + value
                case "Sub", [value] if node.input[0] == name:
                    offset = offset - value
                case "Mul", [value] if value.all():
                    scale, offset = scale * value, offset * value
                case "Div", [value] if value.all():
                    scale, offset = scale / value, offset / value
                case "BatchNormalization", [_, _, mean, variance] if (variance > 0).all():
                    scale, offset = scale / np.sqrt(variance), (offset - mean) / np.sqrt(variance)
                    break
                case "Gather", [order] if order.tolist() == [2, 1, 0]:
                    scale, offset, is_reversed = scale[::-1], offset[::-1], not is_reversed
                case "Gather", [order] if order.tolist() == [0, 1, 2]:
                    pass
                case operator, _ if operator not in _VALUE_PRESERVING_OPERATORS:
                    break
            name = node.output[0]
        mean, std = (values[::-1] if is_reversed else values for values in (-offset / scale, 1 / abs(scale)))
        if (mean > 20).all() or (std > 20).all():
            preprocessing, mean = "0-255", mean / 255
        elif ((abs(mean - 0.5) < 0.2) & (std <= 1)).all() or np.allclose(std, 1 / 255):
            preprocessing = "0-1"
        else:
            return None
        return preprocessing + ("-bgr" if np.allclose(mean, _IMAGENET_MEAN[::-1], atol=0.01) else "")

    def find_logits(self, vector_outputs: Collection[str]) -> set[str]:
        """Return the outputs whose last linear layer reads another output, or the layers that compute it."""
        layers: dict[str, int] = defaultdict(int)  # per tensor, a bit mask of the linear layers upstream
        last_layer_inputs: dict[str, int] = {}  # per tensor, that mask at the input of its last linear layer
        for index, node in enumerate(self._nodes):
            upstream = 0
            for name in node.input:
                upstream |= layers[name]
            inherited = [last_layer_inputs[name] for name in node.input if name in last_layer_inputs]
            is_linear = bool(re.search("MatMul|Gemm|Conv", node.op_type))
            for name in node.output:
                layers[name] = upstream | is_linear << index
                if is_linear or (inherited and node.op_type != "Concat"):
                    last_layer_inputs[name] = upstream if is_linear else inherited[0]
        return {
            name
            for name in vector_outputs
            if name in last_layer_inputs
            and any(other != name and not layers[other] & ~last_layer_inputs[name] for other in vector_outputs)
        }
