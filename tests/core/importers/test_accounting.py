"""Every file, array and column of a result is used, is irrelevant, or stops the import."""

import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from core import api
from core.errors import UserError
from tests.core.importers.sample_results import (
    CAMERAS,
    EXPECTED_METRICS,
    FEATURES,
    GALLERY,
    PERSON_IDS,
    QUERIES,
    SHOTS,
    SUBSETS,
    build_field,
    compute_reference_metrics,
    evaluate_import,
    format_opaque_name,
    stack_features,
)

SITES = ["door", "hall", "gate", "yard", "roof"]
TABLE = {"features": stack_features(SHOTS), "label": [shot.person for shot in SHOTS]}
TABLE_CAMERAS, IS_QUERY = [shot.camera for shot in SHOTS], np.array([shot.role == "query" for shot in SHOTS])
QUERY_UNITS, GALLERY_UNITS = (f / np.linalg.norm(f, axis=1, keepdims=True) for f in FEATURES.values())
SIMILARITIES = QUERY_UNITS @ GALLERY_UNITS.T
INDICES = np.argsort(-SIMILARITIES, axis=1)
SORTED_SIMILARITIES = np.take_along_axis(SIMILARITIES, INDICES, axis=1)


def build_camera_variant(rng):
    """Return a result whose cameras are renamed or moved, and the text that a refusal must contain."""
    stem = rng.choice(["cids", "camera_name", "camIdx", "views", "cam_labels", "site", "sensor", "domain"])
    encode = rng.choice([int, float, lambda camera: SITES[camera - 1]])
    location = rng.choice(["arrays", "arrays", "arrays", "column", "matrix", "directory"])
    if location == "column":
        table = pd.DataFrame(TABLE["features"]).add_prefix("f")
        columns = {"label": TABLE["label"], "role": [s.role for s in SHOTS], stem: list(map(encode, TABLE_CAMERAS))}
        table.assign(**columns).to_csv("features.csv", index=False)
        return "features.csv", stem
    if location == "directory":
        names = build_field("names", lambda shot: f"{SITES[shot.camera - 1]}/{format_opaque_name(shot)}")
        return FEATURES | PERSON_IDS | names, "Directory level 1"
    if location == "matrix":
        return FEATURES | PERSON_IDS | build_field("meta", lambda shot: [shot.person, shot.camera]), "query_meta"
    template = rng.choice(["{role:.1}_{stem}", "{stem}_{role}", "{role:.1}{stem}"])
    arrays = {template.format(role=r, stem=stem): [encode(s.camera) for s in shots] for r, shots in SUBSETS.items()}
    return FEATURES | PERSON_IDS | arrays, stem


def build_split_variant(rng):
    arrays = rng.choice(
        [
            {rng.choice(["partition", "split_name", "mode", "usage"]): [shot.role for shot in SHOTS]},
            {rng.choice(["is_query", "queryMask", "probe", "use_as_query"]): IS_QUERY},
            {rng.choice(["is_gallery", "in_database"]): (~IS_QUERY).astype(int)},
            {"query_idx": np.flatnonzero(IS_QUERY), "gallery_idx": np.flatnonzero(~IS_QUERY)},
            {"q_indices": np.flatnonzero(IS_QUERY) + 1, "g_indices": np.flatnonzero(~IS_QUERY) + 1},
            {"query_list": np.flatnonzero(IS_QUERY)},
        ]
    )
    return TABLE | {"cam": TABLE_CAMERAS} | arrays, next(iter(arrays))


def build_tracklet_variant(rng):
    """Every image is duplicated within its tracklet, which changes the metrics unless tracklets are pooled."""
    stem, subsets = rng.choice(["tracklets", "track_ids", "clip", "burst"]), {r: 2 * s for r, s in SUBSETS.items()}
    fields = {"f": lambda s: s.features, "label": lambda s: s.person, "cam": lambda s: s.camera, stem: SHOTS.index}
    return {key: v for field, get in fields.items() for key, v in build_field(field, get, subsets).items()}, stem


@pytest.mark.parametrize(
    ("build_variant", "variant_count", "min_read_count"),
    [(build_camera_variant, 24, 10), (build_split_variant, 14, 11), (build_tracklet_variant, 6, 4)],
)
def test_renamed_or_moved_labels_give_the_same_metrics_or_a_named_refusal(build_variant, variant_count, min_read_count):
    outcomes = Counter()
    for seed in range(variant_count):
        results, part_name = build_variant(random.Random(seed))
        try:
            assert evaluate_import(results) == EXPECTED_METRICS, part_name
            outcomes["read"] += 1
        except UserError as error:
            assert part_name in error.cause
            outcomes["refused"] += 1
    assert outcomes["read"] >= min_read_count and outcomes["refused"]


def test_the_proposed_options_resolve_an_unused_array():
    results = FEATURES | PERSON_IDS | build_field("site", lambda shot: SITES[shot.camera - 1])
    with pytest.raises(UserError, match=r"--key query_cam=query_site .* --ignore query_site,gallery_site"):
        evaluate_import(results)
    assert evaluate_import(results, key=["query_cam=query_site", "gallery_cam=gallery_site"]) == EXPECTED_METRICS
    unfiltered = compute_reference_metrics(is_excluded=lambda *_: False)
    assert evaluate_import(results, ignore="query_site,gallery_site") == unfiltered


def test_a_query_count_divides_a_single_table():
    shots = QUERIES + GALLERY
    labels = {"pids": [shot.person for shot in shots], "camids": [shot.camera for shot in shots]}
    assert evaluate_import({"feats": stack_features(shots), "num_query": len(QUERIES)} | labels) == EXPECTED_METRICS


@pytest.mark.parametrize(
    "arrays",
    [
        {"distances": 2 - 2 * SORTED_SIMILARITIES, "indices": INDICES},
        {"distances": SORTED_SIMILARITIES, "labels": INDICES.astype(np.uint64)},
        {"D": SORTED_SIMILARITIES, "I": INDICES + 1.0},
    ],
)
def test_sorted_scores_are_read_with_their_indices(arrays):
    assert evaluate_import(arrays | PERSON_IDS | CAMERAS) == EXPECTED_METRICS


def test_top_k_gives_the_exact_rank_1_and_a_labeled_lower_bound_of_map():
    arrays = {"D": SORTED_SIMILARITIES[:, :5], "I": INDICES[:, :5]}
    (_, rank1, mean_ap), expected = evaluate_import(arrays | PERSON_IDS | CAMERAS), EXPECTED_METRICS.expected
    assert rank1 == expected[1] and 0 < mean_ap < expected[2]
    assert api.summary("workspace")[0]["protocol_name"] == "as-imported, top-5 lower bound"


def test_sorted_scores_without_indices_are_rejected():
    with pytest.raises(UserError, match=r"Every row of scores .* is sorted"):
        evaluate_import({"scores": SORTED_SIMILARITIES} | PERSON_IDS)


@pytest.mark.parametrize(("offset", "width"), [(0, 1), (0.5, 4)])
def test_frame_and_box_columns_are_rejected_until_the_features_are_selected(offset, width):
    rng = np.random.default_rng(0)
    features = {key: np.hstack([rng.integers(50, 900, (len(f), width)) + offset, f]) for key, f in FEATURES.items()}
    with pytest.raises(UserError, match=f"column 1 .* --feature-columns {width + 1}-{width + 8}"):
        evaluate_import(features | PERSON_IDS | CAMERAS)
    assert evaluate_import(features | PERSON_IDS | CAMERAS, feature_columns=(width + 1, width + 8)) == EXPECTED_METRICS


@pytest.mark.parametrize(("label", "aggregate"), [("Total", np.max), ("Summe", np.sum), ("", np.mean)])
def test_a_summary_row_is_rejected(label, aggregate):
    table = pd.DataFrame(SIMILARITIES, [f"q{row}.png" for row in range(len(QUERIES))]).add_prefix("g")
    table.loc[label] = aggregate(SIMILARITIES, axis=0)
    table.to_csv("scores.csv")
    with pytest.raises(UserError, match=r"summary row|total or mean"):
        evaluate_import("scores.csv", diagonal=True)


def test_files_share_a_model_name_and_none_is_ignored():
    arrays = TABLE | {"cams": TABLE_CAMERAS, "split": [shot.role for shot in SHOTS], "extra": np.arange(3)}
    for key, values in arrays.items():
        np.save(f"{key}_resnet50.npy", values)
    files = [f"{key}_resnet50.npy" for key in arrays]
    assert evaluate_import(files[:-1]) == EXPECTED_METRICS
    with pytest.raises(UserError, match=r"extra_resnet50\.npy would be ignored"):
        evaluate_import(files)


def test_an_image_never_matches_itself_in_a_matrix_without_names():
    units, labels = np.vstack([QUERY_UNITS, GALLERY_UNITS]), [shot.person for shot in QUERIES + GALLERY]
    results = {"distmat": 1 - units @ units.T, "q_pids": labels, "g_pids": labels}
    assert evaluate_import(results) == compute_reference_metrics(SHOTS, SHOTS, lambda query, shot: query is shot)
    with pytest.raises(UserError, match="gallery images too"):
        evaluate_import(results | {"distmat": results["distmat"] * np.arange(1, len(units) + 1)[:, None]})


def test_a_mapping_is_capitalized_only_at_the_start_of_a_sentence():
    with pytest.raises(UserError, match="but the mapping contains similarities"):
        evaluate_import({"scores": SIMILARITIES} | PERSON_IDS, rerank=True)
    with pytest.raises(UserError, match=r"^The mapping has no person IDs"):
        evaluate_import({"scores": SIMILARITIES})
