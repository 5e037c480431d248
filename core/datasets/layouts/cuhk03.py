"""CUHK03 as extracted by torchreid, with the new protocol of 767 training and 700 test identities."""

import json
from dataclasses import replace

from core.datasets.dataset import Dataset
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import AnnotationFile, Annotations, index_image_stems
from core.datasets.protocols import Protocol, build_camera_protocol, build_role_protocol, mark_unofficial

_FILE_NAME = r"(?P<pair>[1-5])_(?P<person>\d{3})_(?P<camera>[12])_(?:0[1-9]|10)"
_ROLES = ("train", "query", "gallery")


class CUHK03(Layout):
    name, key = "CUHK03", "cuhk03"
    patterns = (_FILE_NAME,)
    reads_lists = True
    scope = r"[^/]*\Z"

    def derive_labels(self, labels: Labels) -> Labels:
        """Person numbers are unique only within a camera pair."""
        return {"person": f"{labels['pair']}-{labels['person']}"}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        directory_name = (annotations.files.location.resolve() / annotations.root).name.casefold()
        box_type = "labeled" if "label" in directory_name else "detected"
        if box_type in directory_name:
            dataset = replace(dataset, name=f"CUHK03 {box_type}")
        config_name = f"cuhk03_new_protocol_config_{box_type}.mat"
        file = annotations.find_file(config_name, f"splits_new_{box_type}.json")
        if file is None:
            return [mark_unofficial(build_camera_protocol(dataset), config_name)]
        indices = index_image_stems(dataset)
        roles = [""] * len(dataset)
        with file.convert_parse_errors("the new protocol"):
            for role, paths in zip(_ROLES, _read_paths_by_role(file), strict=True):
                for index in (file.find_image(path, indices) for path in paths):
                    roles[index] = f"{roles[index]} and {role}" if roles[index] else role
        return [replace(build_role_protocol(dataset.with_column("role", roles)), name="new")]


class CUHK03Detected(CUHK03):
    key, scope = "cuhk03-detected", "images_detected/"
    patterns = (scope + _FILE_NAME,)


class CUHK03Labeled(CUHK03):
    key, scope = "cuhk03-labeled", "images_labeled/"
    patterns = (scope + _FILE_NAME,)


def _read_paths_by_role(file: AnnotationFile) -> list[list[str]]:
    if file.path.endswith(".json"):
        split = json.loads(file.content)[0]
        return [[path for path, *_ in split[role]] for role in _ROLES]
    names, *rows_by_role = file.load_matlab("filelist", *(f"{role}_idx" for role in _ROLES))
    return [[str(name[0]) for name in names.ravel()[rows.ravel().astype(int) - 1]] for rows in rows_by_role]
