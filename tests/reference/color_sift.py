"""The ColorSIFT descriptor of one patch, computed from its definition."""

import cv2
import numpy as np
from scipy import ndimage


def extract_descriptor(image, row, column):
    blocks = [block for scale in (0.5, 0.75, 1) for block in _iter_histograms(image, row, column, scale)]
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_BGR2Lab).astype(float)
    return np.concatenate(blocks + [_compute_sift(lab[..., channel], row, column) for channel in range(3)])


def _normalize_vector(values):
    return values / np.linalg.norm(values)


def _iter_histograms(image, row, column, scale):
    colors = image.astype(np.float32)
    if scale < 1:
        colors = cv2.GaussianBlur(colors, (0, 0), 0.6 / scale, borderType=cv2.BORDER_REPLICATE)
        colors = cv2.resize(colors, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)
    size = round(10 * scale)
    top = np.clip(int((row - 4) * scale), 0, colors.shape[0] - size)
    left = np.clip(int((column - 4) * scale), 0, colors.shape[1] - size)
    blue, green, red = colors[top : top + size, left : left + size].astype(float).reshape(-1, 3).T
    for values, low, high in [
        ((red - green + 1e-3) / 2**0.5, -255 / 2**0.5, 255 / 2**0.5),
        ((red + green - 2 * blue + 1e-3) / 6**0.5, -510 / 6**0.5, 510 / 6**0.5),
        ((red + green + blue) / 3**0.5, 0, 765),
    ]:
        counts = np.histogram(np.minimum(values, high), 32, (low, high))[0]
        yield _normalize_vector(np.minimum(_normalize_vector(counts), 0.2))


def _compute_sift(channel, row, column):
    offsets = np.arange(-2, 3)
    gaussian = np.exp(-(offsets**2) / 2) / np.exp(-(offsets**2) / 2).sum()
    dx = ndimage.correlate(channel, np.outer(gaussian, offsets * gaussian), mode="nearest")
    dy = ndimage.correlate(channel, np.outer(offsets * gaussian, gaussian), mode="nearest")
    triangle = 1 - np.abs(offsets) / 2.5
    maps = []
    for k in range(8):
        alignment = np.maximum(0, np.cos(np.arctan2(dy, dx) - k * np.pi / 4))
        energy = np.hypot(dx, dy) * alignment**9
        maps.append(ndimage.correlate(energy, np.outer(triangle, triangle), mode="nearest"))
    ys = np.clip(row + np.array([-4, -1, 1, 3]), 0, channel.shape[0] - 1)
    xs = np.clip(column + np.array([-4, -1, 1, 3]), 0, channel.shape[1] - 1)
    return _normalize_vector(np.array([energy[y, x] for y in ys for x in xs for energy in maps]) + 1e-6)
