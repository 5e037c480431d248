"""Network inference and re-ranking, against torchreid if it is installed."""

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.inputs import write_labeled_features
from benchmarks.timing import Timing, print_header, print_row, time_baseline, time_call, time_command
from core.datasets.images import Images
from core.datasets.loading import load_dataset
from core.networks.base import InferenceOptions
from core.networks.extraction import FeatureExtractor
from core.networks.onnx_model import OnnxModel
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.postprocess.camera_centering import normalize_rows
from core.postprocess.reranking import RerankedScores
from core.postprocess.settings import RerankSettings
from core.ranking.scores import FeatureScores
from core.workspace.workspace import Workspace

_IMAGE_COUNT = 1000
_MARKET_SHAPE, _MSMT17_SHAPE = (3368, 15_913, 512), (11_659, 82_161, 768)


def time_networks(market: Path | None, osnet: Path | None, temp_directory: Path) -> None:
    """Without both `market` and `osnet` (OSNet x0.25 in ONNX), time only re-ranking, on synthetic features."""
    print_header("Networks and re-ranking")
    small = write_labeled_features(temp_directory / "small.npz", 50, 500, 8)
    time_command("import", small, "--rerank", "--workspace", temp_directory / "warm")  # compiles the kernels
    if market and osnet:
        queries, gallery = _time_model(market, osnet, temp_directory / "market")
    else:
        arrays = np.load(write_labeled_features(temp_directory / "market.npz", *_MARKET_SHAPE))
        queries, gallery = arrays["query_f"], arrays["gallery_f"]
    time_reranking(queries, gallery)
    large = write_labeled_features(temp_directory / "msmt17.npz", *_MSMT17_SHAPE)
    timing = time_command("import", large, "--rerank", "--workspace", temp_directory / "large")
    baseline = time_command("import", large, "--workspace", temp_directory / "baseline")
    print_row("`import --rerank` at MSMT17's size (synthetic)", timing, "without re-ranking", baseline)


def _time_model(market: Path, osnet: Path, workspace: Path) -> list[np.ndarray]:
    command = "run", market, "--model", osnet, "--workspace", workspace
    uncached = time_command(*command, "--set", "metric=euclidean")
    cached = time_command(*command)
    baseline = time_bare_inference(market, osnet, workspace.with_name("images.json"))
    print_row("`run --model`, from image files", uncached, "a bare ONNX Runtime loop", baseline)
    print_row("`run --model`, from cached features", cached, "from image files", uncached)
    for steps in ["--rerank"], ["--centre-cameras", "--rerank"]:
        print_row(f"`{' '.join(steps)}`, from cached features", time_command(*command, *steps), "without steps", cached)
    time_extraction(market, osnet)
    source = load_dataset(market)
    images = Images(source.dataset, Workspace(workspace).get_cache(source.dataset.key))
    (trial,), extractor = source.build_trials(), FeatureExtractor(OnnxModel(osnet), InferenceOptions(), images)
    return [extractor.get_features(subset, "imagenet") for subset in (trial.queries, trial.gallery)]


def time_bare_inference(market: Path, osnet: Path, list_path: Path) -> Timing:
    """Decode each query and gallery image, and run the network on it."""
    source = load_dataset(market)
    (trial,), names = source.build_trials(), source.dataset.names
    list_path.write_text(json.dumps([[str(market / names[i]), [[None] * 4]] for i in [*trial.queries, *trial.gallery]]))
    return time_baseline("extract_crop_features", osnet, list_path)


def time_extraction(market: Path, osnet: Path) -> None:
    source = load_dataset(market)
    indices = source.build_trials()[0].queries[:_IMAGE_COUNT]
    paths = [str(market / source.dataset.names[index]) for index in indices]

    def extract_features() -> None:
        FeatureExtractor(OnnxModel(osnet), InferenceOptions(), Images(source.dataset)).get_features(indices, "imagenet")

    label, timing = f"{len(paths):,} images to features", time_call(extract_features, repeats=3)
    for batch_size in 100, 8:  # torchreid's default and fastest batch sizes
        baseline_label = f"torchreid's extractor, batches of {batch_size}"
        _print_torchreid_row(label, timing, baseline_label, partial(_time_torchreid_extraction, paths, batch_size))


def time_reranking(queries: np.ndarray, gallery: np.ndarray) -> None:
    """Time the computation of the full re-ranked distance matrix from features."""

    def rerank_features() -> None:
        valid_mask = np.ones(len(queries) + len(gallery), bool)
        scores = RerankedScores(FeatureScores(queries, gallery), valid_mask, RerankSettings())
        with limit_blas_threads():
            map_in_threads(scores.compute_block, split_range(len(queries), 256))

    label, timing = f"Re-ranking {len(queries):,} x {len(gallery):,}", time_call(rerank_features, repeats=3)
    _print_torchreid_row(label, timing, "torchreid's `re_ranking`", lambda: _time_torchreid_rerank(queries, gallery))


def _print_torchreid_row(label: str, timing: Timing, baseline_label: str, time_torchreid: Callable[[], Timing]) -> None:
    if find_spec("torchreid"):
        print_row(label, timing, baseline_label, time_torchreid())
    else:
        print(f"| {label} | {timing.seconds:.3g} | | torchreid is not installed | | |", flush=True)


def _time_torchreid_extraction(paths: list[str], batch_size: int) -> Timing:
    from unittest.mock import patch

    from torchreid.utils import FeatureExtractor

    # Skip the download of the weights, which do not affect the timing.
    with patch("torchreid.models.osnet.init_pretrained_weights"):
        extractor = FeatureExtractor("osnet_x0_25", device="cpu", verbose=False)
    extractor(paths[:batch_size])
    return time_call(lambda: [extractor(paths[rows]) for rows in split_range(len(paths), batch_size)])


def _time_torchreid_rerank(queries: np.ndarray, gallery: np.ndarray) -> Timing:
    """Exclude the computation of the three input distance matrices."""
    from torchreid.utils import re_ranking

    queries, gallery = normalize_rows(queries), normalize_rows(gallery)
    pairs = (queries, gallery), (queries, queries), (gallery, gallery)
    distances = [np.sqrt(np.maximum(2 - 2 * first @ second.T, 0)) for first, second in pairs]
    return time_call(lambda: re_ranking(*distances))
