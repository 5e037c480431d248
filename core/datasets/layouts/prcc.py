"""PRCC: camera A is the gallery. Queries from camera B wear the same clothes, and those from camera C do not."""

from dataclasses import replace

from core.datasets.dataset import Dataset, Rule
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import Protocol, build_fixed_protocol, sample_galleries

_SETTINGS = (
    ("clothes-changing", "C", Rule(outfit="other"), "camera C, in other clothes, searches camera A"),
    ("same-clothes", "B", Rule(outfit="same"), "camera B, in the same clothes, searches camera A"),
    ("general", "BC", Rule(), "cameras B and C search camera A"),
)


class PRCC(Layout):
    name, key = "PRCC", "prcc"
    patterns = (
        r"(?P<subset>train|val)/(?P<person>\d+)/(?P<camera>[ABC])_cropped_rgb\d+",
        r"(?:test/)?(?P<camera>[ABC])/(?P<person>\d+)/cropped_rgb\d+",
    )
    scope = "(?:train|val|test|[ABC])/"

    def derive_labels(self, labels: Labels) -> Labels:
        camera = labels["camera"].upper()
        role = labels.get("subset", "gallery" if camera == "A" else "query").casefold()
        return {"camera": camera, "role": role, "outfit": "2" if camera == "C" else "1"}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        """The original paper samples one gallery image per person. Most later papers use all of camera A."""
        train_mask, gallery_mask = dataset.mask_role("train"), dataset.mask_role("gallery")
        protocols = []
        for name, cameras, rule, clause in _SETTINGS:
            query_mask = dataset.mask_role("query") & dataset.mask_cameras(*cameras)
            protocol = build_fixed_protocol(dataset, train_mask, query_mask, gallery_mask, clause)
            protocols.append(replace(protocol, rule=rule, name=name))
        single_shot = [replace(sample_galleries(full, 1), name=f"{full.name}-single-shot") for full in protocols[:2]]
        return protocols + single_shot
