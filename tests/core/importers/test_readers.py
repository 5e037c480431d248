import errno
import json
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from scipy.io import savemat

from core.errors import UserError
from core.importers.bundle import open_bundle
from tests.core.importers.sample_results import (
    CAMERAS,
    EXPECTED_METRICS,
    FEATURES,
    PERSON_IDS,
    SHOTS,
    SUBSETS,
    build_field,
    evaluate_import,
    format_market_name,
    stack_features,
)
from tests.example_files import write_mat73

ARRAYS = {key: np.asarray(values) for key, values in (FEATURES | PERSON_IDS | CAMERAS).items()}
NAMES = build_field("names", format_market_name)
LABELS = pd.DataFrame(
    [(shot.person, shot.camera, shot.role) for shot in SHOTS],
    columns=["pid", "cam_no", "split"],
)
NUMBERS = pd.DataFrame(stack_features(SHOTS))
FRAMES = 1000 + 37 * np.arange(len(SHOTS))


def load_array(file, key):
    return open_bundle(file).arrays[key].load()


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_hdf5(options):
    with h5py.File("a.h5", "w") as file:
        for key, array in (FEATURES | NAMES).items():
            file.create_dataset(key.replace("_", "/"), data=array, **options)
    assert evaluate_import("a.h5") == EXPECTED_METRICS


def test_large_hdf5_arrays_are_mapped():
    matrix = np.random.default_rng(0).random((200, 100))
    with h5py.File("a.h5", "w") as file:
        file["distmat"] = matrix.astype(">f8")
    for file in ("a.h5", write_mat73(Path("a.mat"), {"distmat": matrix})):
        assert isinstance(load_array(file, "distmat"), np.memmap)
        assert np.array_equal(load_array(file, "distmat"), matrix)


def test_hdf5_external_references_are_not_followed():
    Path("private.bin").write_bytes(bytes(32))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("distmat", (2, 2), float, external=[("private.bin", 0, 32)])
        file["linked"] = h5py.ExternalLink("other.h5", "/")
    assert list(open_bundle("a.h5").arrays) == ["distmat"]
    with pytest.raises(UserError, match="other files"):
        load_array("a.h5", "distmat")


def test_safetensors():
    save_file(ARRAYS, "a.safetensors")
    save_file(FEATURES, "b.safetensors", {key: json.dumps(names) for key, names in NAMES.items()} | {"format": "pt"})
    assert evaluate_import("a.safetensors") == evaluate_import("b.safetensors") == EXPECTED_METRICS


def test_bfloat16():
    header = json.dumps({"a": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes.fromhex("803f20c0"))
    assert load_array("a.safetensors", "a").tolist() == [1, -2.5]


def test_parquet():
    LABELS.assign(embedding=list(NUMBERS.to_numpy()), frame=FRAMES).to_parquet("lists.parquet")
    LABELS.assign(frame=FRAMES).join(NUMBERS.add_prefix("f")).to_parquet("features.parquet", index=True)
    assert evaluate_import("lists.parquet") == evaluate_import("features.parquet") == EXPECTED_METRICS


def test_torch_files_and_tensors():
    torch = pytest.importorskip("torch")
    tensors = {key: torch.from_numpy(array) for key, array in ARRAYS.items()}
    torch.save(tensors | NAMES | {"epoch": 3}, "a.pt")
    torch.save(tensors, "b.pth", _use_new_zipfile_serialization=False)
    assert evaluate_import("a.pt") == evaluate_import("b.pth") == EXPECTED_METRICS
    assert evaluate_import(tensors | {"query_f": tensors["query_f"].clone().requires_grad_()}) == EXPECTED_METRICS
    assert evaluate_import(tensors | {"query_label": list(tensors["query_label"])}) == EXPECTED_METRICS
    assert load_array({"a": torch.tensor([1, -2.5], dtype=torch.bfloat16)}, "a").tolist() == [1, -2.5]
    torch.save({"query_f": Path("elsewhere")}, "c.pt")
    with pytest.raises(UserError, match="never loaded"):
        evaluate_import("c.pt")


def test_missing_pytorch_error_suggests_conversion(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("a.pt").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"not installed.*np\.savez"):
        evaluate_import("a.pt")


@pytest.mark.parametrize(
    "table",
    [
        LABELS.join(NUMBERS).assign(frame=FRAMES),
        LABELS.assign(frame=FRAMES, confidence=FRAMES / 7, date="2 May").join(NUMBERS.add_prefix("feat_")),
        pd.DataFrame({"Unnamed: 0": FRAMES}).join(NUMBERS).join(LABELS),
        pd.DataFrame({"frame": FRAMES}).join(NUMBERS).join(LABELS),
    ],
)
@pytest.mark.parametrize("options", [{"index": False}, {"sep": ";", "decimal": ","}])
def test_metadata_columns_are_excluded_from_features(table, options):
    table.to_csv("features.csv", **options)
    assert evaluate_import("features.csv") == EXPECTED_METRICS


@pytest.mark.parametrize("header", [False, list("nfabcdeghi")])
def test_unrecognized_integer_column_is_rejected(header):
    NUMBERS.set_index([pd.Index(map(format_market_name, SHOTS)), FRAMES]).reset_index().to_csv(
        "features.csv", header=header, index=False
    )
    with pytest.raises(UserError, match="integers among floats"):
        evaluate_import("features.csv")


@pytest.mark.parametrize(("header", "index"), [(True, False), (False, True), (True, True), (False, False)])
def test_pandas_default_index_is_removed_from_integer_matrix(header, index):
    pd.DataFrame(5 - 4 * np.eye(7, dtype=int)).to_csv("distmat.csv", header=header, index=index)
    assert evaluate_import("distmat.csv", diagonal=True) == (7, 1, 1)


def test_label_count_distinguishes_data_row_from_default_header():
    Path("distmat.csv").write_text("0,1,2\n5,0,7\n4,9,0\n")
    with pytest.raises(UserError, match="data or an index"):
        evaluate_import("distmat.csv", diagonal=True)
    for prefix in "qg":
        np.save(f"{prefix}_pids.npy", [1, 2, 3])
    assert evaluate_import(["distmat.csv", "q_pids.npy", "g_pids.npy"]) == (3, 1, 1)


def pack_element(element_type, content):
    return struct.pack("<II", element_type, len(content)) + content + bytes(-len(content) % 8)


def test_matlab_string_variable_fails_only_when_loaded():
    savemat("a.mat", ARRAYS)
    flags_and_shape = pack_element(6, struct.pack("<II", 13, 0)) + pack_element(5, struct.pack("<ii", 1, 1))
    reference = pack_element(14, flags_and_shape + pack_element(1, b"") + pack_element(6, bytes(4)))
    texts = b"".join(pack_element(1, text) for text in (b"model", b"MCOS", b"string"))
    Path("a.mat").write_bytes(
        Path("a.mat").read_bytes()[:128]
        + pack_element(14, pack_element(6, struct.pack("<II", 17, 0)) + texts + reference)
        + Path("a.mat").read_bytes()[128:]
    )
    with h5py.File(write_mat73(Path("b.mat"), ARRAYS), "a") as file:
        file.create_dataset("model", data=np.zeros((1, 6), np.uint32)).attrs["MATLAB_class"] = np.bytes_("string")
        file.create_group("#subsystem#")
    for file in ("a.mat", "b.mat"):
        assert evaluate_import(file) == EXPECTED_METRICS
        with pytest.raises(UserError, match=r"model in .* is a MATLAB string"):
            load_array(file, "model")


def test_features_and_labels_in_separate_files():
    for role, prefix in (("query", "query"), ("gallery", "test")):
        savemat(f"net_{prefix}.mat", {"feat": FEATURES[f"{role}_f"].T})
        savemat(f"{prefix}ID.mat", {f"{prefix}ID": np.array(PERSON_IDS[f"{role}_label"], float)[:, None]})
        savemat(f"{prefix}Cam.mat", {f"{prefix}CAM": np.array(CAMERAS[f"{role}_cam"], float)[:, None]})
    labels = [f"{prefix}{field}.mat" for prefix in ("query", "test") for field in ("ID", "Cam")]
    options = {"transpose": True, "key": {"query_label": "queryID", "gallery_label": "testID"}}
    assert evaluate_import(["net_query.mat", *labels], gallery="net_test.mat", **options) == EXPECTED_METRICS
    assert evaluate_import(["net_test.mat", "net_query.mat", *labels], **options) == EXPECTED_METRICS


def test_label_list_without_extensions_may_start_with_person_id():
    for role, shots in SUBSETS.items():
        Path(f"{role}.txt").write_text("".join(f"{shot.person} {format_market_name(shot)[:-4]}\n" for shot in shots))
    assert evaluate_import(FEATURES, query_labels="query.txt", gallery_labels="gallery.txt") == EXPECTED_METRICS


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("scale", "dtype"), [(1e-25, np.float32), (1e25, np.float32), (1e-200, np.float64)])
def test_metrics_are_invariant_to_feature_scale(scale, dtype, metric):
    scaled = {key: (array * scale).astype(dtype) for key, array in FEATURES.items()}
    assert evaluate_import(ARRAYS | scaled, metric=metric) == pytest.approx(evaluate_import(ARRAYS, metric=metric))


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, ""), RuntimeError("can't allocate memory")])
def test_out_of_memory_is_not_reported_as_corruption(error, monkeypatch):
    def raise_error(*arguments):
        raise error

    np.save("distmat.npy", np.eye(3))
    monkeypatch.setattr(np, "memmap", raise_error)
    with pytest.raises(UserError, match="not enough memory"):
        open_bundle("distmat.npy")
