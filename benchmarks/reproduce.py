"""Reproduce the ambiguity study on VIPeR, and compare the results with the published ones.

python -m benchmarks.reproduce DATA [--splits CSV] [--workspace DIR]
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from core import api
from core.datasets.loading import load_dataset
from dashboard.cli.terminal import TerminalProgress

type Record = dict[str, Any]

ALGORITHMS = ("sdalf", "ci", "usl", "cooccurrence")
RANKS = (1, 5, 10, 15, 20)
BAND_RANKS = (1, 2, 5, 10)
BANDS = ("low", "medium", "high")
UNKNOWN = "–"

# Percent by rank, from SDALF's code release and the co-occurrence paper's abstract. The figures of the
# CI and USL papers could not be checked against a source, so they are omitted.
PUBLISHED_CMC = {"sdalf": {1: 19.87, 5: 38.89, 10: 49.37, 15: 58.7, 20: 65.73}, "cooccurrence": {15: 83.86}}

# From the text of the ambiguity study, which evaluated a single trial.
PUBLISHED_HIGH_COUNT = {"sdalf": 2, "ci": 11, "usl": 19}
PUBLISHED_BAND_CMC = {
    ("sdalf", "low"): "about 50 at rank 1, 80 within a few",
    ("sdalf", "high"): "50 at rank 1, 100 at rank 2",
    ("ci", "high"): "about 50 at rank 1",
    ("usl", "high"): "20 at rank 1, 70 within a few",
} | {(algorithm, "medium"): "close to the overall curve" for algorithm in PUBLISHED_HIGH_COUNT}


def build_cmc_table(records: Sequence[Record]) -> Table:
    table = _create_table("CMC, % of queries", "Figures", *(f"Rank {rank}" for rank in RANKS))
    for record in records:
        table.add_row(record["algorithm"], "ours", *_format_percentages(record["cmc"], RANKS))
        if published := PUBLISHED_CMC.get(record["algorithm"]):
            table.add_row("", "published", *(str(published.get(rank, UNKNOWN)) for rank in RANKS))
    return table


def build_band_table(records: Sequence[Record]) -> Table:
    table = _create_table("Queries per ambiguity band", "Figures", "Low, %", "Medium, %", "High, %", "High, per trial")
    for record in records:
        counts = [record["bands"][band]["count"] for band in BANDS]
        percentages = [f"{100 * count / record['queries']:.1f}" for count in counts]
        table.add_row(record["algorithm"], "ours", *percentages, f"{counts[-1] / record['trials']:.1f}")
        if high_count := PUBLISHED_HIGH_COUNT.get(record["algorithm"]):
            table.add_row("", "published", "about 5", "about 90", UNKNOWN, str(high_count))
    return table


def build_band_cmc_table(records: Sequence[Record]) -> Table:
    ranks = (f"Rank {rank}" for rank in BAND_RANKS)
    table = _create_table("Split CMC, % of the band's queries", "Band", "Queries", *ranks, "Published")
    for record in records:
        for band in BANDS:
            measured = record["bands"][band]
            published = PUBLISHED_BAND_CMC.get((record["algorithm"], band), UNKNOWN)
            rates = _format_percentages(measured["cmc"], BAND_RANKS)
            table.add_row(record["algorithm"], band, str(measured["count"]), *rates, published)
    return table


def _create_table(title: str, *columns: str) -> Table:
    return Table("Algorithm", *columns, title=title, box=box.MARKDOWN)


def _format_percentages(cmc: Sequence[float] | None, ranks: Sequence[int]) -> list[str]:
    return [f"{100 * cmc[rank - 1]:.1f}" if cmc else UNKNOWN for rank in ranks]


def main(
    data: Annotated[Path, typer.Argument(help="VIPeR's directory or zip file.")],
    splits: Annotated[Path | None, typer.Option(help="Test identities per trial. Default: random splits.")] = None,
    workspace: Annotated[Path | None, typer.Option(help="The workspace that caches the runs.")] = None,
) -> None:
    """Reproduce the ambiguity study on VIPeR, and compare the results with the published ones."""
    progress = TerminalProgress()
    try:
        source = load_dataset(data)
        if source.layout != "VIPeR":
            raise api.UserError(f"The published figures are for VIPeR, but {data} has the layout {source.layout}.")
        runs = api.run(source, ALGORITHMS, splits=splits, workspace=workspace, progress=progress)
        records = {record["name"]: record for record in api.summary(workspace, runs=runs, progress=progress)}
    except api.UserError as error:
        progress.log_info(str(error))
        raise typer.Exit(1) from None
    console = Console(width=120, markup=False, highlight=False)
    for build_table in build_cmc_table, build_band_table, build_band_cmc_table:
        console.print(build_table([records[run.name] for run in runs]))
    if splits is None:
        console.print("These splits are random, and SDALF's published ones are fixed: see docs/benchmarks/accuracy.md.")


if __name__ == "__main__":
    typer.run(main)
