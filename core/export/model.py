"""Builds model.onnx, whose two outputs have the run's score as their dot product."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from core import __version__
from core.arrays import Array
from core.errors import UserError
from core.export.graph_builder import GraphBuilder
from core.export.network_graph import add_feature_extraction, get_opset, load_source_model
from core.matchers.network import NetworkMatcher
from core.networks.onnx_model import OnnxModel
from core.networks.onnx_network import OnnxNetwork
from core.pipeline.replay import Replay
from core.postprocess.chain import FeatureChain
from core.postprocess.whitening import Whitening
from core.ranking.scores import FeatureScores, estimate_median

OUTPUT_NAMES = ["query_embedding", "gallery_embedding"]
_DEFAULT_OPSET, _MIN_IR_VERSION = 17, 8
_MAX_MODEL_BYTES = 2**31 - 2**24  # protobuf's limit, less a margin for the nodes


def list_cameras(replay: Replay) -> list[str]:
    """The labels by index. Index -1 is an unlisted camera; it is listed as "" if the run has unlabeled images."""
    return sorted(set(replay.dataset.cameras), key=lambda label: (not label, label))


def build_model(replay: Replay) -> bytes:
    """An imported run's model takes `embeddings` instead of `images`."""
    features, matcher = replay.matcher_scores, replay.matcher
    assert isinstance(features, FeatureScores)
    dimension_count, camera_count = features.gallery.shape[1], int(replay.dataset.camera_codes.max()) + 1
    source = onnx.ModelProto(opset_import=[helper.make_opsetid("", _DEFAULT_OPSET)])
    if isinstance(matcher, NetworkMatcher):
        model = replay.models[0]
        assert isinstance(model, OnnxModel)
        _check_size(model.size_bytes)
        source = load_source_model(model.path)
    builder = GraphBuilder(get_opset(source))
    # The lookup maps -1 to the last index, and makes ONNX Runtime reject an index out of range.
    transforms = _Transforms(builder, builder.add_node("Gather", np.arange(camera_count + 1), "camera"), camera_count)
    if isinstance(matcher, NetworkMatcher):
        network = matcher.extractor.network
        assert isinstance(network, OnnxNetwork)
        metadata = matcher.get_metadata()
        first_input = helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", *network.size, 3])
        rows = add_feature_extraction(
            builder, "images", source, network, metadata["convention"], metadata["mirror"], dimension_count
        )
        if adaptation := matcher.adaptation:
            rows = transforms.add_centering(rows, adaptation.means)
            rows = transforms.add_whitening(rows, adaptation.whitening, adaptation.ridge)
    else:
        rows = "embeddings"
        first_input = helper.make_tensor_value_info(rows, TensorProto.FLOAT, ["N", dimension_count])
    default_chain = FeatureChain(replay.dataset, replay.trial, features.gallery, features.metric)
    chain = next(iter(replay.postprocessor.chains), default_chain)
    for name, value in zip(OUTPUT_NAMES, transforms.add_chain(rows, chain), strict=True):
        builder.add_node("Identity", value, output=name)
    _check_size(sum(len(tensor.raw_data) for tensor in builder.initializers))
    width = dimension_count + (0 if chain.metric == "cosine" else 2)
    graph = builder.build_graph(
        "reidlens",
        [first_input, helper.make_tensor_value_info("camera", TensorProto.INT64, ["N"])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", width]) for name in OUTPUT_NAMES],
    )
    options: dict[str, Any] = {"producer_name": "ReID Lens", "producer_version": __version__}
    options |= {"opset_imports": list(source.opset_import), "functions": list(source.functions)}
    return helper.make_model(graph, ir_version=max(source.ir_version, _MIN_IR_VERSION), **options).SerializeToString()


def _check_size(byte_count: int) -> None:
    if byte_count > _MAX_MODEL_BYTES:
        raise UserError(
            f"The weights take {byte_count / 2**30:.1f} GiB, but one ONNX file holds less than 2 GiB.",
            "Import the network's features, and export that run's transforms alone.",
        )


class _Transforms:
    """The ONNX equivalents of the fitted transforms. `cameras` names a tensor of indices from 0 to `camera_count`."""

    def __init__(self, builder: GraphBuilder, cameras: str, camera_count: int) -> None:
        self._builder, self._add, self._cameras = builder, builder.add_node, cameras
        self._camera_codes = [*range(camera_count), -1]

    def add_chain(self, rows: str, chain: FeatureChain) -> tuple[str, str]:
        """Return the query and gallery embeddings."""
        builder, add = self._builder, self._add
        if centering := chain.centering:
            rows = self.add_centering(rows, centering.means)
            for code, whitening in centering.whitenings.items():  # each matrix multiplies only its camera's rows
                is_selected = add("Equal", self._cameras, self._camera_codes.index(code))
                indices = add("Transpose", add("NonZero", is_selected))
                selected = add("Gather", rows, add("Reshape", indices, [-1]))
                rows = add("ScatterND", rows, indices, self.add_whitening(selected, whitening, centering.ridge))
        if chain.metric == "euclidean":  # -|q - g|^2 = 2 q.g - |q|^2 - |g|^2; the shift limits cancellation
            rows = add("Sub", rows, estimate_median(chain.gallery))
            offsets = add("Neg", builder.add_reduction("ReduceSumSquare", rows, [1]))
            return self._append_offsets(add("Mul", rows, 2.0), rows, offsets)
        rows = builder.add_normalization(rows)
        if not (normalization := chain.normalization):
            return rows, rows
        nearest = add("TopK", add("MatMul", rows, normalization.cohort.T), [normalization.neighbor_count])
        return self._append_offsets(rows, rows, add("Mul", builder.add_reduction("ReduceMean", nearest, [1]), -0.5))

    def add_centering(self, rows: str, means: Mapping[int, Array]) -> str:
        rows = self._builder.add_normalization(rows)
        if not means:
            return rows
        average = np.mean(list(means.values()), axis=0)
        table = np.stack([means.get(code, average) for code in self._camera_codes])
        return self._builder.add_normalization(self._add("Sub", rows, self._add("Gather", table, self._cameras)))

    def add_whitening(self, rows: str, whitening: Whitening, ridge: float) -> str:
        """Uses one square matrix, or its two factors if they are smaller."""
        add, axes = self._add, whitening.axes
        scaled_axes = axes * whitening.compute_shrinkage(ridge)
        if 2 * axes.shape[1] >= len(axes):
            rows = add("MatMul", rows, np.eye(len(axes)) - scaled_axes @ axes.T)
        elif axes.size:
            rows = add("Sub", rows, add("MatMul", add("MatMul", rows, scaled_axes), axes.T))
        return self._builder.add_normalization(rows)

    def _append_offsets(self, queries: str, gallery: str, offsets: str) -> tuple[str, str]:
        """Append two dimensions, so that the dot product includes both images' offsets."""
        ones = self._add("Expand", 1.0, self._add("Shape", offsets))
        return self._add("Concat", queries, offsets, ones, axis=1), self._add("Concat", gallery, ones, offsets, axis=1)
