"""Parsing of person IDs, cameras and extra columns from image names, without access to the files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from core.datasets.labels import normalize_label
from core.datasets.layouts.generic import DIRECTORY_PARSERS
from core.datasets.layouts.registry import NAME_LAYOUTS, find_layout, resolve_layout_key
from core.datasets.layouts.sysu import SYSU, has_sysu_cameras
from core.datasets.listing import Listing

_CAMERA_TOKEN = re.compile(
    r"(?<![^/_ -])(?:cam(?:era)?[_ -]?(\d+|[a-d](?![^/_]))|c(\d{1,3}))(?=[/_. -]|s\d|\Z)", re.IGNORECASE | re.ASCII
)


def parse_image_names(
    names: Sequence[str], layout: str | None = None, query_count: int | None = None
) -> Listing | None:
    """Parse `names` with `layout`, or else with the first benchmark layout that matches all of them.

    names: paths with forward slashes and any leading directories.
    query_count: the number of leading names that are queries. It distinguishes SYSU-MM01 from camera directories.
    """
    if not names:
        return None
    key = None if layout is None else resolve_layout_key(layout)
    if key in DIRECTORY_PARSERS:
        listing = DIRECTORY_PARSERS[key](names)
        return _fill_missing_cameras(listing) if listing and len(listing.paths) == len(names) else None
    requested = find_layout(key or "")
    for candidate in [requested] if requested else NAME_LAYOUTS:
        if listing := candidate.parse_names(names):
            subsets = listing.cameras[:query_count], listing.cameras[query_count:]
            if not key and isinstance(candidate, SYSU) and not has_sysu_cameras(*subsets):
                return replace(listing, layout="one folder per camera", layout_key="camera-folders")
            return replace(_fill_missing_cameras(listing), rule=candidate.rule)
    return None


def parse_camera_names(names: Sequence[str]) -> list[str] | None:
    """Return each name's camera, if all have a token such as `cam2`, `camera_b` or `c03` and the cameras vary."""
    cameras, normalize = [], cache(normalize_label)
    for name in names:
        if not (tokens := _CAMERA_TOKEN.findall(name)):
            return None
        cameras.append(normalize("".join(tokens[-1]).lower()))
    return cameras if len(set(cameras)) > 1 else None


def _fill_missing_cameras(listing: Listing) -> Listing:
    cameras = None if any(listing.cameras) else parse_camera_names(listing.paths)
    return replace(listing, cameras=cameras) if cameras else listing
