import numpy as np
import pytest

from core.ambiguity.config import AmbiguityConfig
from core.analysis.difficulty import Difficulty
from core.workspace.workspace import Workspace
from tests.mislabeled_dataset import create_mislabeled_workspace


def test_hardest_identities_are_sorted_by_mean_ambiguity_and_have_distinct_neighbors(example, tmp_path):
    dataset = Workspace(create_mislabeled_workspace(example, tmp_path)).get_run("features").dataset
    difficulty = Difficulty.from_dataset(dataset, AmbiguityConfig.create())
    person_ids = np.array(dataset.labels.person_ids)
    labeled_mask = person_ids != "0"
    images, means = map(list, zip(*difficulty.find_extreme_identities(100, True, labeled_mask), strict=True))
    expected = [difficulty.ambiguity[person_ids == person_ids[image]].mean() for image in images]
    assert means == pytest.approx(sorted(expected, reverse=True)) == expected
    assert sorted(person_ids[images]) == sorted(set(person_ids) - {"0"})
    for image in images:
        neighbor_ids = person_ids[difficulty.find_nearest_identities(image, 3, labeled_mask)]
        assert len(set(neighbor_ids) - {"0"}) == (neighbor_ids != "0").sum()
