import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.spatial.distance import cdist

from core.api.imports import import_results
from core.datasets.loading import load_dataset
from core.datasets.synthetic import synthetic_source
from core.errors import UserError
from core.workspace.workspace import Workspace
from tests.example_files import write_images, write_mat73

IDENTITY_COUNT = 12
SOURCE = synthetic_source(IDENTITY_COUNT)
QUERY_NAMES, GALLERY_NAMES = np.reshape(SOURCE.dataset.names, (2, IDENTITY_COUNT))
PERSON_IDS = np.arange(1, IDENTITY_COUNT + 1)
RNG = np.random.default_rng(0)
QUERY_FEATURES = RNG.normal(size=(IDENTITY_COUNT, 5))
GALLERY_FEATURES = QUERY_FEATURES + RNG.normal(size=(IDENTITY_COUNT, 5))
DISTANCES = cdist(QUERY_FEATURES, GALLERY_FEATURES, "cosine")
PERMUTATION, GALLERY_PERMUTATION = RNG.permutation(IDENTITY_COUNT), RNG.permutation(IDENTITY_COUNT)

NAMES = {"query_names": QUERY_NAMES, "gallery_names": GALLERY_NAMES}
LABELS = {
    "q_pids": PERSON_IDS,
    "g_pids": PERSON_IDS,
    "q_camids": [0] * IDENTITY_COUNT,
    "g_camids": [1] * IDENTITY_COUNT,
}
FEATURES = {"query_f": QUERY_FEATURES, "gallery_f": GALLERY_FEATURES}


def compute_match_ranks(distances):
    return (1 + (distances < np.diag(distances)[:, None]).sum(axis=1)).tolist()


RANKS = compute_match_ranks(DISTANCES)


def import_run(results, **options):
    """Import into a workspace in the working directory, and return the run's metadata and trial results."""
    metadata = import_results(results, workspace="workspace", **{"whole": "splits" not in options} | options)
    return metadata, Workspace("workspace").get_run(metadata).results


def import_ranks(results, by_name=True, **options):
    """Return the first trial's true-match ranks, in query name order if `by_name`, else sorted."""
    first_ranks = import_run(results, **options)[1][0].ranking.matches.first_ranks.tolist()
    return first_ranks if by_name else sorted(first_ranks)


def import_pairing_key(results, **options):
    metadata, trials = import_run(results, **options)
    return metadata.dataset_key, trials[0].trial.key


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ({"distmat": DISTANCES}, {}),
        ({"scores": (-DISTANCES).tolist()}, {}),
        ({"scores": DISTANCES}, {"kind": "distances"}),
        ({"d": DISTANCES.T}, {"kind": "distances", "transpose": True}),
        ({"distmat": -DISTANCES, "Other": DISTANCES}, {"kind": "distances", "key": "other"}),
        ({"ranks": DISTANCES.argsort().argsort() + 1}, {}),
        ({"order": DISTANCES.argsort()}, {"kind": "indices"}),
        ({"order": DISTANCES.argsort() + 1.0}, {"kind": "indices"}),
        (FEATURES, {}),
        (FEATURES | {"distmat": -DISTANCES}, {"kind": "features"}),
        (
            {"a": QUERY_FEATURES.T, "b": GALLERY_FEATURES.T},
            {"key": {"query_f": "a", "gallery_f": "b"}, "transpose": True},
        ),
    ],
)
def test_every_result_kind_gives_the_same_ranks(values, options):
    assert import_ranks(values | NAMES, dataset=SOURCE, **options) == RANKS


def test_euclidean_features():
    expected = compute_match_ranks(cdist(QUERY_FEATURES, GALLERY_FEATURES))
    assert import_ranks(FEATURES | NAMES, dataset=SOURCE, metric="euclidean") == expected != RANKS


def write_cell_arrays(path, arrays):
    savemat(path, {k: v.astype(object) if k in NAMES else v for k, v in arrays.items()}, do_compression=True)


@pytest.mark.parametrize("values", [{"distmat": DISTANCES}, FEATURES])
@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("a.npz", lambda path, arrays: np.savez(path, **arrays)),
        ("a.npz", lambda path, arrays: np.savez_compressed(path, **arrays)),
        ("a.mat", savemat),
        ("a.mat", write_cell_arrays),
        ("a.mat", write_mat73),
    ],
)
def test_file_types(values, file, write):
    write(Path(file), values | NAMES | LABELS)
    assert import_ranks(file, dataset=SOURCE) == RANKS


def test_arrays_from_several_files_are_combined():
    np.save("distmat.npy", DISTANCES)
    np.save("q_pids.npy", PERSON_IDS)
    np.savetxt("g_pids.txt", PERSON_IDS)
    assert import_ranks(["distmat.npy", "q_pids.npy", "g_pids.txt"], by_name=False) == sorted(RANKS)


def test_csv_tables():
    matrix = pd.DataFrame(DISTANCES, QUERY_NAMES, GALLERY_NAMES)
    matrix.T.to_csv("distmat.csv")
    assert import_ranks("distmat.csv", dataset=SOURCE, transpose=True) == RANKS

    matrix.stack().rename_axis(["query", "gallery"]).rename("Distance").to_csv("pairs.csv")
    assert import_ranks("pairs.csv", dataset=SOURCE) == RANKS
    pd.read_csv("pairs.csv").assign(note="checked").to_csv("wider.csv")
    assert import_ranks("wider.csv", dataset=SOURCE) == RANKS

    table = pd.DataFrame(np.vstack([QUERY_FEATURES, GALLERY_FEATURES]), SOURCE.dataset.names)
    table.to_csv("features.csv", header=False)
    assert import_ranks("features.csv", dataset=SOURCE) == RANKS

    table.assign(person=[*PERSON_IDS, *PERSON_IDS], role=np.repeat(["query", "gallery"], IDENTITY_COUNT)).to_csv(
        "features.csv"
    )
    assert import_ranks("features.csv") == RANKS


def test_separate_features_with_label_lists_in_another_order():
    Path("q.txt").write_text("".join(f"{QUERY_NAMES[row]}\t{row:03}\n" for row in PERMUTATION))
    Path("g.csv").write_text("Gallery\nID;Image\n" + "".join(f"{row};{GALLERY_NAMES[row]}\n" for row in PERMUTATION))
    queries, gallery = (
        {"features": QUERY_FEATURES, "names": QUERY_NAMES},
        {"x": GALLERY_FEATURES, "names": GALLERY_NAMES},
    )
    assert import_ranks(queries, gallery=gallery, query_labels="q.txt", gallery_labels="g.csv") == RANKS
    np.savez("val_query.npz", **queries)
    np.savez("val_gallery.npz", **gallery)
    label_lists = [Path("q.txt").rename("queryInfo.txt"), Path("g.csv").rename("galleryInfo.csv")]
    assert import_ranks([*label_lists, "val_gallery.npz", "val_query.npz"]) == RANKS


@pytest.mark.parametrize("axis", [0, 2])
def test_diagonal_stack_gives_one_trial_per_layer(axis):
    _, trials = import_run({"distmat": np.stack([DISTANCES, DISTANCES.T], axis)}, diagonal=True)
    assert [trial.ranking.matches.first_ranks.tolist() for trial in trials] == [
        RANKS,
        compute_match_ranks(DISTANCES.T),
    ]


@pytest.mark.parametrize(
    "format_name",
    [
        str,
        lambda name: Path("/data") / name,
        lambda name: name[:-4].replace("/", "\\"),
        lambda name: name[9:].encode(),
    ],
)
def test_rows_join_by_name_in_any_order(format_name):
    names = {"query_names": QUERY_NAMES[PERMUTATION], "gallery_names": GALLERY_NAMES[GALLERY_PERMUTATION]}
    results = {key: [format_name(name) for name in values] for key, values in names.items()}
    assert import_ranks(results | {"distmat": DISTANCES[PERMUTATION][:, GALLERY_PERMUTATION]}, dataset=SOURCE) == RANKS


def test_name_order_is_used_if_confirmed_by_labels_or_option():
    assert import_ranks({"distmat": DISTANCES} | LABELS, dataset=SOURCE) == RANKS
    assert import_ranks({"scores": -DISTANCES}, dataset=SOURCE, name_order=True) == RANKS


def test_ties_are_broken_by_column_order():
    results = {
        "distmat": np.zeros((IDENTITY_COUNT, IDENTITY_COUNT)),
        "query_names": QUERY_NAMES,
        "gallery_names": GALLERY_NAMES[::-1],
    }
    assert import_ranks(results, dataset=SOURCE) == list(range(IDENTITY_COUNT, 0, -1))


def test_splits_file_gives_the_same_trials_as_for_a_matcher():
    paths = [f"cam_{camera}/person_{person:04}.png" for camera in "ab" for person in (1, 2, 3, 201)]
    source = load_dataset(write_images(Path("prid"), paths))
    Path("splits.csv").write_text("trial,person\n1,1\n1,2\n2,2\n2,3\n")
    _, trials = import_run({"distmat": DISTANCES[:4, :4]}, dataset="prid", name_order=True, splits="splits.csv")
    assert [result.trial.key for result in trials] == [trial.key for trial in source.build_trials(splits="splits.csv")]


def test_image_in_both_subsets_does_not_match_itself():
    results = {"features": [[1, 0], [1, 0.1], [1, 0.5]], "names": ["a", "b", "c"], "label": [1, 2, 1]}
    assert import_ranks(results) == [2, 0, 2]


def test_equal_names_in_different_cameras_are_different_images():
    assert (
        import_ranks({"distmat": DISTANCES, "query_names": QUERY_NAMES, "gallery_names": QUERY_NAMES} | LABELS) == RANKS
    )


@pytest.mark.parametrize("has_names", [True, False])
def test_results_on_the_same_images_can_be_compared(has_names):
    first = {"distmat": DISTANCES} | LABELS | (NAMES if has_names else {})
    second = {key: np.asarray(values)[PERMUTATION] for key, values in first.items()}
    junk = {"g_pids": -1, "g_camids": 1, "gallery_names": "junk.png"}
    second |= {key: np.append(second[key], junk[key]) for key in junk if key in second}
    second["distmat"] = RNG.random((IDENTITY_COUNT, IDENTITY_COUNT + 1))
    assert import_pairing_key(first) == import_pairing_key(second)


def test_results_that_may_have_different_queries_cannot_be_compared():
    assert import_pairing_key({"distmat": DISTANCES}, diagonal=True) != import_pairing_key(
        {"scores": DISTANCES.T}, diagonal=True
    )
    repeated = {"distmat": DISTANCES, "q_pids": PERSON_IDS // 2, "g_pids": PERSON_IDS // 2}
    assert import_pairing_key(repeated) != import_pairing_key(repeated | {"q_pids": PERSON_IDS[PERMUTATION] // 2})


def test_diagonal_import_is_marked_in_metadata():
    assert import_run({"distmat": DISTANCES}, diagonal=True)[0].scorer_metadata == {"diagonal": True}
    assert import_run({"distmat": DISTANCES} | LABELS)[0].scorer_metadata == {}


def test_only_an_identical_import_reuses_a_run():
    results = {"distmat": DISTANCES} | NAMES
    changes = [{}, {}, {"query_names": QUERY_NAMES[PERMUTATION]}, {"distmat": DISTANCES + np.eye(IDENTITY_COUNT)}]
    names = [import_run(results | change, dataset=SOURCE)[0].name for change in changes]
    assert names == ["imported", "imported", "imported-2", "imported-3"]


def replace_cell(array, value):
    changed = array.copy()
    changed[3, 2] = value
    return changed


@pytest.mark.parametrize(
    ("results", "options", "cause"),
    [
        ({"result": DISTANCES} | LABELS, {}, "whether higher is better"),
        ({"distmat": DISTANCES} | FEATURES | LABELS, {}, "Select one"),
        ({"a": DISTANCES, "b": DISTANCES}, {}, "Cannot determine which array"),
        (NAMES, {}, "no scores or features, only names or labels"),
        ({"distmat": DISTANCES}, {"key": "other"}, "no array named other"),
        ({"distmat": DISTANCES}, {"kind": "best"}, "--kind cannot be 'best'"),
        ({"distmat": DISTANCES}, {}, "no person IDs for the query"),
        ({"distmat": DISTANCES.astype(complex)} | LABELS, {}, "real numbers"),
        ({"distmat": [[1, 2], [3]]}, {}, "cannot be converted to an array"),
        ({"distmat": DISTANCES[:5]} | LABELS, {}, "wrong shape"),
        ({"distmat": DISTANCES[:5], "q_pids": PERSON_IDS, "g_pids": PERSON_IDS[:5]}, {}, "--transpose"),
        ({"distmat": np.broadcast_to(0.0, (10**5, 10**6))}, {}, "too large"),
        ({"distmat": np.zeros((3, 3, 3))}, {"diagonal": True}, "which axis"),
        ({"distmat": replace_cell(DISTANCES, np.nan)} | LABELS, {}, "NaN"),
        ({"ranks": DISTANCES} | LABELS, {}, "does not contain ranks"),
        ({"ranks": DISTANCES.argsort(0)} | LABELS, {}, "columns are rankings"),
        ({"x": DISTANCES} | LABELS, {"kind": "indices"}, "does not contain indices"),
        (
            FEATURES | LABELS | {"query_f": replace_cell(QUERY_FEATURES, np.nan)},
            {},
            "query features of row 4 include NaN",
        ),
        (FEATURES | LABELS | {"gallery_f": replace_cell(GALLERY_FEATURES, np.inf)}, {}, "infinite"),
        (FEATURES | LABELS | {"gallery_f": GALLERY_FEATURES[:, :3]}, {}, "different feature dimensions"),
        (FEATURES | LABELS | {"q_pids": PERSON_IDS / 5}, {}, "nor an integer"),
        (FEATURES | LABELS | {"q_pids": PERSON_IDS + 50}, {}, "true match"),
        (FEATURES | LABELS | {"g_pids": [-1] * IDENTITY_COUNT}, {}, "no gallery images"),
        (FEATURES | NAMES | {"query_names": ["a"] * IDENTITY_COUNT}, {}, "name a 12 times"),
        (
            FEATURES | NAMES | {"query_names": [*QUERY_NAMES[1:], "z.png"]},
            {"dataset": SOURCE},
            "such as z.png",
        ),
        (FEATURES, {"dataset": SOURCE}, "--name-order"),
        (FEATURES | LABELS | {"q_pids": PERSON_IDS[PERMUTATION]}, {"dataset": SOURCE}, "name order"),
        (FEATURES | LABELS | {"q_camids": [2] * IDENTITY_COUNT}, {"dataset": SOURCE}, "not in the name order"),
        (
            FEATURES | LABELS | {"q_pids": PERSON_IDS[PERMUTATION]},
            {"dataset": SOURCE, "name_order": True},
            "not in the name order",
        ),
    ],
)
def test_invalid_input_raises_and_stores_nothing(results, options, cause):
    with pytest.raises(UserError, match=cause):
        import_run(results, **options)
    assert not Path("workspace").exists()


def try_import(results, **options):
    """Return "imported" or "rejected", after checking that exactly one run or none was stored."""
    shutil.rmtree("workspace", ignore_errors=True)
    try:
        expected = [import_results(results, workspace="workspace", **options)]
    except UserError:
        expected = []
    assert [run.metadata for run in Workspace("workspace").load_catalog().runs] == expected
    return "imported" if expected else "rejected"


VALID_RESULT = {"distmat": DISTANCES} | NAMES | LABELS
CONSTANT_ARRAYS = st.builds(
    np.full,
    st.just([IDENTITY_COUNT])
    | st.just([IDENTITY_COUNT, IDENTITY_COUNT])
    | st.lists(st.sampled_from([0, 1, 2, IDENTITY_COUNT]), max_size=3),
    st.sampled_from([0, -1, 0.5, np.nan, np.inf, 1e300, True, "", "a", b"\xff", None]),
)
FUZZED_KEYS = st.sampled_from([*VALID_RESULT, *FEATURES, "features", "role"])
FUZZED_OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "kind": st.sampled_from(["distances", "ranks", "indices", "features"]),
        "transpose": st.booleans(),
        "diagonal": st.booleans(),
    },
)


def test_fuzzed_arrays_are_imported_or_rejected():
    outcomes = Counter()

    @settings(max_examples=200)
    @given(
        overrides=st.dictionaries(FUZZED_KEYS, CONSTANT_ARRAYS, min_size=1, max_size=2),
        removed_keys=st.sets(st.sampled_from(list(VALID_RESULT)), max_size=3),
        options=FUZZED_OPTIONS,
        has_dataset=st.booleans(),
    )
    def import_example(overrides, removed_keys, options, has_dataset):
        results = {key: values for key, values in VALID_RESULT.items() if key not in removed_keys} | overrides
        outcomes[try_import(results, dataset=SOURCE if has_dataset else None, **options)] += 1

    import_example()
    assert outcomes["imported"] >= 10 and outcomes["rejected"] >= 100, outcomes


WRITERS = {
    "stored.npz": lambda path: np.savez(path, **VALID_RESULT),
    "compressed.npz": lambda path: np.savez_compressed(path, **VALID_RESULT),
    "distmat.npy": lambda path: np.save(path, DISTANCES),
    "uncompressed.mat": lambda path: savemat(path, VALID_RESULT),
    "compressed.mat": lambda path: write_cell_arrays(path, VALID_RESULT),
    "hdf5.mat": lambda path: write_mat73(path, VALID_RESULT),
    "distmat.csv": lambda path: pd.DataFrame(DISTANCES, QUERY_NAMES, GALLERY_NAMES).to_csv(path),
}


def test_corrupted_files_are_imported_or_rejected():
    options = {"dataset": SOURCE, "name_order": True, "whole": True}
    rng, outcomes = np.random.default_rng(0), Counter()
    for file_name, write_file in WRITERS.items():
        write_file(path := Path(file_name))
        assert try_import(path, **options) == "imported"
        content = path.read_bytes()
        for patch_size in [0, 0, 1, 1, 1, 1, 2, 2, 3, 4]:  # 0 truncates the file
            start = rng.integers(len(content))
            path.write_bytes(
                content[:start] + (rng.bytes(patch_size) + content[start + patch_size :] if patch_size else b"")
            )
            outcomes[outcome := try_import(path, **options)] += 1
            if outcome == "imported" and path.suffix == ".npz":  # its checksums protect the values
                assert Workspace("workspace").get_run(path.stem).first_ranks.tolist() == RANKS
    assert outcomes["imported"] >= 15 and outcomes["rejected"] >= 30, outcomes
