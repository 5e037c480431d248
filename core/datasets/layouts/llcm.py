"""LLCM: near-infrared and visible images from nine cameras, with ten sampled galleries in either direction."""

from dataclasses import replace

import numpy as np

from core.datasets.dataset import Dataset, Rule
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import Protocol, build_fixed_protocol, sample_reference_galleries


class LLCM(Layout):
    name, key = "LLCM", "llcm"
    patterns = (
        r"test_(?:nir|vis)/cam(?P<camera>\d)/(?P<person>\d{4})/[^/]+",
        r"(?P<subset>nir|vis)/(?P<person>\d{4})/(?:\d{4}_c(?P<camera>\d+)_)?[^/]+",
    )
    name_patterns = patterns[:1]
    scope = "(?:test_)?(?:nir|vis)/"
    required_file = "idx/test_id.txt"
    reads_lists = True
    rule = Rule(rank_identities=True)

    def derive_labels(self, labels: Labels) -> Labels:
        return {"role": "train" if "subset" in labels else "query"}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        test_mask = annotations.mask_test_identities(dataset, self.required_file) & dataset.mask_role("query")
        train_mask = dataset.mask_role("train")
        infrared_mask = np.array(["test_nir/" in name.casefold() for name in dataset.names])
        roles = np.select([train_mask, test_mask], ["train", "query and gallery"], "")
        dataset, protocols = dataset.with_column("role", roles.tolist()), []
        for query, gallery, mask in ("infrared", "visible", infrared_mask), ("visible", "infrared", ~infrared_mask):
            clause = f"{query} images search {gallery} ones, and ranks count people"
            protocol = build_fixed_protocol(dataset, train_mask, test_mask & mask, test_mask & ~mask, clause)
            protocols.append(
                replace(sample_reference_galleries(protocol), rule=self.rule, name=f"{query}-to-{gallery}")
            )
        return protocols
