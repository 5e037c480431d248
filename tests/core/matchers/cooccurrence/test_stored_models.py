import numpy as np
import pytest

from core.datasets.images import resize_image
from core.matchers.cooccurrence.plus import CooccurrencePlus
from core.matchers.cooccurrence.published import Cooccurrence
from core.matchers.explanation import GALLERY, QUERY
from tests.scored_trial import TRIAL, score_trial

MODELS = {
    "latent": (Cooccurrence, {}),
    "identity": (Cooccurrence, {"kernel": "identity"}),
    "rbf": (Cooccurrence, {"kernel": "rbf", "feature_step": 4}),
    "unrefined": (Cooccurrence, {"refined": False, "sigma": 6, "c": 0.025}),
    "plus": (CooccurrencePlus, {}),
}


@pytest.fixture(params=MODELS)
def trial(request):
    matcher_type, settings = MODELS[request.param]
    return score_trial(matcher_type, codebook_size=30, **settings)


def test_terms_regions_and_word_pairs_sum_to_the_score(trial):
    explanation = trial.explanation
    tolerance = {"abs": 1e-3 * float(np.ptp(trial.scores))}
    for row, column in (0, 0), (3, 7), (11, 2):
        query, candidate = TRIAL.queries[row], TRIAL.gallery[column]
        terms = explanation.decompose_score(query, candidate)
        assert sum(terms.values()) == pytest.approx(trial.scores[row, column], **tolerance)
        for vocabulary, name in enumerate(explanation.vocabularies):
            pair = explanation.explain_pair(query, candidate, vocabulary)
            assert pair.regions.ndim == 2 and pair.word_pairs.shape == explanation.get_weights(vocabulary).shape
            assert [pair.score, pair.regions.sum(), pair.word_pairs.sum()] == pytest.approx(
                [terms[name]] * 3, **tolerance
            )


def test_word_colors_approximate_the_rgb_image(trial):
    explanation = trial.explanation
    errors = np.zeros(2)
    for image in range(24):
        reconstructed = explanation.get_word_colors(image % 2)[explanation.get_word_image(image, image % 2)].astype(
            float
        )
        rgb = resize_image(trial.images[image], reconstructed.shape[:2])[..., ::-1]
        errors += np.abs(reconstructed - rgb).mean(), np.abs(reconstructed[..., ::-1] - rgb).mean()
    assert errors[0] < min(errors[1], 30 * 24)


def test_a_kernel_map_peaks_where_the_word_occurs_and_is_empty_for_an_absent_one(trial):
    explanation = trial.explanation
    words = explanation.get_word_image(0, QUERY)
    word = words[len(words) // 2, words.shape[1] // 2]
    response = explanation.compute_kernel_map(0, word)
    assert response.shape == words.shape and response.min() >= 0
    assert response.max() == pytest.approx(1) and response[words == word].mean() > response[words != word].mean()
    assert not explanation.compute_kernel_map(0, np.setdiff1d(range(30), words)[0]).any()


def test_examples_are_the_extreme_weights_whose_words_occur_in_their_images(trial):
    explanation = trial.explanation
    examples = explanation.find_example_pairs(TRIAL.queries, TRIAL.gallery, count=2)
    weights = [example.weight for example in examples]
    assert weights[0] >= weights[1] > 0 > weights[2] >= weights[3]
    low, high = np.quantile(explanation.get_weights(), [0.1, 0.98])
    assert weights[0] > high and weights[3] < low
    for query_word, gallery_word, weight, query, candidate in examples:
        assert weight == explanation.get_weights()[query_word, gallery_word] and candidate == query + 1
        assert query_word in explanation.get_word_image(query, QUERY)
        assert gallery_word in explanation.get_word_image(candidate, GALLERY)
    assert explanation.find_example_pairs([], []) == []


def test_stored_model_has_no_per_image_words(trial):
    assert "words" not in trial.arrays and sum(values.nbytes for values in trial.arrays.values()) < 400_000
