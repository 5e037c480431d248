"""The default robustness job, against the extraction of as many images as it corrupts."""

from pathlib import Path

from benchmarks.timing import Timing, print_header, print_row, time_command
from core import api
from core.api.options import RobustnessOptions
from core.features.corruptions import CORRUPTIONS


def time_robustness(data: Path, model: Path, temp_directory: Path) -> None:
    (metadata,) = api.run(data, model=model, workspace=temp_directory)
    image_count = int(RobustnessOptions.queries) * sum(len(item.levels) for item in CORRUPTIONS.values())
    baseline = Timing(image_count * metadata.scorer_metadata["milliseconds_per_image"] / 1e3)
    print_header(f"Robustness of {model.name} on {data.name}")
    timing = time_command("robustness", metadata.name, "--workspace", temp_directory)
    print_row("`robustness`", timing, f"the network on {image_count:,} images", baseline)
