"""Appends ONNX nodes to a graph. The operators used have the same meaning in every opset from MIN_OPSET on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from core.arrays import Array

MIN_OPSET = 11

type Operand = str | Array | list[int] | float
"""A tensor name, or a constant. Floating-point constants become float32, and integers int64."""


@dataclass
class GraphBuilder:
    """Each `add_` method returns the name of its result."""

    opset: int
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    initializers: list[onnx.TensorProto] = field(default_factory=list)
    sparse_initializers: list[onnx.SparseTensorProto] = field(default_factory=list)
    counter: Iterator[int] = field(default_factory=itertools.count)

    def create_name(self, stem: str) -> str:
        return f"{stem}_{next(self.counter)}"

    def add_node(self, operator: str, *operands: Operand, output: str | None = None, **attributes: Any) -> str:
        inputs = [value if isinstance(value, str) else self._add_constant(value) for value in operands]
        outputs = [output or self.create_name(operator)]
        outputs += [self.create_name("indices")] if operator == "TopK" else []
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0]

    def add_reduction(self, operator: str, values: str, axes: list[int]) -> str:
        """The reduced axes are kept. `axes` became an input in opset 18."""
        return self.add_node(operator, values, axes) if self.opset >= 18 else self.add_node(operator, values, axes=axes)

    def add_normalization(self, rows: str) -> str:
        return self.add_node("LpNormalization", rows, axis=1, p=2)

    def build_graph(self, name: str, inputs: list[Any], outputs: list[Any]) -> onnx.GraphProto:
        return helper.make_graph(
            self.nodes, name, inputs, outputs, self.initializers, sparse_initializer=self.sparse_initializers
        )

    def _add_constant(self, value: Operand) -> str:
        array, name = np.asarray(value), self.create_name("constant")
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name
