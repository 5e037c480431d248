"""Example cards of one query at each level of a corruption."""

import cv2
import numpy as np

from core.analysis.robustness import RobustnessCurve
from core.formatting.robustness import format_level_labels
from core.workspace.images import load_images
from dashboard.components.cards import Card, encode_data_uri


def build_level_cards(curve: RobustnessCurve) -> list[Card]:
    """Show the query whose outcomes are closest to the curve's rates. Each card is tagged with its own outcome."""
    deviations = np.abs(curve.is_correct - curve.is_correct.mean(axis=1, keepdims=True)).sum(axis=0)
    column = int(np.lexsort([deviations, -curve.is_correct[0]])[0])
    dataset, query = curve.run.dataset, int(curve.queries[column])
    original, cards = load_images(dataset, [query])[query], []
    for label, result, is_correct in zip(
        format_level_labels(curve), curve.results, curve.is_correct[:, column], strict=True
    ):
        image = original
        if result.level is not None:
            image = curve.corruption.corrupt_image(original, result.level, curve.seed, query)
        data_uri = encode_data_uri(cv2.resize(image, original.shape[1::-1]))
        tag, kind = (f"✓ {label}", "right") if is_correct else (f"✗ {label}", "wrong")
        captions = [f"{result.rank1.value:.0%} right"]
        cards.append(Card(query, dataset.labels.names[query], tag, captions, kind, data_uri=data_uri))
    return cards
