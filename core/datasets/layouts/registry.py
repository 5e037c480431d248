"""All layouts, in detection order."""

from core.datasets.labels import resolve_name
from core.datasets.layouts.base import Layout
from core.datasets.layouts.camera_pairs import ILIDSVID, PRID450S, PRID2011, ILIDSVIDSequences, PRID2011Sequences, VIPeR
from core.datasets.layouts.cuhk01 import CUHK01
from core.datasets.layouts.cuhk03 import CUHK03, CUHK03Detected, CUHK03Labeled
from core.datasets.layouts.duke_video import DukeVideo
from core.datasets.layouts.generic import DIRECTORY_PARSERS, QueryGallery
from core.datasets.layouts.grid import GRID
from core.datasets.layouts.llcm import LLCM
from core.datasets.layouts.ltcc import LTCC
from core.datasets.layouts.market import Market1501, MarketFileNames
from core.datasets.layouts.mars import MARS
from core.datasets.layouts.msmt17 import MSMT17
from core.datasets.layouts.occluded import OccludedReID, OccludedReIDFlat
from core.datasets.layouts.pattern import PatternLayout, is_pattern
from core.datasets.layouts.prcc import PRCC
from core.datasets.layouts.regdb import RegDB
from core.datasets.layouts.sysu import SYSU
from core.datasets.layouts.veri import VeRi776
from core.errors import UserError

_BENCHMARKS = (
    *(VIPeR(), CUHK01(), PRID2011(), PRID450S(), ILIDSVID(), MSMT17(), LTCC(), GRID(), VeRi776(), DukeVideo()),
    Market1501(),
    *(CUHK03Detected(), CUHK03Labeled(), CUHK03(), OccludedReID(), PRCC(), SYSU(), RegDB(), MARS(), LLCM()),
)
_SEQUENCES = PRID2011Sequences(), ILIDSVIDSequences()
DETECTION_TIERS = ((*_BENCHMARKS, QueryGallery(), OccludedReIDFlat()), _SEQUENCES, (MarketFileNames(),))
"""A tier is tried only if no layout of an earlier tier matches."""
NAME_LAYOUTS = (*_BENCHMARKS, *_SEQUENCES, MarketFileNames())
"""The layouts whose image names determine person IDs and cameras unambiguously."""

LAYOUTS: dict[str, Layout] = {layout.key: layout for tier in DETECTION_TIERS for layout in tier}
MANIFEST = "manifest"
LAYOUT_KEYS = (*DIRECTORY_PARSERS, MANIFEST, *sorted(LAYOUTS))


def find_layout(key: str) -> Layout | None:
    return PatternLayout(key) if is_pattern(key) else LAYOUTS.get(key)


def resolve_layout_key(name: str) -> str:
    """A path template is its own key."""
    if is_pattern(name):
        return name
    if key := resolve_name(name, LAYOUT_KEYS):
        return key
    raise UserError(f"There is no layout named '{name}'.", f"Choose from: {', '.join(LAYOUT_KEYS)}.")
