"""Image corruptions in physical units. Each maps a uint8 BGR image at its native size to a new one."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from core.arrays import Array
from core.errors import Option, UserError

_OCCLUDER_GRAY = 128


@dataclass(frozen=True)
class Corruption:
    """`levels` are ordered from mild to severe.

    identity_level: the level that leaves an image unchanged, or None if that depends on the image.
    quality_metric: the slice column that this corruption lowers, if any.
    """

    name: str
    levels: tuple[float, ...]
    identity_level: float | None
    transform: Callable[[Array, float, np.random.Generator], Array]
    quality_metric: str | None = None

    def corrupt_image(self, image: Array, level: float, seed: int, image_index: int) -> Array:
        """The random draws depend only on `seed`, the corruption and `image_index`, so all levels share them."""
        return self.transform(image, level, np.random.default_rng([seed, zlib.crc32(self.name.encode()), image_index]))


def _reduce_height(image: Array, max_height: float, _rng: np.random.Generator) -> Array:
    height, width = image.shape[:2]
    if height <= max_height:
        return image
    size = max(1, round(width * max_height / height)), round(max_height)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _apply_gaussian_blur(image: Array, sigma: float, _rng: np.random.Generator) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _apply_motion_blur(image: Array, length: float, _rng: np.random.Generator) -> Array:
    return cv2.blur(image, (round(length), 1))


def _compress_jpeg(image: Array, quality: float, _rng: np.random.Generator) -> Array:
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, round(quality)])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _apply_gain(image: Array, gain: float, _rng: np.random.Generator) -> Array:
    return cv2.convertScaleAbs(image, alpha=gain)


def _add_noise(image: Array, sigma: float, rng: np.random.Generator) -> Array:
    return np.clip(np.rint(image + sigma * rng.standard_normal(image.shape, np.float32)), 0, 255).astype(np.uint8)


def _convert_to_grayscale(image: Array, _level: float, _rng: np.random.Generator) -> Array:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def _occlude_edge(quarter_turns: int, image: Array, fraction: float, _rng: np.random.Generator) -> Array:
    """Fill the edge that `quarter_turns` counterclockwise rotations bring to the top."""
    occluded = image.copy()
    view = np.rot90(occluded, quarter_turns)
    view[: round(fraction * len(view))] = _OCCLUDER_GRAY
    return occluded


def _shift_box(image: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Shift by `fraction` of the height and of the width, with random signs. Edge pixels replace the unknown scene."""
    rows, columns = (
        np.clip(np.arange(size) + sign * round(fraction * size), 0, size - 1)
        for size, sign in zip(image.shape[:2], rng.choice([-1, 1], 2), strict=True)
    )
    return image.take(rows, axis=0).take(columns, axis=1)


CORRUPTIONS = {
    corruption.name: corruption
    for corruption in (
        Corruption("height", (96, 64, 48, 32, 24), None, _reduce_height, "size"),
        Corruption("blur", (0.5, 1, 2, 4), 0, _apply_gaussian_blur, "sharpness"),
        Corruption("motion-blur", (5, 9, 17), 1, _apply_motion_blur),
        Corruption("jpeg", (50, 20, 5), 100, _compress_jpeg),
        Corruption("gain", (0.75, 0.5, 0.25), 1, _apply_gain, "brightness"),
        Corruption("noise", (5, 10, 20), 0, _add_noise),
        Corruption("grayscale", (1,), 0, _convert_to_grayscale),
        *(
            Corruption(f"occlusion-{edge}", (0.1, 0.3, 0.5), 0, partial(_occlude_edge, quarter_turns))
            for edge, quarter_turns in (("bottom", 2), ("top", 0), ("left", 3), ("right", 1))
        ),
        Corruption("misalignment", (0.05, 0.1, 0.2), 0, _shift_box),
    )
}


def select_corruptions(names: Sequence[str] | None) -> list[Corruption]:
    """None selects all. Names may be comma-separated, and `occlusion` selects its four edges."""
    selected = set() if names else set(CORRUPTIONS)
    for text in (text.strip() for value in names or () for text in value.split(",")):
        name = text.casefold().replace("_", "-").replace(" ", "-").replace("grey", "gray")
        if not (matches := {key for key in CORRUPTIONS if key == name or key.startswith(f"{name}-")}):
            fix = t"Set {Option('corruptions')} to one of: {', '.join(CORRUPTIONS)}."
            raise UserError(f"There is no corruption named '{text}'.", fix)
        selected |= matches
    return [corruption for name, corruption in CORRUPTIONS.items() if name in selected]
