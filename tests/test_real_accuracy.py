"""Accuracy regression tests, with minimums slightly below the results in docs/benchmarks/accuracy.md."""

import pytest

from core import api


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The runs share one workspace, so each dataset's images and ambiguity descriptors are stored once."""
    return tmp_path_factory.mktemp("accuracy")


@pytest.mark.parametrize(
    ("dataset", "algorithm", "protocol", "trials", "min_rank1", "min_rank15"),
    [
        ("VIPeR", "cooccurrence-plus", None, 3, 0.565, 0.94),
        ("VIPeR", "cooccurrence", None, 3, 0.325, 0.835),
        ("VIPeR", "lomo-xqda", None, 3, 0.435, 0.87),
        ("VIPeR", "usl", None, 1, 0.27, 0.70),
        ("VIPeR", "ci", None, 3, 0.25, 0.665),
        ("VIPeR", "sdalf", None, 3, 0.195, 0.635),
        ("VIPeR", "histogram", None, 3, 0.105, 0.365),
        ("CUHK01", "lomo-xqda", "multi-shot", 3, 0.62, 0.90),
    ],
)
def test_accuracy(dataset, algorithm, protocol, trials, min_rank1, min_rank15, real_data, workspace):
    splits = real_data / "splits" / f"{dataset.lower()}.csv"
    (run,) = api.run(
        real_data / dataset, algorithm, protocol=protocol, trials=trials, splits=splits, workspace=workspace
    )
    cmc = api.summary(workspace, runs=[run])[0]["cmc"]
    assert cmc[0] >= min_rank1 and cmc[14] >= min_rank15
