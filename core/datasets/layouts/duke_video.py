"""DukeMTMC-VideoReID: one fixed split of tracklets. Older copies omit the underscores in the file names."""

from core.datasets.layouts.base import ROLE_DIRECTORY, Layout

_FILE_NAME = r"(?P<person>\d{4})_?C(?P<camera>\d)_?F\d{4}_?X\d+"


class DukeVideo(Layout):
    name, key = "DukeMTMC-VideoReID", "duke-video"
    patterns = (ROLE_DIRECTORY + r"\d{4}/(?P<tracklet>\d{4})/" + _FILE_NAME,)
    name_patterns = (*patterns, r"(?P<tracklet>\d{4})/" + _FILE_NAME)
