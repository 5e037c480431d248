"""VeRi-776: vehicles in one fixed split, whose queries recur in the gallery."""

from core.datasets.layouts.base import ROLE_DIRECTORY, Layout


class VeRi776(Layout):
    name, key = "VeRi-776", "veri-776"
    irrelevant_files = r"name_|gt_|jk_|list_|test_track|camera_|\w+_label\.xml"
    patterns = (ROLE_DIRECTORY + r"(?:v?\d+/)?(?P<person>\d{4})_c(?P<camera>\d{3})_\d{8}_\d+",)
