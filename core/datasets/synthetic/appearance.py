"""The camera-independent appearance of a synthetic pedestrian."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array

_DARK_OUTFIT_RATE = 0.33


def parse_palette(codes: str) -> Array:
    """Parse space-separated hexadecimal RGB codes to (colors, 3) BGR."""
    return np.array([list(bytes.fromhex(code))[::-1] for code in codes.split()], np.float64)


_TOPS = parse_palette(
    "b8322f 8c2438 dd7a32 e2bf4a 4f8a4c 2f6652 2f8f9c 3b6fb8 8db4dc 28386a 6f4a96 d98aa8 "
    "e6e4de e6e4de c9bc9e 8a8c92 55585f 6d5138 6a7040"
)
_BOTTOMS = parse_palette("33496e 33496e 33496e 4b6a96 4b6a96 24262e 24262e 24262e 4c4e55 b09d78 565e42")
_DARK = parse_palette("222838 242a3a")
_ACCENTS = parse_palette("eeeeea eeeeea 22242c 22242c c23a34 e6c552 2c4478")
_SKIN = parse_palette("f0c8a8 e2b08c c8926a a06c48 744a30")
_HAIR = parse_palette("1c1816 1c1816 1c1816 2a201a 2a201a 38271c 38271c 5c3c24 a08050")
_SHOES = parse_palette("1c1c20 1c1c20 1c1c20 1c1c20 3a2c24 e4e4e0")


@dataclass(frozen=True, eq=False)
class Appearance:
    """Colors are (3,) BGR. `build` scales the body's width."""

    skin: Array
    hair: Array
    top: Array
    accent: Array
    bottom: Array
    shoes: Array
    bag_color: Array
    pattern: str
    legwear: str
    bag: str
    hairstyle: str
    has_long_sleeves: bool
    has_coat: bool
    build: float


def sample_appearance(rng: np.random.Generator) -> Appearance:
    """A third of the samples wear nearly identical dark clothes."""

    def sample_color(choices: Array) -> Array:
        return np.clip(rng.choice(choices) + rng.normal(0, 1, 3), 8, 245)

    def sample_choice(choices: Sequence[str]) -> str:
        return choices[int(rng.integers(len(choices)))]

    appearance = Appearance(
        skin=sample_color(_SKIN),
        hair=sample_color(_HAIR),
        top=sample_color(_TOPS),
        accent=sample_color(_ACCENTS),
        bottom=sample_color(_BOTTOMS),
        shoes=sample_color(_SHOES),
        bag_color=sample_color(_TOPS),
        pattern=sample_choice(["plain"] * 6 + ["stripes", "checks", "band", "logo", "open"]),
        legwear=sample_choice(["trousers"] * 8 + ["shorts", "skirt"]),
        bag=sample_choice(["none"] * 6 + ["backpack", "backpack", "shoulder", "hand"]),
        hairstyle=sample_choice(["short"] * 8 + ["long"] * 3 + ["cap"]),
        has_long_sleeves=rng.random() < 0.7,
        has_coat=rng.random() < 0.1,
        build=rng.uniform(0.98, 1.1),
    )
    if rng.random() >= _DARK_OUTFIT_RATE:
        return appearance
    top, bottom, shoes, bag = (sample_color(_DARK) for _ in range(4))
    dark = replace(appearance, top=top, bottom=bottom, shoes=shoes, bag_color=bag, hair=sample_color(_HAIR[:5]))
    return replace(dark, pattern="plain", legwear="trousers", has_long_sleeves=True)
