"""Market-1501 and the datasets that use its file names, as in `0002_c1s1_000451_03.jpg`."""

from core.datasets.dataset import Dataset
from core.datasets.layouts.base import ROLE_DIRECTORY, Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import Protocol, build_camera_protocol

_FILE_NAME = r"(?P<person>-?\d+)_c(?P<camera>\d+)[^/]*"
_OPTIONAL_PERSON_DIRECTORY = r"(?:(?=(?P<directory>-?\d+)/(?P=directory)_)[^/]+/)?"


class Market1501(Layout):
    name, key = "Market-1501", "market-1501"
    patterns = (ROLE_DIRECTORY + _OPTIONAL_PERSON_DIRECTORY + _FILE_NAME,)


class MarketFileNames(Layout):
    name, key = "Market-1501 file names", "market-names"
    patterns = ("(?:[^/]*/)*" + _FILE_NAME,)
    scope = ""

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        return [build_camera_protocol(dataset, distractor_mask=dataset.mask_person_ids(["0"]))]
