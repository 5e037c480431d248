"""Ranking, importing and matching at the size of Market-1501 and beyond."""

from pathlib import Path

import numpy as np

from benchmarks.inputs import write_dataset_features, write_labeled_features, write_market_dataset
from benchmarks.timing import print_header, print_row, time_baseline, time_call, time_command
from core.datasets.loading import load_dataset
from core.ranking.ranker import rank_trial
from core.ranking.scores import FeatureScores, MatrixScores


def time_imports(market: Path, temp_directory: Path) -> None:
    print_header("Large results (synthetic)")
    models = [write_dataset_features(market, temp_directory / f"model-{seed}.npz", 2048, seed) for seed in (0, 1)]
    source = load_dataset(market)
    with np.load(models[0]) as arrays:
        matrix = FeatureScores(arrays["query_f"], arrays["gallery_f"]).compute_block(slice(None))
    ranking = time_call(lambda: rank_trial(source.dataset, source.build_trials()[0], MatrixScores(matrix)), repeats=5)
    baseline = time_call(lambda: np.argsort(matrix), repeats=3)
    print_row("Ranks, AP and top-k lists, 3,368 x 15,913", ranking, "`np.argsort`", baseline)

    sort_baseline = "multiply and sort", time_baseline("sort_scores", models[0])
    for label, model in zip(("2,048 values, with 19,281 JPEGs", "a second model on them"), models, strict=True):
        timing = time_command("import", model, "--dataset", market, "--workspace", temp_directory / "workspace")
        print_row(f"`import`, {label}", timing, *sort_baseline)
    for query_count, gallery_size in (11_659, 82_161), (3368, 520_000):
        path = write_labeled_features(temp_directory / "large.npz", query_count, gallery_size, 768)
        timing = time_command("import", path, "--workspace", temp_directory / f"workspace-{gallery_size}")
        sort_baseline = "multiply and sort", time_baseline("sort_scores", path)
        print_row(f"`import`, {query_count:,} x {gallery_size:,}, 768 values", timing, *sort_baseline)


def time_matchers(temp_directory: Path) -> None:
    market = write_market_dataset(temp_directory / "market", train_count=12_936)
    print_header("Matchers at Market-1501's size (synthetic)")
    decode_baseline = "decode the images", time_baseline("decode_images", market)
    for algorithm in "histogram", "lomo-xqda", "cooccurrence-plus", "cooccurrence":
        timing = time_command("run", market, "-a", algorithm, "--workspace", temp_directory / "workspace")
        print_row(f"`run -a {algorithm}`", timing, *decode_baseline)
