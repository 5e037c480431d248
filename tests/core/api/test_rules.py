import json
import warnings

import numpy as np
import pytest

from core import api
from tests.synthetic_results import import_run

IDENTITY_COUNT, IMAGE_COUNT = 200, 4
GALLERY_IDS = np.repeat(np.arange(1, IDENTITY_COUNT + 1), IMAGE_COUNT)
OPTIONAL_KEYS = "false_alarms", "gallery_size", "score_statistics", "sizes"


def generate_embeddings(seed, identity_count, image_count):
    """Synthetic unit vectors, `image_count` consecutive ones per identity. Identity k depends only on `seed`."""
    centers = np.random.default_rng(seed).normal(size=(identity_count, 32))
    noise = np.random.default_rng([seed, image_count]).normal(size=(identity_count * image_count, 32))
    embeddings = np.repeat(centers, image_count, axis=0) + 0.9 * noise
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


GALLERY, QUERIES = (generate_embeddings(0, IDENTITY_COUNT, count) for count in (IMAGE_COUNT, 10))


def score_non_mates(identity_count, image_count=IMAGE_COUNT):
    scores = generate_embeddings(1, 3000, 1) @ generate_embeddings(2, identity_count, image_count).T
    return scores, np.repeat(np.arange(1, identity_count + 1), image_count)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    query_ids = np.repeat(np.arange(1, IDENTITY_COUNT + 1), 10)
    import_run({"qf": QUERIES, "gf": GALLERY, "q_pids": query_ids, "g_pids": GALLERY_IDS}, directory, metric="cosine")
    for by in "doubt", "score":
        api.decide("model", directory, by=by, false_alarms=0.05, rule=directory / f"{by}.json")
        fields = json.loads((directory / f"{by}.json").read_text())
        (directory / f"{by}-minimal.json").write_text(
            json.dumps({k: v for k, v in fields.items() if k not in OPTIONAL_KEYS})
        )
    return directory


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(("identity_count", "image_count"), [(5, 4), (50, 4), (200, 4), (200, 1), (20, 16), (600, 4)])
def test_rule_holds_its_fpir_on_other_galleries(workspace, identity_count, image_count, has_labels):
    scores, person_ids = score_non_mates(identity_count, image_count)
    with warnings.catch_warnings(action="error"):
        table = api.apply_rule(workspace / "doubt.json", scores, person_ids if has_labels else None)
    assert 0.015 < (table.decision == "accept").mean() < 0.07
    assert set(table.by) == {"doubt" if has_labels and (identity_count, image_count) == (200, 4) else "score"}


def test_masked_identities_do_not_count(workspace):
    scores, person_ids = score_non_mates(IDENTITY_COUNT)
    scores[:, person_ids > 5] = -np.inf
    assert 0.015 < (api.apply_rule(workspace / "doubt.json", scores, person_ids).decision == "accept").mean() < 0.07


def test_masked_array_equals_infinite_scores(workspace):
    scores, person_ids = score_non_mates(20)
    masked_scores = np.ma.masked_array(scores, np.broadcast_to(person_ids > 5, scores.shape))
    expected = api.apply_rule(workspace / "doubt.json", masked_scores.filled(-np.inf), person_ids)
    assert api.apply_rule(workspace / "doubt.json", masked_scores, person_ids).equals(expected)


def test_pooled_rule_raises_for_too_few_images_per_identity(workspace, tmp_path):
    path = tmp_path / "pooled.json"
    fields = json.loads((workspace / "score.json").read_text())
    path.write_text(json.dumps(fields | {"pool_people": True, "score_statistics": None}))
    assert len(api.apply_rule(path, *score_non_mates(20, 3))) == 3000
    with pytest.raises(api.UserError, match=r"with 2 per identity.*at least 2\.86 images"):
        api.apply_rule(path, *score_non_mates(20, 2))


def test_rule_applies_the_threshold_of_the_gallery_size(workspace, tmp_path):
    record = api.decide("model", workspace, false_alarms=0.05, gallery_size=20, rule=tmp_path / "rule.json")
    for path in workspace / "doubt.json", tmp_path / "rule.json":
        assert api.apply_rule(path, *score_non_mates(20)).threshold[0] == pytest.approx(record["threshold"])


def test_gallery_beyond_the_table_raises(workspace):
    with pytest.raises(api.UserError, match=r"1,100 identities, but .* only up to 1,000"):
        api.apply_rule(workspace / "score.json", np.zeros((1, 4400)), np.arange(4400) // 4)


@pytest.mark.parametrize("by", ["doubt", "score"])
def test_rule_without_a_size_table_holds_only_at_its_own_size(workspace, by):
    scores, path = QUERIES[:200] @ GALLERY.T, workspace / f"{by}-minimal.json"
    assert api.apply_rule(path, scores, GALLERY_IDS).equals(
        api.apply_rule(workspace / f"{by}.json", scores, GALLERY_IDS)
    )
    with pytest.raises(api.UserError, match="Pass gallery_people"):
        api.apply_rule(path, scores)
    if by == "doubt":
        with pytest.raises(api.UserError, match=r"has 5 identities\. Save the rule again"):
            api.apply_rule(path, scores[:, :20], GALLERY_IDS[:20])


@pytest.mark.parametrize("value", [1.5, -3, np.inf])
def test_impossible_cosine_raises(workspace, value):
    with pytest.raises(api.UserError, match=r"scores\[0, 1\] .* from -1 to 1"):
        api.apply_rule(workspace / "score.json", [[0.1, value, -np.inf]])


@pytest.mark.parametrize("name", ["score.json", "doubt-minimal.json"])
@pytest.mark.parametrize(("gain", "offset"), [(0.5, 0.5), (0.5, 0)])
def test_distant_scores_warn(workspace, name, gain, offset):
    with pytest.warns(UserWarning, match="but those of model had"):
        api.apply_rule(workspace / name, gain * QUERIES[:50] @ GALLERY.T + offset, GALLERY_IDS)
