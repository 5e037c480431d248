"""Reading a CSV file of features, against a row-by-row loop."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import print_header, print_row, time_call
from core.importers.bundle import open_bundle


def time_reading(temp_directory: Path) -> None:
    print_header("Result tables (synthetic)")
    path = temp_directory / "features.csv"

    def read_rows() -> list[np.ndarray]:
        with path.open(newline="") as file:
            return [np.array([cell.strip() for cell in cells[1:]], float) for cells in csv.reader(file)]

    for image_count, dimension in (200, 128), (10_000, 512):
        table = pd.DataFrame(np.random.default_rng(0).random((image_count, dimension), np.float32))
        table.rename(index="{}.jpg".format).to_csv(path, header=False)
        timing = time_call(lambda: open_bundle(path), repeats=3)
        baseline = time_call(read_rows, repeats=3)
        print_row(f"Read a CSV file of {image_count:,} x {dimension}", timing, "`csv` and NumPy, row by row", baseline)
