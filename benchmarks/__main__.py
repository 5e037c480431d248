"""Time ReID Lens against baselines, and print Markdown tables.

python -m benchmarks [SUITE...] [--viper DIRECTORY]
"""

import shutil
import tempfile
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import (
    background_jobs,
    commands,
    decisions,
    exported_model,
    large_workspace,
    listing,
    networks,
    pages,
    release,
    result_files,
    robustness,
    scale,
    sequences,
    slices,
    training,
)
from benchmarks.inputs import write_dataset_features, write_market_dataset
from benchmarks.pairwise_baseline import time_cooccurrence
from core import api
from core.datasets.synthetic import synthetic_source, write_dataset
from core.matchers.registry import MATCHERS
from dashboard.report import write_report


class Suite(StrEnum):
    COMMANDS = "commands"
    PAIRWISE = "pairwise"
    PAGES = "pages"
    IMPORTS = "imports"
    LISTING = "listing"
    WORKSPACE = "workspace"
    JOBS = "jobs"
    TRAINING = "training"
    SLICES = "slices"
    DECISIONS = "decisions"
    NETWORKS = "networks"
    ROBUSTNESS = "robustness"
    SEQUENCES = "sequences"
    EXPORT = "export"
    RELEASE = "release"
    MARKET = "market"


def main(
    suites: Annotated[list[Suite] | None, typer.Argument(help="By default all but market, which is slow.")] = None,
    viper: Annotated[Path | None, typer.Option(help="VIPeR's directory. Default: synthetic data.")] = None,
    market_1501: Annotated[Path | None, typer.Option(help="Market-1501's directory, for networks.")] = None,
    osnet: Annotated[Path | None, typer.Option(help="OSNet x0.25 as an ONNX file.")] = None,
    mot15: Annotated[Path | None, typer.Option(help="MOT15's train directory, for sequences.")] = None,
    cuhk01: Annotated[Path | None, typer.Option(help="CUHK01's directory, for release.")] = None,
    baseline: Annotated[Path | None, typer.Option(help="Another installation's reidlens, for release.")] = None,
) -> None:
    """Time ReID Lens against baselines. A ratio below 1 means that ReID Lens is faster.

    A row whose dataset, model or installation is not given is skipped.
    """
    suites = suites or [suite for suite in Suite if suite != Suite.MARKET]
    with tempfile.TemporaryDirectory() as directory:

        def make_directory() -> Path:
            return Path(tempfile.mkdtemp(dir=directory))

        get_dataset = cache(lambda size: write_dataset(synthetic_source(size), make_directory()))
        get_market_dataset = cache(lambda: write_market_dataset(make_directory()))
        medium_data, medium_title = (viper, "VIPeR") if viper else (get_dataset(632), "632 identities (synthetic)")
        small_title, large_title = "63 identities (synthetic)", "6,320 identities (synthetic)"

        warmup = make_directory()  # compile every kernel, and load every library
        api.run(get_dataset(63), list(MATCHERS), trials=1, workspace=warmup)
        features = write_dataset_features(get_dataset(63), warmup / "features.npz", 8)
        api.import_results(features, dataset=get_dataset(63), workspace=warmup)
        write_report(warmup / "report.html", warmup, measure="circular-hue")

        if Suite.COMMANDS in suites:
            for title, data, algorithms in (
                (small_title, get_dataset(63), ["cooccurrence", "histogram"]),
                (medium_title, medium_data, list(MATCHERS)),
                (large_title, get_dataset(6320), ["lomo-xqda", "histogram"]),
            ):
                commands.time_commands(title, data, algorithms, make_directory())
                commands.time_api(title, data, make_directory())
        if Suite.PAIRWISE in suites:
            time_cooccurrence(medium_title, medium_data, make_directory())
        if Suite.PAGES in suites:
            for title, data, trials in (small_title, get_dataset(63), 3), (medium_title, medium_data, 10):
                workspace = make_directory()
                algorithms = "histogram", "sdalf", "lomo-xqda", "cooccurrence-plus"
                api.run(data, algorithms, trials=trials, workspace=workspace)
                pages.time_pages(f"{title}, 4 algorithms x {trials} trials", workspace, make_directory())
            workspace = make_directory()
            for seed in range(4):
                model = write_dataset_features(get_market_dataset(), workspace / "model.npz", 128, seed)
                api.import_results(model, dataset=get_market_dataset(), workspace=workspace)
            pages.time_pages("4 runs of Market-1501's size (synthetic)", workspace, make_directory())
            shutil.rmtree(workspace)
        if Suite.IMPORTS in suites:
            result_files.time_reading(make_directory())
            scale.time_imports(get_market_dataset(), make_directory())
        if Suite.LISTING in suites:
            listing.time_listing(make_directory())
        if Suite.WORKSPACE in suites:
            large_workspace.time_many_runs(get_dataset(63), make_directory())
            large_workspace.time_large_images(make_directory())
        if Suite.JOBS in suites:
            background_jobs.time_pages_during_job(medium_data, make_directory())
        if Suite.TRAINING in suites:
            training.time_evaluation(make_directory())
            training.time_logging(get_market_dataset(), make_directory())
        if Suite.SLICES in suites:
            slices.time_audit(make_directory())
            slices.time_image_descriptors(get_market_dataset())
            slices.time_slicing(get_market_dataset(), make_directory())
        if Suite.DECISIONS in suites:
            decisions.time_decisions(get_market_dataset(), make_directory())
        if Suite.NETWORKS in suites:
            networks.time_networks(market_1501, osnet, make_directory())
        if Suite.ROBUSTNESS in suites and market_1501 and osnet:
            robustness.time_robustness(market_1501, osnet, make_directory())
        if Suite.SEQUENCES in suites:
            sequences.time_sequences(mot15, osnet, make_directory())
        if Suite.EXPORT in suites and osnet:
            exported_model.time_exported_model(medium_data, osnet, make_directory())
        if Suite.RELEASE in suites and baseline:
            release.time_against_release(baseline, viper, cuhk01, osnet)
        if Suite.MARKET in suites:
            scale.time_matchers(make_directory())


if __name__ == "__main__":
    typer.run(main)
