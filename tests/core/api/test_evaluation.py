import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import api
from core.datasets.dataset import Dataset, Trial
from tests.command_line import ENVIRONMENT
from tests.reference.ranking import compute_query_metrics, rank_gallery

RNG = np.random.default_rng(0)
PERSON_IDS, CAMERAS = RNG.integers(0, 30, 400), RNG.integers(0, 3, 400)
FEATURES = (RNG.normal(size=(30, 8))[PERSON_IDS] + RNG.normal(size=(400, 8))).astype(np.float32)
ALL_DISTANCES = np.square(FEATURES[:, None] - FEATURES).sum(axis=2)
DISTANCES, LABELS = ALL_DISTANCES[:300, 300:], (PERSON_IDS[:300], PERSON_IDS[300:], CAMERAS[:300], CAMERAS[300:])
IDS_WITH_NAN = np.where(np.arange(100) == 5, np.nan, PERSON_IDS[300:])


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([np.float32, np.float16, np.uint8, np.int64]))
def test_metrics_equal_reference_with_ties_junk_and_skipped_queries(seed, camera_count, dtype):
    rng = np.random.default_rng(seed)
    person_ids, cameras = rng.integers(-1, 6, 60), rng.integers(0, camera_count, 60)
    distances = rng.integers(0, 9, (20, 40)).astype(dtype)
    dataset = Dataset("", [""] * 60, list(map(str, person_ids)), list(map(str, cameras)))
    trial = Trial(1, np.arange(0), np.arange(20), np.arange(20, 60))
    lists = [rank_gallery(dataset, trial, query, -distances[query].astype(float)) for query in range(20)]
    rows = [
        compute_query_metrics([person_ids[image] == person_ids[query] for image, _ in lists[query]])
        for query in range(20)
    ]
    ranks, *means = np.array([row for row in rows if row[0]]).T
    result = api.evaluate(distances, person_ids[:20], person_ids[20:], cameras[:20], cameras[20:], 10)
    assert result.cmc == pytest.approx([(ranks <= rank).mean() for rank in range(1, 11)])
    assert [result.map, result.map_trapezoid, result.minp] == pytest.approx(np.mean(means, axis=1))
    assert (result.queries, result.skipped) == (len(ranks), 20 - len(ranks))


def test_metrics_equal_those_of_a_stored_run(tmp_path):
    arrays = dict(zip(("distmat", "q_pids", "g_pids", "q_camids", "g_camids"), (DISTANCES, *LABELS), strict=True))
    api.import_results(arrays, workspace=tmp_path)
    (record,), result = api.summary(tmp_path), api.evaluate(**arrays, max_rank=100, use_cython=True)
    assert result.cmc == pytest.approx(record["cmc"])
    assert [result.map, result.minp] == pytest.approx([record["map"], record["minp"]])


def test_all_input_formats_agree():
    cmc, mean_ap = api.evaluate(DISTANCES, *LABELS)
    assert len(cmc) == 50 and f"rank-1 {cmc[0]:.1%}" in repr(api.evaluate(DISTANCES, *LABELS))
    for result in (
        api.evaluate((FEATURES[:300], FEATURES[300:]), *LABELS, metric="euclidean"),
        api.evaluate(np.asfortranarray(DISTANCES), *(labels[None].astype(float) for labels in LABELS)),
        api.evaluate(DISTANCES, [f"{person:04}" for person in LABELS[0]], *LABELS[1:]),
    ):
        assert result.map == pytest.approx(mean_ap) and result.cmc == pytest.approx(cmc)


def test_query_image_is_excluded_in_all_vs_all_input():
    expected = api.evaluate(ALL_DISTANCES, PERSON_IDS, PERSON_IDS, np.arange(400), np.arange(400)).map
    assert api.evaluate(ALL_DISTANCES, PERSON_IDS, PERSON_IDS).map == expected
    assert api.evaluate((FEATURES, FEATURES), PERSON_IDS, PERSON_IDS, metric="euclidean").map == pytest.approx(expected)
    assert (
        api.evaluate(1 - np.eye(9, dtype=np.float32), range(9), range(9)).map == 1
    )  # distinct subsets with the same label order


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((DISTANCES.T, *LABELS), {}, "one row per query"),
        ((DISTANCES, *LABELS[:3]), {}, "Only one subset has cameras"),
        ((DISTANCES, LABELS[0]), {}, "requires gallery_people"),
        ((DISTANCES, LABELS[0], IDS_WITH_NAN), {}, "missing label"),
        ((DISTANCES * IDS_WITH_NAN.astype(np.float32), *LABELS), {}, "NaN"),
        ((DISTANCES, LABELS[0], LABELS[1] + 100), {}, "No query has a true match"),
        ((DISTANCES, LABELS[0], np.full(100, -1)), {}, "No query has a true match"),
        ((DISTANCES[0], *LABELS), {}, r"\(queries, gallery\) matrix"),
        (((FEATURES[:300], FEATURES[300:, :4]), *LABELS), {}, "same model"),
        ((DISTANCES, *LABELS), {"max_rank": 0}, "max_rank"),
        ((DISTANCES, *LABELS), {"q_pids": LABELS[0]}, "repeated arguments: q_pids"),
        ((DISTANCES, *LABELS), {"use_metric_cuhk03": True}, "use_metric_cuhk03"),
    ],
)
def test_invalid_input_raises_a_specific_error(arguments, options, cause):
    with pytest.raises(api.UserError, match=cause):
        api.evaluate(*arguments, **options)


@pytest.mark.parametrize("distort", [lambda d: d * np.arange(1, 401)[:, None], lambda d: d + np.arange(400)[:, None]])
def test_asymmetric_self_distances_need_same_images(distort):
    expected = api.evaluate(ALL_DISTANCES, PERSON_IDS, PERSON_IDS).map
    distances = distort(ALL_DISTANCES.astype(float))
    with pytest.raises(api.UserError, match="same_images=True"):
        api.evaluate(distances, PERSON_IDS, PERSON_IDS)
    assert api.evaluate(distances, PERSON_IDS, PERSON_IDS, same_images=True).map == pytest.approx(expected)
    assert api.evaluate(distances, PERSON_IDS, PERSON_IDS, same_images=False).cmc[0] == 1


def test_queries_within_the_gallery_are_rejected_but_equal_labels_are_not():
    with pytest.raises(api.UserError, match="gallery images too"):
        api.evaluate((2 * FEATURES[:100], FEATURES), PERSON_IDS[:100], PERSON_IDS)
    other_images = np.random.default_rng(1).normal(size=FEATURES.shape)
    assert api.evaluate((FEATURES, other_images), PERSON_IDS, PERSON_IDS).cmc[0] < 0.2


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_feature_scale_is_irrelevant_and_the_result_is_indexable(metric, scale):
    cmc, mean_ap = api.evaluate((FEATURES[:300], FEATURES[300:]), *LABELS, metric=metric)
    result = api.evaluate((FEATURES[:300] * scale, FEATURES[300:] * scale), *LABELS, metric=metric)
    assert (len(result), result[0][0], result[-1]) == pytest.approx((2, cmc[0], mean_ap))


@pytest.mark.parametrize("first_camera", [0, 1])
def test_sysu_cameras_select_its_rule(first_camera):
    query_cameras, gallery_cameras = np.resize([3, 6], 300), np.resize([1, 2, 4, 5], 100)
    first_ranks, precisions = [], []
    for distances, person_id, camera in zip(DISTANCES, LABELS[0], query_cameras, strict=True):
        ranked_ids = [LABELS[1][i] for i in np.argsort(distances) if (camera, gallery_cameras[i]) != (3, 2)]
        if len(ranks := np.flatnonzero(np.equal(ranked_ids, person_id)) + 1):
            first_ranks.append(len(set(ranked_ids[: ranks[0]])))
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    arguments = DISTANCES, *LABELS[:2], query_cameras + first_camera - 1, gallery_cameras + first_camera - 1
    cmc, mean_ap = api.evaluate(*arguments)
    assert (cmc[4], mean_ap) == pytest.approx((np.mean(np.less_equal(first_ranks, 5)), np.mean(precisions)))
    assert api.evaluate(*arguments, rule="market-1501").map == api.evaluate(DISTANCES, *LABELS[:2]).map != mean_ap


def test_evaluate_writes_no_files_and_imports_no_heavy_library(tmp_path):
    script = (
        "import sys, numpy; from core import api; api.evaluate(numpy.eye(2, dtype='f'), [1, 2], [2, 1]);"
        "print([name for name in ('duckdb', 'pandas', 'cv2', 'sklearn', 'pydantic') if name in sys.modules])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert (process.stdout, list(tmp_path.iterdir())) == ("[]\n", [])
