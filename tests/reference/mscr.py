"""MSCR with regions as lists of pixels."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2


@dataclass(eq=False)
class Region:
    pixels: list
    previous_area: int = 0
    first_area: int = 2
    first_step: int = 0
    candidate: dict | None = None


def find_stable_regions(endpoints, weights, width):
    """Return each region's (pixels, 2) x and y coordinates, given the edges of an image of that `width`."""
    thresholds = weights.mean() * chi2.ppf(np.arange(1, 200) / 200, 3) / 3
    thresholds = np.append(thresholds, 100 * thresholds[-1])
    region_by_pixel = {pixel: Region([pixel]) for pixel in endpoints.ravel()}
    candidates = []
    for step, threshold in enumerate(thresholds):
        bucket = endpoints[(weights <= threshold) & (weights > (thresholds[step - 1] if step else -1))]
        for a, b in bucket:
            survivor, absorbed = sorted(
                [region_by_pixel[a], region_by_pixel[b]], key=lambda region: -len(region.pixels)
            )
            if survivor is not absorbed:
                if len(survivor.pixels) == 1:
                    survivor.first_step = step
                survivor.pixels = survivor.pixels + absorbed.pixels
                region_by_pixel.update(dict.fromkeys(absorbed.pixels, survivor))
        for region in set(region_by_pixel.values()) if len(bucket) else ():
            if len(region.pixels) > 1:
                _update_stability(region, step, thresholds, candidates)
    stable = [np.column_stack(np.divmod(c["pixels"], width)[::-1]) for c in candidates if c["margin"] > 0.003]
    return [xy for xy in stable if np.linalg.eigvalsh(np.cov(xy.T, bias=True))[0] > 0.5625]


def _update_stability(region, step, thresholds, candidates):
    area, margin = len(region.pixels), thresholds[step] - thresholds[region.first_step]
    if 15 < area < 2 * region.first_area:
        growth = (area - region.first_area) / margin if step - region.first_step > 2 else np.inf
        if region.candidate is None:
            region.candidate = {"growth": growth, "pixels": region.pixels}
            candidates.append(region.candidate)
        if growth < region.candidate["growth"]:
            region.candidate.update(growth=growth, pixels=region.pixels)
        region.candidate["margin"] = margin
    if 2 * region.first_area <= area < 1.05 * region.previous_area and region.candidate:
        region.candidate["margin"] = 0
    if area > 1.05 * region.previous_area:
        region.first_area, region.first_step, region.candidate = area, step, None
    region.previous_area = area
