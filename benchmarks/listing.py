"""Listing a large dataset. Its files are empty, because listing does not read them."""

import sys
from pathlib import Path

from benchmarks.timing import print_header, print_row, time_process

_FILES_PER_TRACKLET = 100
_LOAD_SCRIPT = "import sys; from core.datasets.loading import load_dataset; load_dataset(sys.argv[1]).build_trials(1)"
_WALK_SCRIPT = (
    "import os, sys; [os.stat(f'{root}/{name}') for root, _, names in os.walk(sys.argv[1]) for name in names]"
)


def time_listing(temp_directory: Path, file_count: int = 200_000) -> None:
    """List files with MARS-style names, both by layout detection and from a manifest."""
    directory, rows = temp_directory / "bbox_test", ["path,person,camera"]
    for tracklet in range(file_count // _FILES_PER_TRACKLET):
        person, camera = f"{tracklet // 6 + 1:04}", tracklet % 6 + 1
        (directory / person).mkdir(parents=True, exist_ok=True)
        for frame in range(_FILES_PER_TRACKLET):
            path = f"{person}/{person}C{camera}T0001F{frame:03}.jpg"
            (directory / path).write_bytes(b"")
            rows.append(f"bbox_test/{path},{person},{camera}")
    (temp_directory / "list.csv").write_text("\n".join(rows))
    print_header(f"Listing {file_count:,} files (synthetic)")
    walk_baseline = "`os.walk` and `os.stat`", time_process(sys.executable, "-c", _WALK_SCRIPT, directory)
    for label, data in ("A benchmark's directory", directory), ("A manifest", temp_directory / "list.csv"):
        print_row(label, time_process(sys.executable, "-c", _LOAD_SCRIPT, data), *walk_baseline)
