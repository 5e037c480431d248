"""MSMT17 V1 and V2: one fixed split, defined by list files or by the directories of a rearranged copy."""

from core.datasets.dataset import Dataset
from core.datasets.delimited_text import read_table
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import ROLES, Annotations, index_image_stems
from core.datasets.protocols import Protocol, build_first_image_protocol, build_role_protocol, mark_unofficial

_SUBSET_ROLES = ROLES | {"mask_train_v2": "train", "mask_test_v2": "gallery"}
_SUBSET = f"(?P<subset>{'|'.join(_SUBSET_ROLES)})/"
_FILE_NAME = r"(?P<person>\d{4})_\d{3,4}_(?P<camera>\d\d)_\d{4}[a-z]+_\d+_\d+(?:_ex)?"


def qualify_person_id(person_id: str, role: str) -> str:
    """Prefix training IDs, because training and test identities are both numbered from 0."""
    return f"train-{person_id}" if role in ("train", "val") else person_id


class MSMT17(Layout):
    name, key = "MSMT17", "msmt17"
    patterns = (rf"(?:{_SUBSET})?(?:\d+/)?{_FILE_NAME}",)
    reads_lists = True
    scope = rf"{_SUBSET}|\d+/|[^/]*\Z"

    def derive_labels(self, labels: Labels) -> Labels:
        role = _SUBSET_ROLES.get(labels["subset"].casefold(), "")
        return {"role": role, "person": qualify_person_id(labels["person"], role)}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        if dataset.mask_role("query").any():
            return [build_role_protocol(dataset)]
        files = {role: annotations.find_file(f"list_{role}.txt") for role in ("train", "query", "gallery")}
        if not (files["query"] and files["gallery"]):
            return [mark_unofficial(build_first_image_protocol(dataset), "list_query.txt and list_gallery.txt")]
        train_mask = dataset.mask_role("train")
        train_indices, test_indices = index_image_stems(dataset, train_mask), index_image_stems(dataset, ~train_mask)
        roles = [("val" if files["train"] else "train") if is_train else "" for is_train in train_mask.tolist()]
        for role, file in files.items():
            if file is None or (role == "train" and not train_indices):
                continue
            for path in read_table(file.content, file.path, ("path", "person"), require_header=False).columns["path"]:
                index = file.find_image(path, train_indices if role == "train" else test_indices)
                roles[index] = "query and gallery" if (roles[index], role) == ("query", "gallery") else role
        return [build_role_protocol(dataset.with_column("role", roles))]
