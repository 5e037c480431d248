"""LTCC: one fixed split. `build_source` derives the clothes-changing protocol from its outfit labels."""

from core.datasets.layouts.base import ROLE_DIRECTORY, Layout

_FILE_NAME = r"(?P<person>\d+)_(?P<outfit>\d+)_c(?P<camera>\d+)(?:_[^/]*)?"


class LTCC(Layout):
    name, key = "LTCC", "ltcc"
    patterns = (ROLE_DIRECTORY + _FILE_NAME,)
    name_patterns = (f"(?:{ROLE_DIRECTORY})?{_FILE_NAME}",)
