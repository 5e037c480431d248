"""Resizing, pixel normalization and channel order. The wrong one lowers a model's accuracy without raising an error."""

from typing import Literal

import cv2
import numpy as np
from PIL import Image

from core.arrays import Array

Interpolation = Literal["bilinear", "bicubic", "lanczos", "nearest", "opencv"]

# The (mean, standard deviation) of the red, green and blue channels, for values from 0 to 255.
NORMALIZATIONS = {
    "imagenet": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    "signed": (np.full(3, 127.5), np.full(3, 127.5)),
    "0-1": (np.zeros(3), np.full(3, 255.0)),
    "0-255": (np.zeros(3), np.ones(3)),
    "clip": (255 * np.array([0.4815, 0.4578, 0.4082]), 255 * np.array([0.2686, 0.2613, 0.2758])),
    "caffe": (np.array([123.68, 116.78, 103.94]), np.ones(3)),
}
PREPROCESSING_NAMES = (*NORMALIZATIONS, *(f"{name}-bgr" for name in NORMALIZATIONS))
UINT8_PREPROCESSING_NAMES = ("0-255", "0-255-bgr")
AUTO_PREPROCESSING_NAMES = tuple(name for name in PREPROCESSING_NAMES if not name.startswith(("clip", "caffe")))
"""The candidates for automatic selection. CLIP's is indistinguishable from ImageNet's, and Caffe's is rare."""


def resample_image(image: Array, size: tuple[int, int], interpolation: Interpolation) -> Array:
    """Resize to `size` (height, width) with Pillow's anti-aliased filters, or `opencv`, which is aliased bilinear."""
    is_enlarged = image.shape[0] <= size[0] and image.shape[1] <= size[1]
    if interpolation == "opencv" or (interpolation == "bilinear" and is_enlarged):  # equal to Pillow's up to rounding
        return cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)
    padded = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)  # Pillow's own layout, which it maps without a copy
    source = Image.frombuffer("RGBX", image.shape[1::-1], padded, "raw", "RGBX", 0, 1)
    resized = source.resize(size[::-1], Image.Resampling[interpolation.upper()])
    return cv2.cvtColor(np.asarray(resized), cv2.COLOR_RGBA2RGB)


def preprocess_images(images: Array, preprocessing: str, channels_last: bool, dtype: type) -> Array:
    """Convert (images, height, width, 3) uint8 RGB to a model's input tensor."""
    mean, std = np.array(NORMALIZATIONS[preprocessing.removesuffix("-bgr")], np.float32)[..., None, None]
    planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
    planes -= mean
    planes /= std
    if preprocessing.endswith("-bgr"):
        planes = planes[:, ::-1]
    return np.ascontiguousarray(planes.transpose(0, 2, 3, 1) if channels_last else planes, dtype)
