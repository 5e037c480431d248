"""The inputs of the error model: evidence of a correct top-1 candidate, from the query's scores alone.

Every feature increases with confidence. The camera filter leaves the true identity with fewer images than the others,
and a feature with an unconstrained sign would learn that artifact.
"""

import numpy as np

from core.ambiguity.candidate_lists import CandidateLists
from core.ambiguity.margins import compute_row_nanmean
from core.arrays import Array
from core.ranking.results import NON_MATED_TOP_K

CONFIDENCE_FEATURE_NAMES = (
    "root_of_lead_over_people_2_to_5",
    "lead_over_person_2",
    "lead_over_people_6_to_20",
    "second_picture_over_person_2",
    "raw_first_score",
    "raw_lead_over_mean",
    "raw_lead_over_people_2_to_5",
    "raw_lead_over_person_2",
    "support",
)
"""Keys of the saved rule's JSON. A "lead" is a margin, in score units if "raw" and else in row standard deviations."""

SQRT_MARGIN_INDEX = CONFIDENCE_FEATURE_NAMES.index("root_of_lead_over_people_2_to_5")
TOP1_SCORE_INDEX = CONFIDENCE_FEATURE_NAMES.index("raw_first_score")
_IDENTITY_COUNT = 20
_MAX_SCORE = 1e30


def compute_confidence_features(lists: CandidateLists) -> Array:
    """(queries, features), with NaN where a candidate list is too short for a feature."""
    identity_scores = np.clip(lists.deduplicate_identities(_IDENTITY_COUNT).scores, -_MAX_SCORE, _MAX_SCORE)
    image_scores = np.clip(lists.scores[:, :NON_MATED_TOP_K], -_MAX_SCORE, _MAX_SCORE)
    top1, top2 = identity_scores[:, 0], identity_scores[:, 1]
    is_top1 = (lists.identity_codes[:, :NON_MATED_TOP_K] == lists.identity_codes[:, :1]) & ~np.isnan(image_scores)
    # The top-1 identity's second-best image score, or the lowest listed score if it has only one image in the list.
    second_image = np.fmax.reduce(np.where(is_top1, image_scores, np.nan)[:, 1:], axis=1)
    second_image = np.fmax(second_image, np.fmin.reduce(image_scores, axis=1))
    near_margin = top1 - compute_row_nanmean(identity_scores[:, 1:5])
    far_margin = top1 - compute_row_nanmean(identity_scores[:, 5:])
    support = is_top1 @ (1 / np.arange(1, NON_MATED_TOP_K + 1))
    row_std = np.where(lists.row_std > 0, lists.row_std, 1)
    margins = np.stack([near_margin, top1 - top2, far_margin, second_image - top2]) / row_std
    margins[0] = np.sqrt(np.maximum(margins[0], 0))  # the log odds are concave in this margin
    return np.column_stack([*margins, top1, top1 - lists.row_mean, near_margin, top1 - top2, support])
