"""A candidate's score relative to a rival's, grouped by body region and by color so that it can be stated in words."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from core.analysis.explanation import ScoreExplanation, explain_score
from core.analysis.queries import QueryResult
from core.arrays import Array
from core.errors import UserError
from core.matchers.explanation import QUERY
from core.ranking.results import TOP_K
from core.workspace.images import load_images

_BODY_REGIONS = {"head": 1 / 6, "upper body": 1 / 2, "legs": 1}  # the lower edge, as a fraction of the image height
_HUE_NAMES = {15: "red", 45: "orange", 70: "yellow", 170: "green", 260: "blue", 300: "purple", 340: "pink", 361: "red"}
_GRAY_NAMES = {0.22: "black", 0.78: "grey", 2: "white"}  # both by their exclusive upper bound, in degrees and HSV value
_MIN_CHROMA = 0.1


@dataclass(frozen=True)
class Evidence:
    """Contributions to a candidate's score minus those to its rival's. Most are positive without that baseline.

    rival_rank: of the first true match if the candidate is not one, else of the first non-match. None if there is
        no explainable rival, in which case nothing is subtracted.
    by_part: the body regions, and the score's terms that belong to no vocabulary, except the bias.
    by_color: the sum of the body regions again, by the color of the query's patches.
    """

    is_match: bool
    rival_rank: int | None
    by_part: dict[str, float]
    by_color: dict[str, float]


def compute_evidence(result: QueryResult, candidate: int, score: ScoreExplanation) -> Evidence:
    """`score` is the explanation of `candidate`."""
    run, person_codes = result.run, result.run.labels.person_codes
    rivals = [(result.rank, run.first_matches[result.row])]
    if is_match := bool(person_codes[candidate] == person_codes[result.query]):
        ranked_images = enumerate(result.get_candidates(TOP_K), 1)
        rivals = [(rank, image) for rank, image in ranked_images if person_codes[image] != person_codes[candidate]]
    signed_scores, rival_rank = [(1, score)], None
    for rank, image in rivals[:1]:
        with suppress(UserError):  # a model of workspace format 1 may not cover the rival
            signed_scores.append((-1, explain_score(result, int(image))))
            rival_rank = rank
    by_part, by_color = defaultdict[str, float](float), defaultdict[str, float](float)
    pixels = load_images(run.dataset, {query for query, _ in score.contributions})
    for sign, explanation in signed_scores:
        for pair, terms in explanation.contributions.items():
            weight = sign / len(explanation.contributions)
            for name in terms.keys() - {"bias", *score.model.vocabularies}:
                by_part[name] += weight * terms[name]
            for vocabulary in range(len(score.model.vocabularies)):
                decomposition = score.model.explain_pair(*pair, vocabulary)
                for name, value in _sum_by_body_region(decomposition.regions).items():
                    by_part[name] += weight * value
                words = score.model.get_word_image(pair[QUERY], QUERY, vocabulary)
                for name, value in _sum_by_color(decomposition.word_pairs, words, pixels[pair[QUERY]]).items():
                    by_color[name] += weight * value
    return Evidence(is_match, rival_rank, dict(by_part), dict(by_color))


def _sum_by_body_region(regions: Array) -> dict[str, float]:
    indices = np.searchsorted([*_BODY_REGIONS.values()], (np.arange(len(regions)) + 0.5) / len(regions))
    return {name: float(regions[indices == index].sum()) for index, name in enumerate(_BODY_REGIONS)}


def _sum_by_color(word_pairs: Array, query_words: Array, query_image: Array) -> dict[str, float]:
    """Name each word by the mean color of its patches in the query, since a texture word has no color of its own."""
    patches = cv2.resize(query_image, query_words.shape[::-1], interpolation=cv2.INTER_AREA).reshape(-1, 3)
    words, indices, counts = np.unique(query_words.ravel(), return_inverse=True, return_counts=True)
    names = get_color_names(np.column_stack([np.bincount(indices, channel) / counts for channel in patches.T]))
    return {str(name): float(word_pairs[words[names == name]].sum()) for name in np.unique(names)}


def get_color_names(colors: Array) -> Array:
    """Return a basic color term for each of the (n, 3) BGR `colors` in 0..255."""
    hue, saturation, value = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_BGR2HSV)[0].T
    hue_names, gray_names = (
        np.array([*names.values()])[np.searchsorted([*names], values, "right")]
        for names, values in ((_HUE_NAMES, hue), (_GRAY_NAMES, value))
    )
    hue_names = np.where((hue_names == "orange") & (value < 0.65), "brown", hue_names)
    return np.where(saturation * value < _MIN_CHROMA, gray_names, hue_names)
