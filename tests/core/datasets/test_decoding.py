import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from core.ambiguity.modal_hue import compute_modal_hues
from core.datasets.decoding import decode_image
from core.errors import UserError
from tests.example_files import encode_image

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")  # pytest resets the module's filter

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 32, 3), np.uint8))
FORMATS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM"]


@pytest.mark.parametrize(
    ("mode", "color", "image_format", "expected"),
    [
        ("RGB", (200, 100, 0), "BMP", (0, 100, 200)),
        ("L", 90, "JPEG", (90, 90, 90)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("I;16", 0x8040, "PNG", (128, 128, 128)),
        ("RGBA", (200, 100, 0, 255), "PNG", (0, 100, 200)),
        ("RGBA", (200, 100, 0, 0), "PNG", (128, 128, 128)),
        ("LA", (10, 0), "PNG", (128, 128, 128)),
        ("P", (200, 100, 0), "PNG", (0, 100, 200)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (0, 0, 255)),
    ],
)
def test_every_mode_decodes_to_bgr(mode, color, image_format, expected):
    image = decode_image(encode_image(Image.new(mode, (4, 8), color), image_format), "a")
    assert image.shape == (8, 4, 3) and image.dtype == np.uint8
    assert (image == expected).all()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("float32", 0, white) for white in (1, 255, 65_535)),
        ("float64", 0, 1),
        ("float32", -2.1, 2.6),
        *(("int32", 0, white) for white in (255, 65_535, 2**31 - 1)),
        ("uint32", 0, 2**32 - 1),
    ],
)
def test_high_depth_tiffs_scale_to_uint8(dtype, black, white, channels):
    levels = np.resize(np.arange(256), (32, 16, channels))
    values = (black + levels / 255 * (white - black) + 0.4 * ("int" in dtype)).astype(dtype)
    content = cv2.imencode(".tiff", values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    assert np.array_equal(decode_image(content, "a"), np.broadcast_to(levels, (32, 16, 3)))
    with pytest.raises(UserError, match="not a readable image"):
        decode_image(content[:600], "a")


def test_dark_float_image_is_not_stretched_and_nan_is_black():
    values = np.array([[0.0, 0.2, np.nan]], np.float32)
    assert decode_image(encode_image(Image.fromarray(values), "TIFF"), "a")[0, :, 0].tolist() == [0, 51, 0]


@pytest.mark.parametrize(("image_format", "size"), [("JPEG", (6144, 8160)), ("BMP", (4200, 4200))])
def test_large_image_is_downscaled_and_keeps_its_hue(image_format, size):
    original = Image.new("RGB", size, "blue")
    original.paste("lime", (0, 0, size[0] // 50, size[1]))
    image = decode_image(encode_image(original, image_format), "a")
    assert 1e6 < image.shape[0] * image.shape[1] <= 4e6
    assert image.shape[0] / image.shape[1] == pytest.approx(size[1] / size[0], abs=0.01)
    assert set(compute_modal_hues(image[None]).ravel()) == {171}


def test_codec_out_of_memory_raises_memory_error(monkeypatch):
    def raise_memory_error(image):
        raise OSError("out of memory when reading image file")

    monkeypatch.setattr(ImageFile.ImageFile, "load", raise_memory_error)
    with pytest.raises(MemoryError):
        decode_image(encode_image(), "a")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0, "comment": "a"}, {"keep_rgb": True}])
def test_jpeg_decodes_as_with_image_open(options):
    content = encode_image(NOISE.crop((0, 0, 29, 61)), "JPEG", **options)
    assert np.array_equal(decode_image(content, "a"), np.asarray(Image.open(io.BytesIO(content)))[..., ::-1])


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    unrotated = decode_image(encode_image(NOISE, "JPEG"), "a")
    assert np.array_equal(decode_image(encode_image(NOISE, "JPEG", exif=exif), "a"), np.rot90(unrotated, -1))


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.95])
def test_truncated_file_is_rejected_without_stderr_output(image_format, fraction, capfd):
    content = encode_image(NOISE, image_format)
    with pytest.raises(UserError, match="cam/a is not a readable image"):
        decode_image(content[: int(fraction * len(content))], "cam/a")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("size", [(10_001, 8000), (1, 20_001)])
def test_oversized_image_is_rejected_from_its_header(size):
    with pytest.raises(UserError, match="downscale it"):
        decode_image(encode_image(Image.new("1", size))[:60], "a")


@pytest.mark.parametrize("image_format", FORMATS)
def test_corrupted_file_is_decoded_or_raises_user_error(image_format):
    content, outcomes = encode_image(NOISE, image_format), []

    @given(start=st.integers(0, 200), patch=st.binary(min_size=1, max_size=4))
    def check_corruption(start, patch):
        try:
            image = decode_image(content[:start] + patch + content[start + len(patch) :], "a.png")
        except UserError as error:
            assert str(error).startswith("a.png")
            outcomes.append("rejected")
        else:
            assert image.shape[2] == 3 and image.dtype == np.uint8
            outcomes.append("decoded")

    check_corruption()
    expected_outcome = "rejected" if image_format == "PNG" else "decoded"  # only PNG checksums its data
    assert outcomes.count(expected_outcome) >= len(outcomes) / 4
