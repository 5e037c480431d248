"""Build hook that keeps `pip install` from overwriting a GPU build of ONNX Runtime.

Every build of ONNX Runtime installs into the same directory, and a requirement cannot name alternatives.
"""

import sysconfig
from importlib.metadata import distributions
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

CPU_BUILD = "onnxruntime"
ACCELERATED_BUILDS = ("onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")


class OnnxRuntimeHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        """Require the accelerated build if the target environment has one. pip builds with its interpreter."""
        site_packages = [sysconfig.get_path("platlib")]
        for build in ACCELERATED_BUILDS:
            if any(distributions(name=build, path=site_packages)):
                metadata["dependencies"] = [entry.replace(CPU_BUILD, build) for entry in metadata["dependencies"]]
                return
