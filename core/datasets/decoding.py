"""Decoding of image files to BGR arrays."""

import io
import math
import struct
import threading
import warnings
from contextlib import nullcontext

import cv2
import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from core.arrays import Array
from core.errors import UserError

MAX_PIXELS = 80_000_000
MAX_DIMENSION = 20_000
MAX_DECODED_PIXELS = 16_000_000
"""Larger images are downscaled while decoding, because later kernels store pixel counts in 24 bits."""

_DOWNSCALED_PIXELS = 4_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "GIF")
_DECODE_ERRORS = OSError, ValueError, SyntaxError, TypeError, EOFError, KeyError, RuntimeError, struct.error, cv2.error
_BACKGROUND_RGBA = (128, 128, 128, 255)
_WHITE_LEVELS = (1, 255, 65_535)
_FLOAT_TOLERANCE = 1.25  # filtering and resizing push float values slightly out of range
_LARGE_IMAGE_LOCK = threading.Lock()
_JPEG_SCAN_MARKER, _JPEG_FRAME_MARKERS = b"\xff\xda", (b"\xff\xc0", b"\xff\xc2")
_BASIC_JPEG_MARKERS = {
    _JPEG_SCAN_MARKER,
    *_JPEG_FRAME_MARKERS,
    *(bytes([255, code]) for code in b"\xe0\xfe\xdb\xc4\xdd"),
}
"""The others are the JFIF header, comments, quantization and Huffman tables, and the restart interval."""

# Pillow warns about unusual metadata, and about sizes that `decode_image` rejects anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode_image(content: bytes, name: str) -> Array:
    """Decode to (height, width, 3) uint8 BGR, applying the EXIF orientation and compositing alpha onto gray.

    Uses Pillow, because OpenCV pads a truncated JPEG with gray and lets its codecs write to stderr.
    """
    try:
        if size := _read_basic_jpeg_size(content):
            return _decode_basic_jpeg(content, size)
        tiff_size = _read_high_depth_tiff_size(content)
        header = None if tiff_size else Image.open(io.BytesIO(content), formats=_FORMATS)  # decodes no pixels yet
        width, height = header.size if header else tiff_size
        if width * height > MAX_PIXELS or max(width, height) > MAX_DIMENSION:
            raise Image.DecompressionBombError
        is_large = width * height > MAX_DECODED_PIXELS
        with _LARGE_IMAGE_LOCK if is_large else nullcontext():
            image: Image.Image = header or _decode_high_depth_tiff(content)
            if is_large:
                image.draft(None, (width // 4, height // 4))  # decodes a JPEG at reduced resolution
            ImageOps.exif_transpose(image, in_place=True)
            image = _convert_to_rgb(image)
            if is_large:
                image = image.reduce(math.ceil(math.sqrt(image.width * image.height / _DOWNSCALED_PIXELS)))
            return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
    except Image.DecompressionBombError:
        cause = f"{name} has more than {MAX_PIXELS:,} pixels, or a width or height above {MAX_DIMENSION:,}."
        raise UserError(cause, "Crop it to the person or downscale it.") from None
    except _DECODE_ERRORS as error:
        if "memory" in str(error).casefold():  # the codecs have no exception type for this
            raise MemoryError(f"while reading {name}") from None
        raise UserError(f"{name} is not a readable image.", "Replace the file or remove it.") from None


def _read_basic_jpeg_size(content: bytes) -> tuple[int, int] | None:
    """Return (width, height) for a JPEG with three 8-bit channels and no metadata that needs no downscaling."""
    offset, size = 2, None
    while content.startswith(b"\xff\xd8") and (marker := content[offset : offset + 2]) in _BASIC_JPEG_MARKERS:
        if marker == _JPEG_SCAN_MARKER:
            return size
        if marker in _JPEG_FRAME_MARKERS:
            depth, height, width, channel_count = struct.unpack_from(">BHHB", content, offset + 4)
            is_small = 0 < width * height <= MAX_DECODED_PIXELS and max(width, height) <= MAX_DIMENSION
            if size or not is_small or (depth, channel_count) != (8, 3):
                break
            size = width, height
        offset += 2 + int.from_bytes(content[offset + 2 : offset + 4])
    return None


def _decode_basic_jpeg(content: bytes, size: tuple[int, int]) -> Array:
    """Call Pillow's decoder directly. `Image.open` and the copy to NumPy would double the time, and hold the GIL."""
    pixels = np.empty((size[1], size[0], 4), np.uint8)
    image = Image.frombuffer("RGBX", size, pixels, "raw", "RGBX", 0, 1)
    image.frombytes(content, "jpeg", "RGBX", "")  # writes to `pixels`
    return cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGR)


def _read_high_depth_tiff_size(content: bytes) -> tuple[int, ...]:
    """Return (width, height) for a TIFF with 32 or 64 bits per sample, which Pillow rarely supports; otherwise ()."""
    if not content.startswith((b"II*\0", b"MM\0*")):
        return ()
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(content[:8]), io.BytesIO(content)
    file.seek(tags.next or 0)
    tags.load(file)
    is_high_depth = np.max(tags.get(TiffImagePlugin.BITSPERSAMPLE, 1)) >= 32
    return (int(tags[TiffImagePlugin.IMAGEWIDTH]), int(tags[TiffImagePlugin.IMAGELENGTH])) if is_high_depth else ()


def _decode_high_depth_tiff(content: bytes) -> Image.Image:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError
    return Image.fromarray(_scale_to_uint8(values[..., 2::-1] if values.ndim == 3 else values))


def _scale_to_uint8(values: Array) -> Array:
    """Scale by the smallest of `_WHITE_LEVELS` that covers `values`, or else by their minimum and maximum."""
    is_finite = np.isfinite(values)
    low, high = (float(values[is_finite].min()), float(values[is_finite].max())) if is_finite.any() else (0, 0)
    tolerance = _FLOAT_TOLERANCE if values.dtype.kind == "f" else 1
    white: float = next((level for level in _WHITE_LEVELS if high <= tolerance * level), 0)
    black, white = (0.0, white) if white and low >= (1 - tolerance) * high else (low, high)
    scaled = (values.astype(np.result_type(np.float32, values)) - black) * (255 / (white - black or 1))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # grayscale above 8 bits, which `convert` would clip
        values = np.asarray(image)
        is_16_bit = values.dtype.kind != "f" and values.min() >= 0 and values.max() > 255
        image = Image.fromarray((values >> 8).astype(np.uint8) if is_16_bit else _scale_to_uint8(values))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND_RGBA), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
