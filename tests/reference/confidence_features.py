"""Reference confidence features of one query, from its full ranked list."""

import numpy as np

from tests.reference.ranking import deduplicate_identities


def compute_confidence_features(dataset, entries):
    """entries: [(image, score)] in rank order, with more than five identities."""
    scores = [score for _, score in entries]
    identity_scores = [score for _, score in deduplicate_identities(dataset, entries)]
    top1, (top1_image, _) = scores[0], entries[0]
    top1_id = dataset.person_ids[top1_image]
    is_top1_identity = [image == top1_image or dataset.person_ids[image] == top1_id != "0" for image, _ in entries[:30]]
    top1_scores = [score for score, is_same in zip(scores, is_top1_identity, strict=False) if is_same]
    second_image = top1_scores[1] if len(top1_scores) > 1 else scores[:30][-1]
    near_margin, far_margin = top1 - np.mean(identity_scores[1:5]), top1 - np.mean(identity_scores[5:20])
    margins = np.array(
        [near_margin, top1 - identity_scores[1], far_margin, second_image - identity_scores[1]]
    ) / np.std(scores)
    support = sum(1 / rank for rank, is_same in enumerate(is_top1_identity, 1) if is_same)
    return [
        margins[0] ** 0.5,
        *margins[1:],
        top1,
        top1 - np.mean(scores),
        near_margin,
        top1 - identity_scores[1],
        support,
    ]
