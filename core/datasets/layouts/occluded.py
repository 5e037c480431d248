"""Occluded-REID: occluded queries against a full-body gallery."""

from dataclasses import replace

from core.datasets.dataset import Dataset
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import Protocol, build_random_protocol, build_role_protocol


class OccludedReIDFlat(Layout):
    name, key = "Occluded-REID, flat", "occluded-reid-flat"
    patterns = (r"(?P<role>query|gallery)/(?P<person>\d{3})_\d\d",)

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        """Recent papers test all identities. The original paper tests half of them."""
        full = build_role_protocol(dataset, "occluded images search whole ones")
        halves = build_random_protocol(dataset, full.query_mask, full.gallery_mask, full.query_clause)
        return [full, replace(halves, name="halves")]


class OccludedReID(OccludedReIDFlat):
    name, key = "Occluded-REID", "occluded-reid"
    patterns = (r"(?P<camera>(?:occluded|whole)_body_images)/(?P<person>\d+)/[^/]+",)
    scope = "(?:occluded|whole)_body_images/"

    def derive_labels(self, labels: Labels) -> Labels:
        return {"role": "gallery" if labels["camera"].casefold().startswith("whole") else "query"}
