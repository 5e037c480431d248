"""The decomposition of a visual-word matcher's scores, computed from a trial's stored model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from core.arrays import Array
from core.features.silhouette import get_silhouette_mask

QUERY, GALLERY = 0, 1
"""The values of `subset`. Each subset may have its own codebook."""

_MAX_SAMPLED_PAIRS = 16


@dataclass(frozen=True, eq=False)
class PairExplanation:
    """One vocabulary's term of a pair's score, with two decompositions that each sum to `score`.

    regions: (rows, columns) over a uniform grid on the image. word_pairs: (query words, gallery words).
    """

    score: float
    regions: Array
    word_pairs: Array


class WordPairExample(NamedTuple):
    """A word pair's weight, and the image pair in which the two words co-occur most strongly."""

    query_word: int
    gallery_word: int
    weight: float
    query: int
    gallery: int


class Explanation(ABC):
    """One trial's stored model. Images are dataset indices, and are encoded as words on demand.

    `arrays` is the result of the matcher's `get_model_arrays`. `read_image` returns uint8 BGR.
    """

    def __init__(self, arrays: Mapping[str, Array], read_image: Callable[[int], Array]) -> None:
        self._arrays, self._read_image = arrays, read_image
        self.vocabularies = arrays["vocabularies"].astype(np.uint8).tobytes().decode().split("\n")
        self._codebook_size = arrays["weights"].shape[-1]
        self._get_words = lru_cache(maxsize=256)(self._compute_words)
        self.explain_pair = lru_cache(maxsize=16)(self._explain_pair)

    def can_explain(self, images: Sequence[int] | Array) -> Array:
        """Return a mask over `images`. A model that stores "words" instead of codebooks covers only its "images"."""
        return np.isin(images, self._arrays["images"]) if "words" in self._arrays else np.ones(len(images), bool)

    def _find_row(self, image: int) -> int:
        return int(np.searchsorted(self._arrays["images"], image))

    def _compute_words(self, image: int, subset: int) -> Array:
        if "words" in self._arrays:
            return self._arrays["words"][self._find_row(image)]
        return self._encode_image(self._read_image(image), subset)

    def get_word_image(self, image: int, subset: int, vocabulary: int = 0) -> Array:
        """Return (rows, columns) word indices over a uniform grid on the image."""
        return self._get_words(int(image), subset)[vocabulary].astype(np.intp)

    def rank_words_by_area(self, image: int, subset: int, vocabulary: int = 0) -> list[int]:
        """Return the image's words in descending order of foreground area."""
        words = self.get_word_image(image, subset, vocabulary)
        foreground_areas = np.bincount(words.ravel(), 0.01 + get_silhouette_mask(*words.shape).ravel())
        return np.argsort(-foreground_areas, kind="stable")[: np.count_nonzero(foreground_areas)].tolist()

    def get_word_colors(self, subset: int, vocabulary: int = 0) -> Array:
        """Return each word's mean color as (words, 3) uint8 RGB."""
        return self._arrays["colours"][-subset, vocabulary]

    def get_weights(self, vocabulary: int = 0) -> Array:
        """Return (query words, gallery words) weights, averaged over zones. A positive weight favors a match."""
        return self._get_zone_weights(vocabulary).mean(axis=0)

    def _explain_pair(self, query: int, gallery: int, vocabulary: int = 0) -> PairExplanation:
        """Decompose this vocabulary's term of `decompose_score` by region and by word pair."""
        weights = self._get_zone_weights(vocabulary)
        query_map, gallery_map = (
            self._compute_word_map(image, subset, vocabulary).reshape(len(weights), -1, self._codebook_size)
            for subset, image in enumerate((query, gallery))
        )
        regions = ((query_map @ weights) * gallery_map).sum(axis=2, dtype=float)
        word_pairs = (weights * (query_map.transpose(0, 2, 1) @ gallery_map)).sum(axis=0)
        return PairExplanation(float(regions.sum()), regions.reshape(self._region_row_count, -1), word_pairs)

    def _get_zone_weights(self, vocabulary: int) -> Array:
        return self._arrays["weights"][vocabulary].reshape(-1, self._codebook_size, self._codebook_size)

    def decompose_score(self, query: int, gallery: int) -> dict[str, float]:
        """Return named terms that sum to the pair's score: one per vocabulary, then the extra terms."""
        terms = {name: self.explain_pair(query, gallery, index).score for index, name in enumerate(self.vocabularies)}
        return terms | self._compute_extra_terms(query, gallery)

    def find_example_pairs(
        self, queries: Sequence[int] | Array, galleries: Sequence[int] | Array, vocabulary: int = 0, count: int = 3
    ) -> list[WordPairExample]:
        """Return the `count` most positive and `count` most negative weights that are active in these image pairs.

        The result is in descending order of weight. At most _MAX_SAMPLED_PAIRS evenly spaced pairs are examined.
        """
        stride = max(1, -(-len(queries) // _MAX_SAMPLED_PAIRS))
        pairs = list(zip(queries[::stride], galleries[::stride], strict=True))
        max_strengths = np.zeros(self._codebook_size**2, np.float32)
        best_pair_indices = np.zeros(self._codebook_size**2, np.intp)
        for index, (query, gallery) in enumerate(pairs):
            strengths = self._compute_cooccurrences(query, gallery, vocabulary).ravel()
            stronger = np.flatnonzero(strengths > max_strengths)
            max_strengths[stronger], best_pair_indices[stronger] = strengths[stronger], index
        weights = self.get_weights(vocabulary).ravel()
        occurring = np.flatnonzero(max_strengths)
        ordered = occurring[np.argsort(-weights[occurring])]
        selected = [*ordered[weights[ordered] > 0][:count], *ordered[weights[ordered] < 0][::-1][:count][::-1]]
        examples = []
        for entry in map(int, selected):
            query, gallery = map(int, pairs[best_pair_indices[entry]])
            query_word, gallery_word = divmod(entry, self._codebook_size)
            examples.append(WordPairExample(query_word, gallery_word, float(weights[entry]), query, gallery))
        return examples

    @abstractmethod
    def compute_kernel_map(self, query: int, word: int, vocabulary: int = 0) -> Array:
        """Return the spatial kernel's (rows, columns) response to `word` in the query, in 0..1."""

    @abstractmethod
    def _encode_image(self, image: Array, subset: int) -> Array:
        """Return (vocabularies, rows, columns) word indices."""

    @property
    @abstractmethod
    def _region_row_count(self) -> int: ...

    @abstractmethod
    def _compute_word_map(self, image: int, subset: int, vocabulary: int) -> Array:
        """Return the (regions, words) map from which the score is computed."""

    @abstractmethod
    def _compute_cooccurrences(self, query: int, gallery: int, vocabulary: int) -> Array:
        """Return (words, words) co-occurrence strengths, with 0 for words that are never near each other."""

    @abstractmethod
    def _compute_extra_terms(self, query: int, gallery: int) -> dict[str, float]: ...


class Explainable:
    """Mixin for a matcher whose `get_model_arrays` result the Model page can display."""

    explanation_type: ClassVar[type[Explanation]]
