import json

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from core import api
from core.audit.corrections import Corrections
from core.audit.issue_keys import decode_issues, encode_issue
from core.audit.label_issues import LabelIssues, find_issues_from_ranking
from core.audit.results import audit_run
from core.datasets.loading import load_dataset
from core.formatting.audit import format_audit
from core.workspace.workspace import Workspace
from tests.command_line import run_command
from tests.example_files import write_images
from tests.mislabeled_dataset import DUPLICATE_IDENTITY, TRUE_LABELS, create_mislabeled_workspace
from tests.tiny_models import write_model


@pytest.fixture(scope="module")
def workspace(example, tmp_path_factory):
    return create_mislabeled_workspace(example, tmp_path_factory.mktemp("audit"))


@pytest.mark.parametrize("name", ["features", "distances"])
def test_injected_label_errors_rank_first(workspace, name):
    records = json.loads(run_command("audit", name, "--json", "--workspace", workspace).stdout)
    records = [record for record in records if record["person"] not in DUPLICATE_IDENTITY]
    assert {record["image"]: record["suggested"] for record in records[: len(TRUE_LABELS)]} == TRUE_LABELS
    assert all("0" not in (record["person"], record["suggested"]) for record in records)
    assert [set(record["people"]) for record in api.audit(name, workspace, kind="twins")] == [set(DUPLICATE_IDENTITY)]
    arrays = Workspace(workspace).get_run(name).results[0].arrays
    assert LabelIssues.from_arrays(arrays).is_from_features == (name == "features")


def test_strength_from_ranking_matches_definition(workspace):
    run = Workspace(workspace).get_run("distances")
    trial, ranking, person_ids = run.results[0].trial, run.results[0].ranking, np.array(run.labels.person_ids)
    issues = find_issues_from_ranking(run.labels, trial, ranking).mislabeled_images
    image, suggested_example, _, strength = next(row for row in issues if row[0] in trial.gallery)
    cutoff, is_suggested = min(200, len(trial.gallery)), person_ids[trial.queries] == person_ids[int(suggested_example)]
    rows, columns = np.nonzero(ranking.candidates[:, :40] == image)
    suggested_affinity = np.log(cutoff / (columns + 1))[is_suggested[rows]].sum() / (is_suggested.sum() + 0.5)
    matches = ranking.matches
    affinities, is_image = np.log(cutoff / matches.ranks), matches.images == image
    fit = (affinities[is_image].sum() / (is_image.sum() + 0.5) + affinities[is_image].max()) / 2
    query_means = np.bincount(matches.query_rows, affinities, len(matches.counts)) / (matches.counts + 0.5)
    deficit = query_means[matches.query_rows[is_image]].mean() - fit
    assert strength == pytest.approx(suggested_affinity - fit + deficit)


def test_duplicate_images_are_sorted_by_severity(workspace):
    records = api.audit("features", workspace, kind="copies")
    assert [(record["concern"], record["exact"], record["images"]) for record in records] == [
        ("training and test", False, ["2-0.png", "train-0.jpg"]),
        ("query and gallery", True, ["3-0.png", "3-3.png"]),
    ]
    output = run_command("audit", "features", "--workspace", workspace).stdout
    assert "\nCopies\n  training and test, near: 2-0.png, train-0.jpg\n" in output


@pytest.mark.parametrize("kind", ["features", "adapted network", "distances"])
def test_identities_that_no_trial_tests_are_checked_if_they_have_embeddings(kind, tmp_path):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(16), 6)
    names = [f"cam{index % 3 + 1}/{label:03}_{index % 6}.png" for index, label in enumerate(labels)]
    directory = tmp_path / "data"
    trial = load_dataset(write_images(directory, names)).build_trials(1)[0]
    names.sort()
    labels = np.array([int(name[5:8]) for name in names])
    image, true_label = trial.train[0], labels[trial.train[-1]]
    labels[image] = true_label
    colors = rng.integers(20, 230, (16, 8, 4, 3))[labels] + rng.integers(-20, 20, (len(labels), 8, 4, 3))
    options = {"trials": 1, "workspace": tmp_path, "name": "run"}
    features = colors.reshape(len(labels), -1) - 125.0
    if kind == "adapted network":
        for name, pixels in zip(names, colors.astype(np.uint8), strict=True):
            cv2.imwrite(directory / name, pixels)
        model = write_model(tmp_path / "net.onnx")
        api.run(directory, model=model, settings={"adapt": True}, **options)
    else:
        values = {"features": features} if kind == "features" else {"distmat": cdist(features, features)}
        arrays = {"names": names} if kind == "features" else {"query_names": names, "gallery_names": names}
        api.import_results(arrays | values, dataset=directory, **options)
    audit = audit_run(Workspace(tmp_path).get_run("run"))
    if kind == "distances":
        assert "8 of the 16 people were checked" in format_audit(audit, None)
    else:
        assert "all 16 people were checked. Of those checked, 8 only train" in format_audit(audit, None)
        [record] = api.audit("run", tmp_path)
        assert (record["image"], record["suggested"]) == (names[image], str(true_label))


def test_issue_keys_decode_to_the_same_corrections(workspace):
    audit = audit_run(Workspace(workspace).get_run("features"))
    issues = [*audit.mislabeled_images, *audit.duplicate_identities, *audit.duplicate_images]
    keys = [encode_issue(audit, issue) for issue in issues]
    invalid_keys = ["", "x", *(audit.run.dataset.key[:5] + suffix for suffix in ("m999-1", "t1-99", "c999", "m1"))]
    decoded, expected = decode_issues(audit, keys + invalid_keys), Corrections.from_issues(audit.run.labels, issues)
    assert (len(decoded), Corrections.from_issues(audit.run.labels, decoded)) == (len(issues), expected)
