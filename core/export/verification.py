"""Runs a trial's images through an exported model, and compares the scores with the run's."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from core.ambiguity.risk_scale import is_distance
from core.arrays import Array
from core.errors import UserError
from core.export.model import OUTPUT_NAMES
from core.matchers.network import NetworkMatcher
from core.networks.onnx_network import create_session
from core.networks.preprocessing import resample_image
from core.parallel import map_in_threads, split_range
from core.pipeline.replay import Replay
from core.postprocess.pooling import pool_queries
from core.progress import Progress
from core.ranking.ranker import rank_trial
from core.ranking.scores import FeatureScores, Scores

MIN_TOP1_AGREEMENT = 0.999
MAX_SCORE_DIFFERENCE = 1e-3  # for squared distances, relative to the largest stored one
_TIE_TOLERANCE = 1e-5  # float32 rounding, on the same scale
_MAX_BLOCK_COUNT = 16
_IMAGES_PER_BATCH, _EMBEDDINGS_PER_BATCH, _SCORES_PER_BLOCK = 4, 256, 1 << 23


@dataclass(frozen=True)
class Verification:
    """top1_agreement counts a candidate that ties with the run's top-1 as the same."""

    image_count: int
    top1_agreement: float
    max_score_difference: float


def verify_model(path: Path, replay: Replay, progress: Progress) -> Verification:
    """Raise UserError unless the model at `path` reproduces the scores and top-1 candidates of the trial."""
    trial, expected = replay.trial, replay.result.ranking
    images = np.unique(np.concatenate([trial.queries, trial.gallery]))
    queries, gallery = _compute_embeddings(path, replay, images, progress)
    queries, gallery = queries[images.searchsorted(trial.queries)], gallery[images.searchsorted(trial.gallery)]
    scores: Scores = FeatureScores(queries, gallery, "dot")
    trial, scores = pool_queries(replay.dataset, trial, scores)
    actual = rank_trial(replay.dataset, trial, scores)
    blocks = split_range(len(trial.queries), max(1, _SCORES_PER_BLOCK // len(trial.gallery)))
    blocks = blocks[:: math.ceil(len(blocks) / _MAX_BLOCK_COUNT)]  # the stored candidates cover the other queries
    differences = [np.abs(scores.compute_block(rows) - replay.scores.compute_block(rows)).max() for rows in blocks]
    difference = float(np.max([*differences, np.nanmax(np.abs(actual.scores - expected.scores))]))
    scale = float(np.nanmax(np.abs(expected.scores))) if is_distance(expected.remainder.unit) else 1.0
    is_top1 = ~(expected.scores < expected.scores[:, :1] - _TIE_TOLERANCE * scale)
    agreement = float((is_top1 & (expected.candidates == actual.candidates[:, :1])).any(axis=1).mean())
    if not (agreement >= MIN_TOP1_AGREEMENT and difference <= MAX_SCORE_DIFFERENCE * scale):
        raise UserError(
            f"The exported model does not reproduce '{replay.run.name}', so nothing was written: {agreement:.2%} of "
            f"the top-1 candidates agree, and scores differ by up to {difference:.2g}.",
            "Use a float32 model whose output does not depend on the batch, and run it with provider=cpu.",
        )
    return Verification(len(images), agreement, difference)


def _compute_embeddings(path: Path, replay: Replay, images: Array, progress: Progress) -> list[Array]:
    """Call the model as a service would, and return its outputs for `images`."""
    session, matcher = create_session(path, "CPUExecutionProvider"), replay.matcher

    def embed_batch(rows: slice) -> list[Array]:
        indices = images[rows]
        inputs = {"camera": replay.dataset.camera_codes[indices].astype(np.int64)}
        if isinstance(matcher, NetworkMatcher):
            size, interpolation = matcher.extractor.network.size, matcher.settings.interpolation
            pixels = np.stack([resample_image(replay.images.read_image(i), size, interpolation) for i in indices])
            inputs["images"] = np.ascontiguousarray(pixels[..., ::-1])
        else:
            features = matcher.score(indices, indices[:1])
            assert isinstance(features, FeatureScores)
            inputs["embeddings"] = features.queries.astype(np.float32)
        outputs = session.run(OUTPUT_NAMES, inputs)
        advance()
        return outputs

    batch_size = _IMAGES_PER_BATCH if isinstance(matcher, NetworkMatcher) else _EMBEDDINGS_PER_BATCH
    batches = split_range(len(images), batch_size)
    with progress.track_task("Verifying the exported model", len(batches)) as advance:
        return [np.concatenate(parts) for parts in zip(*map_in_threads(embed_batch, batches), strict=True)]
