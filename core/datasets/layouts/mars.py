"""MARS: video tracklets in one fixed split, whose queries remain in the gallery."""

from dataclasses import replace

import numpy as np

from core.arrays import Array
from core.datasets.dataset import JUNK, Dataset
from core.datasets.delimited_text import decode_text
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import AnnotationFile, Annotations, get_image_stem, index_image_stems
from core.datasets.protocols import Protocol, build_first_image_protocol, build_role_protocol, mark_unofficial

_SUBSET = "(?P<subset>bbox_train|bbox_test)/"
_FILE_NAME = r"(?P<person>\d{4}|00-1)C(?P<camera>\d)T(?P<tracklet>\d{4})F\d+"
_TRACKS_FILE, _QUERIES_FILE = "info/tracks_test_info.mat", "info/query_IDX.mat"


class MARS(Layout):
    name, key = "MARS", "mars"
    patterns = (rf"(?:{_SUBSET})?(?:[\d-]+/)?{_FILE_NAME}",)
    reads_lists = True
    scope = rf"{_SUBSET}|[\d-]+/|[^/]*\Z"

    def derive_labels(self, labels: Labels) -> Labels:
        role = {"bbox_train": "train", "bbox_test": "gallery"}.get(labels["subset"].casefold(), "")
        return {"person": labels["person"].replace("00-1", JUNK), "role": role}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        tracks_file, queries_file = annotations.find_file(_TRACKS_FILE), annotations.find_file(_QUERIES_FILE)
        if not (tracks_file and queries_file):
            fallback = build_first_image_protocol(dataset, distractor_mask=dataset.mask_person_ids(["0"]))
            return [mark_unofficial(fallback, f"{_TRACKS_FILE} and {_QUERIES_FILE}")]
        train_mask = dataset.mask_role("train")
        frames = _list_test_frames(dataset, ~train_mask, annotations.find_file("info/test_name.txt"))
        roles = ["train" if is_train else "gallery" for is_train in train_mask.tolist()]
        with tracks_file.convert_parse_errors("the tracklets of this dataset's test images"):
            tracks = tracks_file.load_matlab("track_test_info")[0].astype(int)  # first line, last line, person, camera
            with queries_file.convert_parse_errors("row numbers of tracks_test_info.mat"):
                query_tracks = tracks[queries_file.load_matlab("query_IDX")[0].ravel().astype(int) - 1].tolist()
            if tracks[:, 1].max() != len(frames):
                raise ValueError("The frame counts differ.")
            for first_line, last_line, *labels in query_tracks:
                for index in frames[first_line - 1 : last_line]:
                    if index < 0 or [dataset.person_ids[index], dataset.cameras[index]] != list(map(str, labels)):
                        raise ValueError("A frame's person ID or camera differs from its tracklet's.")
                    roles[index] = "query and gallery"
        published = build_role_protocol(dataset.with_column("role", roles))
        gallery_mask = published.gallery_mask & ~published.query_mask
        clause = "the queries, taken out of the gallery, search the rest of it"
        return [published, replace(published, gallery_mask=gallery_mask, query_clause=clause, name="queries-apart")]


def _list_test_frames(dataset: Dataset, test_mask: Array, names_file: AnnotationFile | None) -> list[int]:
    """Return the image index for each line of `names_file`, or -1 for a missing junk image."""
    if names_file is None:
        return np.flatnonzero(test_mask).tolist()  # the file is sorted by name, as the dataset is
    names = decode_text(names_file.content, names_file.path).split()
    indices = {get_image_stem(name): -1 for name in names if name.startswith("00-1")}
    indices |= index_image_stems(dataset, test_mask)
    return [names_file.find_image(name, indices) for name in names]
