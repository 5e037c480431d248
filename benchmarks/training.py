"""The overhead in a training loop: evaluating a model and logging a checkpoint."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.inputs import MARKET_GALLERY_SIZE, MARKET_QUERY_COUNT, write_dataset_features, write_labeled_features
from benchmarks.timing import print_header, print_row, time_call, time_process
from core import api
from core.workspace.metadata import RunMetadata

_FIRST_CALL_SCRIPT = """
import os, sys
if sys.argv[2]:
    os.environ["NUMBA_CACHE_DIR"] = sys.argv[2]
import numpy as np
from core import api
api.evaluate(**{name: np.load(f"{sys.argv[1]}/{name}.npy", mmap_mode="r") for name in sys.argv[3:]})
"""


def time_evaluation(temp_directory: Path) -> None:
    print_header(f"api.evaluate, {MARKET_QUERY_COUNT:,} x {MARKET_GALLERY_SIZE:,} (synthetic)")
    path = write_labeled_features(temp_directory / "features.npz", MARKET_QUERY_COUNT, MARKET_GALLERY_SIZE, 128)
    features = np.load(path)
    arrays = {"distmat": -features["query_f"] @ features["gallery_f"].T}
    for name, key in (("pids", "label"), ("camids", "cam")):
        arrays |= {f"q_{name}": features[f"query_{key}"], f"g_{name}": features[f"gallery_{key}"]}
    metrics, (baseline_label, evaluate), expected = api.evaluate(**arrays), _load_baseline_evaluator(), []
    arguments = [arrays[name] for name in ("distmat", "q_pids", "g_pids", "q_camids", "g_camids")]
    baseline = baseline_label, time_call(lambda: expected.extend(evaluate(*arguments)))
    np.testing.assert_allclose([*metrics.cmc, metrics.map], [*expected[0], expected[1]], atol=1e-5)
    print_row("A later call", time_call(lambda: api.evaluate(**arrays), 5), *baseline)
    for name, array in arrays.items():
        np.save(temp_directory / name, array)
    for label, cache in ("in a process", ""), ("after an install", temp_directory / "compiled"):
        timing = time_process(sys.executable, "-c", _FIRST_CALL_SCRIPT, temp_directory, cache, *arrays)
        print_row(f"The first call {label}, with imports", timing, *baseline)


def _load_baseline_evaluator() -> tuple[str, Callable]:
    try:
        from torchreid.metrics.rank_cylib.rank_cy import evaluate_cy
    except ImportError:
        return "sorting each row in NumPy", _evaluate_by_sorting
    return "torchreid's Cython evaluator", lambda *arrays: evaluate_cy(*arrays, 50)


def _evaluate_by_sorting(distances: np.ndarray, *labels: np.ndarray) -> tuple[np.ndarray, float]:
    query_ids, gallery_ids, query_cameras, gallery_cameras = labels
    first_ranks, precisions = [], []
    for values, person_id, camera in zip(distances, query_ids, query_cameras, strict=True):
        order = np.argsort(values)
        is_match = gallery_ids[order] == person_id
        ranks = np.flatnonzero(is_match[~is_match | (gallery_cameras[order] != camera)]) + 1
        if len(ranks):
            first_ranks.append(ranks[0])
            precisions.append((np.arange(1, len(ranks) + 1) / ranks).mean())
    return (np.array(first_ranks)[:, None] <= np.arange(1, 51)).mean(axis=0), float(np.mean(precisions))


def time_logging(market: Path, temp_directory: Path) -> None:
    print_header("Logging a checkpoint of Market-1501's size, with 2,048 values (synthetic)")
    arrays, epochs = dict(np.load(write_dataset_features(market, temp_directory / "model.npz", 2048))), count()

    def log_checkpoint(dataset: Path | str) -> RunMetadata:
        arrays["query_f"][0, 0] = epoch = next(epochs)  # change the features, or the stored run is reused
        return api.import_results(arrays, dataset=dataset, tags={"epoch": epoch}, workspace=temp_directory)

    baseline, runs = ("the matrix product alone", time_call(lambda: arrays["query_f"] @ arrays["gallery_f"].T)), []
    print_row("The first, which stores the images", time_call(lambda: runs.append(log_checkpoint(market))), *baseline)
    for label, dataset in ("directory", market), ("name", runs[0].dataset_name):
        print_row(f"A later one, by the dataset's {label}", time_call(partial(log_checkpoint, dataset), 3), *baseline)
