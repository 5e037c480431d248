"""ONNX inference. No other module may import ONNX Runtime."""

import os
import re
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import numpy as np

from core.arrays import Array
from core.errors import UserError
from core.networks.base import DEFAULT_SIZE, InferenceOptions, Network, validate_features
from core.networks.onnx_graph import OnnxGraph
from core.networks.preprocessing import AUTO_PREPROCESSING_NAMES, UINT8_PREPROCESSING_NAMES, preprocess_images

# The library sends telemetry to Microsoft, and writes a device identifier, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # for Windows, and for a program that has already imported the library

_INPUT_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_GPU_REQUIREMENT = '"onnxruntime-gpu[cuda,cudnn]"'
_MAX_BODY_PARTS = 16  # a 3-D output with more rows is a transformer's token sequence
_MAX_TOKENS = 2048


class OnnxNetwork(Network):
    """On a CPU, each thread runs small batches on a single-threaded session. That is faster than intra-op threads."""

    def __init__(self, path: Path, options: InferenceOptions) -> None:
        self._name, provider = path.name, _resolve_provider(options.provider)
        self.is_multithreaded = provider == "CPUExecutionProvider"
        self._session = create_session(path, provider)
        self._read_input_spec(options.size)
        try:
            outputs = self._run_test_batch()
        except UserError:
            if self.has_fixed_batch:
                raise
            self.batch_size = 1  # many exports declare a dynamic batch size, but reshape to the traced one
            outputs = self._run_test_batch()
        graph = OnnxGraph(path)
        if (preprocessing := graph.infer_preprocessing(self.input_name)) in self.preprocessing_names:
            self.graph_preprocessing = preprocessing
        self.output_name = self._select_output(outputs, options.output, graph)
        self.pooling = self._select_pooling(outputs[self.output_name].shape[1:])
        if len(outputs) > 1 or self.pooling != "none":
            self.output_cache_key = self.output_name, self.pooling

    def extract_features(self, images: Array, preprocessing: str) -> Array:
        image_count = len(images)
        if self.has_fixed_batch and image_count < self.batch_size:
            images = images[np.arange(self.batch_size) % image_count]
        (output,) = self._run_session(images, preprocessing, [self.output_name])
        if self.pooling == "first_token":
            output = output[:, 0]
        elif self.pooling != "none":
            output = output.mean(axis=(1, 2) if self.pooling == "mean_nhwc" else (2, 3), dtype=np.float32)
        return validate_features(output, len(images), self._name)[:image_count]

    def get_metadata(self) -> dict[str, Any]:
        suffix = {"none": "", "first_token": ", first token"}.get(self.pooling, ", averaged")
        output = {"output": self.output_name + suffix, "output_name": self.output_name, "pooling": self.pooling}
        return super().get_metadata() | output

    def _read_input_spec(self, size: tuple[int, int] | None) -> None:
        inputs = self._session.get_inputs()
        shape = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] if inputs else []
        shape = shape or [None] * 4  # an export may omit the shape
        self.channels_last = shape[-1] == 3
        channels = shape[-1] if self.channels_last or len(shape) != 4 else shape[1]
        if len(inputs) != 1 or len(shape) != 4 or channels not in (3, None) or inputs[0].type not in _INPUT_DTYPES:
            actual = " and ".join(f"'{spec.name}', a {spec.type} of shape {spec.shape}" for spec in inputs)
            raise UserError(
                f"{self._name} takes {actual or 'no input'}, not one batch of color images.",
                "Export only the image model, with an input such as [batch, 3, 256, 128].",
            )
        self.input_name, self.input_dtype = inputs[0].name, _INPUT_DTYPES[inputs[0].type]
        self.preprocessing_names = (
            UINT8_PREPROCESSING_NAMES if self.input_dtype is np.uint8 else AUTO_PREPROCESSING_NAMES
        )
        self.has_fixed_batch = shape[0] is not None
        self.batch_size = shape[0] or (4 if self.is_multithreaded else 32)
        height, width = shape[1:3] if self.channels_last else shape[2:]
        self._has_fixed_size = bool(height and width)
        self.size = height or (size or DEFAULT_SIZE)[0], width or (size or DEFAULT_SIZE)[1]
        if size and size != self.size:
            raise UserError(
                f"{self._name} has a fixed input size of {self.size[0]}x{self.size[1]}, not size={size[0]}x{size[1]}.",
                "Omit the setting, or export the model at that size.",
            )

    def _run_test_batch(self) -> dict[str, Array]:
        """Run a batch of gray images, and return the outputs that have one vector per image."""
        names, batch_size = [output.name for output in self._session.get_outputs()], self.batch_size
        images, outputs = np.full((batch_size, *self.size, 3), 128, np.uint8), {}
        for name, output in zip(names, self._run_session(images, self.preprocessing_names[0], names), strict=True):
            if isinstance(output, np.ndarray):
                rows = output[None] if output.ndim == batch_size == 1 else output
                if rows.shape[:1] == (batch_size,) and rows.size > batch_size:
                    outputs[name] = rows
        if not outputs:
            raise UserError(
                f"{self._name} has no output with one vector per image. Its outputs are {', '.join(names)}.",
                "Export the model up to its feature layer.",
            )
        return outputs

    def _select_output(self, outputs: dict[str, Array], requested: str | None, graph: OnnxGraph) -> str:
        """Select by name, shape and graph, not by accuracy, which would favor logits on the training identities."""
        logits = graph.find_logits([name for name, rows in outputs.items() if rows[0].squeeze().ndim == 1])

        def get_priority(name: str) -> tuple[bool, ...]:
            values = outputs[name][0]
            return (
                values.dtype.kind == "f",
                not re.search("logit|class|prob|score|pred|softmax", name, re.IGNORECASE),
                name not in logits or bool(re.search("feat|emb", name, re.IGNORECASE)),
                values.squeeze().ndim == 1,
                bool(re.search("feat|emb|pool|repr|desc", name, re.IGNORECASE)),
                values.size % 32 == 0,  # typical of layer widths, but not of class counts
            )

        if requested is None:
            return max(outputs, key=get_priority)
        if requested not in outputs:
            raise UserError(f"{self._name} has no output '{requested}'.", f"Set output to: {', '.join(outputs)}.")
        return requested

    def _select_pooling(self, shape: tuple[int, ...]) -> str:
        """A feature map's layout can differ from the input's. Its spatial axes have the input's aspect ratio."""

        def get_mismatch(height: int, width: int, channel_count: int) -> tuple[bool, float, int]:
            aspect_error = abs(np.log(height * self.size[1] / (width * self.size[0])))
            return height > self.size[0] or width > self.size[1], aspect_error, -channel_count

        if len(shape) == 3 and min(shape) > 1:
            return "mean_nhwc" if get_mismatch(*shape) < get_mismatch(shape[1], shape[2], shape[0]) else "mean_nchw"
        if len(shape) == 2 and min(shape) > _MAX_BODY_PARTS and max(shape) <= _MAX_TOKENS:
            return "first_token"
        return "none"

    def _run_session(self, images: Array, preprocessing: str, output_names: list[str]) -> list[Any]:
        if self.input_dtype is np.uint8 and preprocessing not in UINT8_PREPROCESSING_NAMES:
            allowed = " or ".join(UINT8_PREPROCESSING_NAMES)
            raise UserError(f"{self._name} takes uint8 input, so convention must be {allowed}, not {preprocessing}.")
        batch = preprocess_images(images, preprocessing, self.channels_last, self.input_dtype)
        try:
            return self._session.run(output_names, {self.input_name: batch})
        except Exception as error:  # the library's exceptions have no common base class
            raise UserError(
                f"{self._name} fails on images of {self.size[0]}x{self.size[1]} ({_format_runtime_error(error)}).",
                "Export it again." if self._has_fixed_size else "Set its training size, as in size=224x224.",
            ) from None


def _resolve_provider(name: str) -> str:
    providers = {
        provider.removesuffix("ExecutionProvider").lower(): provider
        for provider in onnxruntime.get_available_providers()
        if provider != "AzureExecutionProvider"  # it would send the images to a server
    }
    if name not in providers:
        builds = sorted(set(packages_distributions().get("onnxruntime", ["onnxruntime"])))
        conflict = f" {' and '.join(builds)} are both installed, and overwrite each other." if len(builds) > 1 else ""
        raise UserError(
            f"This ONNX Runtime has no provider named '{name}'. Choose from: {', '.join(providers)}.{conflict}",
            f"For cuda, run: pip uninstall -y {' '.join(builds)} && pip install {_GPU_REQUIREMENT}",
        )
    if name in ("cuda", "tensorrt"):
        onnxruntime.preload_dlls()  # CUDA libraries installed by pip are not on the loader's search path
    return providers[name]


def create_session(path: Path, provider: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are reported as exceptions only
    try:
        session = onnxruntime.InferenceSession(path, options, providers=[provider], enable_fallback=False)
    except Exception as error:
        cause = f"{path.name} is not an ONNX model that ONNX Runtime can load ({_format_runtime_error(error)})."
        raise UserError(cause, "Export or copy it again.") from None
    if provider not in session.get_providers():
        raise UserError(
            f"{provider} could not start: its libraries or its device driver are missing or incompatible.",
            f"For cuda, pip install {_GPU_REQUIREMENT} provides the libraries, and nvidia-smi checks the driver.",
            "Otherwise set provider=cpu.",
        )
    return session


def _format_runtime_error(error: Exception) -> str:
    """The library's message on one line, without error codes and source locations."""
    text = " ".join(str(error).split()).split(" : ", 3)[-1]
    text = re.sub(r"^Load model from .*? failed:|\S+\.(?:cc|h):\d+ [^(]*\(.*?\)(?: const)? ?", "", text)
    return text.strip(" .")[:300]
