"""Resolves a network's input preprocessing. It belongs to the model, so a slightly better score does not change it."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.matchers.base import Training
from core.matchers.validation import MIN_IDENTITY_COUNT, compute_log_ranks, select_validation_pairs
from core.networks.extraction import FeatureExtractor, NonFiniteFeaturesError, View
from core.postprocess.fusion import compute_standardized_block
from core.ranking.scores import FeatureScores

_SELF_RETRIEVAL_IMAGE_COUNT = 96
_MIN_TRAINING_IMAGES = 32  # with fewer, the label-free check samples the whole dataset
_GROSS_RATIO, _GROSS_DIFFERENCE = 0.7, 0.3  # of two accuracies; a gross mismatch meets both
_PAIR_COUNTS = 32, 128  # alternatives that lead on the first count are validated on the second
_SIGNIFICANT_Z = 1.5


@dataclass(frozen=True)
class PreprocessingSelection:
    """reason: holds no per-trial value, because a run's metadata joins the distinct reasons of its trials."""

    name: str
    reason: str


def select_preprocessing(extractor: FeatureExtractor, training: Training) -> PreprocessingSelection:
    """Use the graph's evidence, or else the default unless a label-free check shows a gross mismatch."""
    candidates = extractor.network.preprocessing_names
    if len(candidates) == 1:
        return PreprocessingSelection(candidates[0], "the only one")
    if name := extractor.network.graph_preprocessing:
        return PreprocessingSelection(name, "the graph normalizes its input")
    return PreprocessingSelection(*_check_self_retrieval(extractor, training))


def _check_self_retrieval(extractor: FeatureExtractor, training: Training) -> tuple[str, str]:
    """Retrieve images from perturbed copies of themselves, which fails when the input range is wrong."""
    default, *others = (name for name in extractor.network.preprocessing_names if not name.endswith("-bgr"))
    images = training.images if len(training.images) >= _MIN_TRAINING_IMAGES else np.arange(len(extractor.images))
    indices = np.unique(images[np.linspace(0, len(images) - 1, _SELF_RETRIEVAL_IMAGE_COUNT).astype(int)])

    def compute_accuracy(name: str) -> float:
        try:
            copies, originals = (extractor.get_features(indices, name, v) for v in (View.PERTURBED, View.ORIGINAL))
        except NonFiniteFeaturesError:
            return 0.0
        scores = compute_standardized_block(FeatureScores(copies, originals), slice(None))
        return float(np.mean(scores.argmax(axis=1) == np.arange(len(indices))))

    if not others:
        return default, "the input is uint8"
    if (accuracy := compute_accuracy(default)) <= _GROSS_RATIO:
        accuracies = {name: compute_accuracy(name) for name in others}
        best = max(accuracies, key=accuracies.__getitem__)
        if accuracy <= min(_GROSS_RATIO * accuracies[best], accuracies[best] - _GROSS_DIFFERENCE):
            return best, f"a label-free check on perturbed copies found a gross mismatch with {default}"
    return default, "the default; a label-free check found no gross mismatch"


def find_better_alternative(extractor: FeatureExtractor, selected: str, training: Training) -> str | None:
    """Return a preprocessing that scores higher on the training identities, which does not prove a mismatch."""

    def compute_ranks(name: str, pair_count: int) -> Array:
        features = extractor.get_features(pairs[:pair_count].ravel(), name)
        return compute_log_ranks(features[0::2], features[1::2])

    pairs = select_validation_pairs(training, _PAIR_COUNTS[-1])
    alternatives = [name for name in extractor.network.preprocessing_names if name != selected]
    if extractor.network.graph_preprocessing:  # only the channel order remains open
        alternatives = [name for name in alternatives if name.removesuffix("-bgr") == selected.removesuffix("-bgr")]
    if not alternatives or len(pairs) < MIN_IDENTITY_COUNT:
        return None
    for pair_count in _PAIR_COUNTS:
        selected_ranks, gains = compute_ranks(selected, pair_count), {}
        for name in alternatives:
            try:
                gains[name] = selected_ranks - compute_ranks(name, pair_count)
            except NonFiniteFeaturesError:
                continue
        alternatives = sorted((name for name in gains if gains[name].mean() > 0), key=lambda n: -gains[n].mean())[:2]
        if not alternatives:
            return None
    gain = gains[alternatives[0]]
    return alternatives[0] if gain.mean() > _SIGNIFICANT_Z * gain.std() / np.sqrt(len(gain)) else None
