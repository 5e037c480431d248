"""GRID: 250 image pairs and 775 distractors, with ten official partitions."""

from dataclasses import replace

import numpy as np

from core.datasets.dataset import Dataset
from core.datasets.layouts.base import Layout
from core.datasets.listing import Annotations
from core.datasets.protocols import Protocol, build_random_protocol


class GRID(Layout):
    name, key = "GRID", "grid"
    patterns = (r"(?P<role>probe|gallery)/(?P<person>\d+)_(?P<camera>\d+)_[^/]*",)
    irrelevant_files = r"features_and_partitions\.mat|splits\.json"
    name_patterns = (*patterns, r"(?P<person>\d+)_(?P<camera>\d+)_\d+(?:_\d+){4}")

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        query_mask = dataset.mask_role("query")
        protocol = build_random_protocol(dataset, query_mask, ~query_mask, "probe images search the gallery")
        file = annotations.find_file("features_and_partitions.mat")
        if file is None:
            return [protocol]
        person_ids = set(protocol.testable_ids)
        with file.convert_parse_errors("partitions of this dataset's identities"):
            cells = file.load_matlab("trainIdxAll")[0].ravel()  # one struct per trial; field 2 has the training IDs
            structs = [cell.ravel()[0] if isinstance(cell, np.ndarray) else cell for cell in cells]
            train_ids = [{str(int(person_id)) for person_id in np.ravel(struct[2])} for struct in structs]
            if not train_ids or not all(ids < person_ids for ids in train_ids):
                raise ValueError("The training IDs are not a proper subset of the person IDs.")
        test_ids = [person_ids - ids for ids in train_ids]
        split_clause = f"Official partitions: {len(train_ids[0])} people train and {len(test_ids[0])} are tested"
        return [replace(protocol, split_clause=split_clause, official_test_ids=test_ids)]
