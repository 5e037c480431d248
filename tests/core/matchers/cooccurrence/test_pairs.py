import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import UserError
from core.matchers.base import Training
from core.matchers.cooccurrence.pairs import MAX_SUBSET_SIZE, select_training_pairs


def make_training(person_ids, cameras, query_camera=None):
    return Training(np.arange(len(person_ids)), np.array(person_ids, int), np.array(cameras, int), query_camera, seed=0)


def test_query_camera_is_paired_with_the_other_cameras():
    pairs = select_training_pairs(make_training([7, 7, 7, 8, 8], [1, 0, 2, 0, 1], query_camera=1))
    assert (pairs.queries.tolist(), pairs.gallery.tolist()) == ([0, 4], [1, 2, 3])
    assert pairs.signs.tolist() == [[1, 1, -1], [-1, -1, 1]]


def test_same_camera_pairs_are_ignored_if_an_identity_spans_cameras():
    assert select_training_pairs(make_training([7, 7, 8], [0, 1, 1])).signs.tolist() == [
        [0, 1, -1],
        [1, 0, 0],
        [-1, 0, 0],
    ]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-1, 2)), max_size=12), st.sampled_from([None, 0, 3]))
def test_any_labels_give_both_classes_or_a_user_error(images, query_camera):
    person_ids, cameras = np.reshape(images, (-1, 2)).T
    training = make_training(person_ids, cameras, query_camera)
    if not 2 <= len(set(person_ids)) < len(person_ids):
        with pytest.raises(UserError, match="two training identities"):
            select_training_pairs(training)
        return
    pairs = select_training_pairs(training)
    is_match = person_ids[pairs.queries, None] == person_ids[pairs.gallery]
    assert is_match[pairs.signs > 0].all() and not is_match[pairs.signs < 0].any()
    assert {1, -1} <= set(pairs.signs.ravel())
    assert not pairs.signs[pairs.queries[:, None] == pairs.gallery].any()


@pytest.mark.parametrize("query_camera", [None, 0])
def test_folds_are_an_identity_disjoint_partition(query_camera):
    person_ids, cameras = np.divmod(np.arange(40), 2)
    training = make_training(person_ids, cameras, query_camera)
    pairs = select_training_pairs(training)
    first, second = pairs.split_folds(training)
    for axis, images in enumerate((pairs.queries, pairs.gallery)):
        assert sorted([*first[axis], *second[axis]]) == list(range(len(images)))
    first_ids, second_ids = (
        {*person_ids[pairs.queries[rows]], *person_ids[pairs.gallery[columns]]} for rows, columns in (first, second)
    )
    assert len(first_ids) == len(second_ids) == 10 and not first_ids & second_ids


def test_there_are_no_folds_if_one_would_lack_negative_pairs():
    training = make_training([7, 7, 8, 8, 9, 9], [0, 1] * 3)
    assert select_training_pairs(training).split_folds(training) == []


@pytest.mark.parametrize("query_camera", [None, 0])
@pytest.mark.parametrize(("identity_count", "shots"), [(751, 18), (6000, 2)])
def test_large_training_set_is_subsampled_to_many_identities_with_positive_pairs(identity_count, shots, query_camera):
    person_ids, shot = np.divmod(np.arange(identity_count * shots), shots)
    pairs = select_training_pairs(make_training(person_ids, shot % 6, query_camera))
    assert pairs.signs.shape == (MAX_SUBSET_SIZE, MAX_SUBSET_SIZE)
    assert (pairs.signs > 0).any(axis=1).all()
    assert len(set(person_ids[pairs.queries])) >= min(identity_count, MAX_SUBSET_SIZE // 2)
