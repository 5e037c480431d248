"""Small datasets and result files, in the formats that other programs write."""

import io
import os
import unicodedata
import zipfile

import h5py
import numpy as np
from PIL import Image


def encode_image(image=None, image_format="PNG", **options):
    buffer = io.BytesIO()
    (image or Image.new("RGB", (6, 12), "teal")).save(buffer, image_format, **options)
    return buffer.getvalue()


_DEFAULT_IMAGE = encode_image()


def encode_unique_image(path):
    """Append `path` as trailing bytes, which decoders ignore, so that no two files are duplicates."""
    return _DEFAULT_IMAGE + os.fsencode(unicodedata.normalize("NFC", str(path)))


def write_images(directory, paths):
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(encode_unique_image(path))
    return directory


def write_zip(path, entries, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def write_mat73(path, arrays):
    """Write MATLAB 7.3's HDF5 layout: a user block, reversed axes, and strings in cell arrays."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def add_dataset(key, data, matlab_class):
            dataset = file.create_dataset(key, data=np.atleast_2d(data).T)
            dataset.attrs["MATLAB_class"] = np.bytes_(matlab_class)
            return dataset.ref

        for key, values in arrays.items():
            if np.asarray(values).dtype.kind == "U":
                texts = [np.frombuffer(text.encode("utf-16-le"), np.uint16) for text in values]
                cells = [add_dataset(f"#refs#/{key}{n}", text, "char") for n, text in enumerate(texts)]
                add_dataset(key, np.array(cells, h5py.ref_dtype), "cell")
            else:
                add_dataset(key, np.asarray(values, float), "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path
