"""CUHK01: two shots of each person in each of two cameras, as in `0001003.png`."""

from dataclasses import replace

from core.datasets.dataset import Dataset, Rule
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import Protocol, build_random_protocol


class CUHK01(Layout):
    name, key = "CUHK01", "cuhk01"
    patterns = (r"(?P<person>\d{4})00(?P<shot>[1-4])",)
    irrelevant_files = r"splits\.json"  # torchreid's cache of its own random halves
    scope = r"[^/]*\Z"

    def derive_labels(self, labels: Labels) -> Labels:
        return {"camera": "1" if labels["shot"] in "12" else "2"}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        """The default follows the co-occurrence paper, and `multi-shot` follows most other papers."""
        first_mask = dataset.mask_cameras("1")
        clause = "shots 3-4 search shots 1-2, and a gallery person's two scores are averaged"
        single_query = build_random_protocol(dataset, ~first_mask, first_mask, clause)
        clause = "shots 1-2 search shots 3-4 together, and the four scores are averaged"
        multi_query = build_random_protocol(dataset, first_mask, ~first_mask, clause)
        return [
            replace(single_query, rule=Rule(pool_identities=True)),
            replace(multi_query, rule=Rule(pool_identities=True, pool_queries=True), name="multi-shot"),
        ]
