import io
import pickle
import struct
import zipfile
import zlib

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from core.errors import UserError
from core.importers.bundle import open_bundle
from tests.example_files import write_mat73, write_zip

MATRIX = np.array([[0.5, 1234.5, -2.25], [0.125, 3.0, 1.5]])
FRAME = pd.DataFrame(MATRIX, ["q1", "q2"], ["g1", "g2", "g3"])


def load_arrays(path):
    return {key: array.load() for key, array in open_bundle(path).arrays.items()}


def build_npy_header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


@pytest.mark.parametrize("matrix", [MATRIX, np.asfortranarray(MATRIX), MATRIX.astype(">f4")])
def test_uncompressed_arrays_are_mapped(matrix, tmp_path):
    np.save(tmp_path / "distmat.npy", matrix)
    np.savez(tmp_path / "a.npz", first=[1], distmat=matrix)
    for file in ("distmat.npy", "a.npz"):
        loaded = load_arrays(tmp_path / file)["distmat"]
        assert isinstance(loaded, np.memmap)
        assert np.array_equal(loaded, MATRIX)


@pytest.mark.parametrize("write", [savemat, write_mat73])
def test_matlab_files_keep_axes_of_length_one(write, tmp_path):
    write(tmp_path / "a.mat", {"row": MATRIX[:1], "column": MATRIX[:, :1]})
    assert {key: array.shape for key, array in load_arrays(tmp_path / "a.mat").items()} == {
        "row": (1, 3),
        "column": (2, 1),
    }


@pytest.mark.parametrize(
    ("text", "has_names"),
    [
        (FRAME.to_csv(header=False, index=False), False),
        (FRAME.to_csv(header=False, index=False, sep=" ", float_format="%.18e"), False),
        ("Distances\r\n\r\n" + FRAME.to_csv(header=False, index=False, sep=";", decimal=","), False),
        (pd.DataFrame(MATRIX).to_csv(), False),
        (pd.DataFrame(MATRIX).to_csv(index=False), False),
        (FRAME.to_csv(), True),
        (FRAME.to_csv(index_label=False), True),
        (FRAME.to_csv(index_label="Query", sep="\t"), True),
        (FRAME.to_csv(sep=";", decimal=","), True),
    ],
)
def test_csv_matrices(text, has_names, tmp_path):
    (tmp_path / "m.csv").write_text(text)
    expected = {"m": MATRIX.tolist()} | (
        {"names": ["q1", "q2"], "column_names": ["g1", "g2", "g3"]} if has_names else {}
    )
    assert {key: array.tolist() for key, array in load_arrays(tmp_path / "m.csv").items()} == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("1,2\n3,4\n5\n6,7", "line 3 has 1 values"),
        ("n/a,2,3\n3,4,5\n5,6,7", "line 1: 'n/a' is not a number"),
        (",2.5,3\n3,4,5\n5,6,7", "line 1: '' is not a number"),
        ("1,234;987\n12;2,500", "decimals or thousands"),
        ("846;1.244;2.203\n2.248;31;1.500", "decimals or thousands"),
        ("0,5;1.5\n1;2", "decimals or thousands"),
        ("query,gallery,distance\na,x,1\na,y,2\nb,x,3", "every pair exactly once"),
    ],
)
def test_invalid_csv_error_names_the_cause(text, cause, tmp_path):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        load_arrays(tmp_path / "m.csv")


class TouchOnUnpickle:
    """Unpickling it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_never_loaded(tmp_path):
    objects = np.array([TouchOnUnpickle(tmp_path / "ran")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", names=objects)
    np.savez_compressed(tmp_path / "b.npz", names=objects)
    for file in ("a.pkl", "b.npy"):
        (tmp_path / file).write_bytes(pickle.dumps(objects))
    for file in ("a.npy", "a.npz", "b.npz", "a.pkl", "b.npy"):
        with pytest.raises(UserError, match=r"pickle|not a NumPy file"):
            load_arrays(tmp_path / file)
    assert not (tmp_path / "ran").exists()


def test_checksum_of_a_mapped_array_is_verified(tmp_path):
    np.savez(tmp_path / "a.npz", distmat=np.full((100, 100), 0.5))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[50_000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load_arrays(tmp_path / "a.npz")


def test_truncated_npy_payload_is_rejected(tmp_path):
    (tmp_path / "a.npy").write_bytes(build_npy_header((10**5, 10**5)))
    write_zip(tmp_path / "a.npz", {"distmat.npy": build_npy_header((10**5, 10**5))})
    for file in ("a.npy", "a.npz"):
        with pytest.raises(UserError, match="truncated"):
            load_arrays(tmp_path / file)


@pytest.mark.parametrize(("offset", "value"), [(176, 8), (176, 14), (177, 200), (145, 8)])
def test_matlab_tags_that_would_segfault_scipy_are_rejected(offset, value, tmp_path):
    savemat(tmp_path / "a.mat", {"a": MATRIX, "b": MATRIX})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[offset] = value
    (tmp_path / "a.mat").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load_arrays(tmp_path / "a.mat")


def test_decompression_bombs_are_rejected_before_loading(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("distmat.npy", build_npy_header((2**14, 2**14)) + bytes(10**5))
        archive.infolist()[0].file_size = 2**31

    savemat(tmp_path / "a.mat", {})
    element = zlib.compress(struct.pack("<II", 14, 2**31))
    with (tmp_path / "a.mat").open("ab") as file:
        file.write(struct.pack("<II", 15, len(element)) + element)

    with h5py.File(write_mat73(tmp_path / "b.mat", {}), "a") as file:
        file.create_dataset("distmat", (10**5, 10**5), float, chunks=True)

    for name in ("a.npz", "a.mat", "b.mat"):
        with pytest.raises(UserError, match=r"over 200 times its size|the limit is 4 GB"):
            load_arrays(tmp_path / name)
