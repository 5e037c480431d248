"""Two-camera benchmarks. Queries come from the first camera, and each trial trains on half of the identities."""

from core.datasets.layouts.base import Labels, Layout

_CAMERA = "(?P<camera>cam_[ab])/"


class _CameraPair(Layout):
    scope = "cam[^/]*/"
    irrelevant_files = r"(?:train_test_)?splits\w*\.(?:json|mat)"  # other random halves, such as torchreid's cache

    def derive_labels(self, labels: Labels) -> Labels:
        return {"camera": labels["camera"].lower()}


class VIPeR(_CameraPair):
    name, key = "VIPeR", "viper"
    patterns = (_CAMERA + r"(?P<person>\d{3})_(?:0|[1-9]\d\d?)",)


class PRID2011(_CameraPair):
    name, key = "PRID2011", "prid2011"
    patterns = (_CAMERA + r"person_(?P<person>\d{4})",)

    def derive_labels(self, labels: Labels) -> Labels:
        """Only IDs up to 200 denote the same person in both cameras."""
        camera, person_id = labels["camera"].lower(), labels["person"]
        return {"camera": camera, "person": f"{camera}-{person_id}" if int(person_id) > 200 else person_id}


class PRID2011Sequences(PRID2011):
    name, key = "PRID2011 sequences", "prid2011-sequences"
    patterns = (_CAMERA + r"person_(?P<person>\d{4})/\d{4}",)


class PRID450S(_CameraPair):
    name, key = "PRID450S", "prid450s"
    patterns = (_CAMERA + r"img_(?P<person>\d+)",)
    scope = r"cam[^/]*/img_\d+\."
    irrelevant_files = "(?!img_)"  # segmentation masks


class ILIDSVID(_CameraPair):
    name, key = "iLIDS-VID", "ilids-vid"
    patterns = (r"(?P<camera>cam[12])/person(?P<person>\d+)/cam[12]_person\d+",)


class ILIDSVIDSequences(_CameraPair):
    name, key = "iLIDS-VID sequences", "ilids-vid-sequences"
    patterns = (r"(?P<camera>cam[12])/person(?P<person>\d+)/cam[12]_person\d+_\d+",)

    def derive_labels(self, labels: Labels) -> Labels:
        return super().derive_labels(labels) | {"tracklet": "1"}
