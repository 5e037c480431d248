"""RegDB: one visible and one thermal camera, evaluated in both directions over ten splits."""

from dataclasses import replace

from core.datasets.dataset import Dataset
from core.datasets.delimited_text import read_table
from core.datasets.layouts.base import Layout
from core.datasets.listing import Annotations, index_image_stems
from core.datasets.protocols import Protocol, build_random_protocol, mark_unofficial


class RegDB(Layout):
    name, key = "RegDB", "regdb"
    patterns = (r"(?P<camera>visible|thermal)/(?P<person>\d+)/[a-z]+_[a-z]+_[vt]_\d+_\d+",)
    reads_lists = True
    scope = "(?:visible|thermal)/"

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        test_ids, protocols = _read_test_ids(dataset, annotations), []
        for query_camera, gallery_camera in ("visible", "thermal"), ("thermal", "visible"):
            query_mask = dataset.mask_cameras(query_camera)
            clause = f"{query_camera} images search {gallery_camera} ones"
            protocol = build_random_protocol(dataset, query_mask, ~query_mask, clause)
            if test_ids:
                split_clause = f"The lists in idx/: {len(test_ids[0]):,} people are tested and the others train"
                trials = [protocol.build_trial(number, ids) for number, ids in enumerate(test_ids, 1)]
                protocol = replace(protocol, split_clause=split_clause, predefined_trials=trials)
            else:
                protocol = mark_unofficial(protocol, "idx/test_visible_1.txt")
            protocols.append(replace(protocol, name=f"{query_camera}-to-{gallery_camera}"))
        return protocols


def _read_test_ids(dataset: Dataset, annotations: Annotations) -> list[set[str]]:
    """Look up each trial's test identities by image path, because the lists renumber them."""
    indices = index_image_stems(dataset)
    test_ids: list[set[str]] = []
    while file := annotations.find_file(f"idx/test_visible_{len(test_ids) + 1}.txt"):
        paths = read_table(file.content, file.path, ("path", "person"), require_header=False).columns["path"]
        test_ids.append({dataset.person_ids[file.find_image(path, indices)] for path in paths})
    return test_ids
