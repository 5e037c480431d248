import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from core.datasets.dataset import Dataset
from core.datasets.sequences.reassociation import build_reassociation_protocol
from core.ranking.ranker import rank_trial
from core.ranking.results import TOP_K
from core.ranking.scores import FeatureScores, MatrixScores
from tests.reference.reassociation import rank_boxes


def check_against_reference(boxes, gap, stride, uses_features):
    features = np.random.default_rng(len(boxes)).integers(-3, 4, (len(boxes), 3)).astype(np.float32)  # has ties
    similarities = features @ features.T
    expected = rank_boxes(boxes, lambda query, image: similarities[query, image], gap, stride)
    assume(expected)
    sequences, frames, tracks = ([str(value) for value in column] for column in zip(*boxes, strict=True))
    person_ids = list(map("{}:{}".format, sequences, tracks, strict=True))
    dataset = Dataset("boxes", list(map(str, boxes)), person_ids, sequences, columns={"frame": frames})
    trial = build_reassociation_protocol(dataset, gap, stride).build_fixed_trial()
    distances = MatrixScores(-similarities[np.ix_(trial.queries, trial.gallery)], higher_is_better=False)
    scores = FeatureScores(features[trial.queries], features[trial.gallery], "dot") if uses_features else distances
    ranking = rank_trial(dataset, trial, scores)

    assert trial.queries.tolist() == list(expected)
    for row, (query, gallery) in enumerate(expected.items()):
        candidates = ranking.candidates[row][ranking.candidates[row] >= 0]
        assert candidates.tolist() == gallery[:TOP_K]
        assert ranking.scores[row, : len(candidates)].tolist() == similarities[query, candidates].tolist()
        rank = [tracks[image] for image in gallery].index(tracks[query])
        assert (ranking.matches.first_ranks[row], ranking.matches.first_images[row]) == (rank + 1, gallery[rank])
        assert ranking.row_mean[row] == pytest.approx(similarities[query, gallery].mean(), abs=1e-5)
    for column, image in enumerate(trial.gallery):
        queries = sorted((q for q in expected if image in expected[q]), key=lambda q: -similarities[q, image])
        assert ranking.best_queries[column].tolist() == [*queries, -1][:2]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 8), st.integers(0, 3)), min_size=15, unique=True),
    st.integers(1, 4),
    st.integers(1, 3),
    st.booleans(),
)
def test_ranking_equals_the_reference(boxes, gap, stride, uses_features):
    check_against_reference(boxes, gap, stride, uses_features)


@given(st.just(TOP_K + 20))
def test_frame_with_more_boxes_than_the_top_k(box_count):
    check_against_reference([("a", frame, track) for frame in (1, 2, 3) for track in range(box_count)], 1, 1, True)
