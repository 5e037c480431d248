"""Figures and image overlays of a co-occurrence model's words, weights and score contributions."""

from collections.abc import Mapping

import cv2
import numpy as np
import plotly.graph_objects as go

from core.arrays import Array
from core.datasets.images import resize_image
from dashboard.charts.plotting import Spec, build_axis, build_figure, escape_text

POSITIVE_COLOR, NEGATIVE_COLOR = "#1c82c4", "#d55e00"
_SIZE = (256, 112)  # of every overlay, which is uint8 BGR
_POSITIVE_BGR, _NEGATIVE_BGR = (list(bytes.fromhex(color[1:])[::-1]) for color in (POSITIVE_COLOR, NEGATIVE_COLOR))


def plot_weights(weights: Array, query_colors: Array, gallery_colors: Array) -> go.Figure:
    """Plot the weight matrix with the visual words sorted by color, and those colors along both axes."""
    rows, columns = _sort_color_indices(query_colors), _sort_color_indices(gallery_colors)
    sorted_weights = weights[np.ix_(rows, columns)].astype(np.float32)
    limit = float(np.quantile(np.abs(sorted_weights), 0.995)) or 1.0
    heatmap = {
        "type": "heatmap",
        "z": sorted_weights,
        "zmin": -limit,
        "zmax": limit,
        "colorscale": [[0, NEGATIVE_COLOR], [0.5, "#f4f4f4"], [1, POSITIVE_COLOR]],
        "colorbar": {
            "thickness": 10,
            "tickvals": [-limit, limit],
            "ticktext": ["different", "same"],
            "outlinewidth": 0,
        },
        "hovertemplate": "weight %{z:.2g}<extra></extra>",
    }
    word_count = len(weights)
    indices, lengths = np.arange(word_count), np.full(word_count, 0.03 * word_count)
    swatches = {"type": "bar", "width": 1.05, "base": -0.04 * word_count, "hoverinfo": "skip"}
    left = swatches | {"orientation": "h", "y": indices, "x": lengths, "marker": _build_marker(query_colors[rows])}
    bottom = swatches | {"x": indices, "y": lengths, "marker": _build_marker(gallery_colors[columns])}
    axis_options = {"constrain": "domain", "showticklabels": False, "showgrid": False, "ticks": ""}
    x_axis = build_axis("Word in the answer", **axis_options)
    y_axis = build_axis("Word in the query", scaleanchor="x", **axis_options)
    return build_figure([heatmap, left, bottom], 460, xaxis=x_axis, yaxis=y_axis, showlegend=False, barmode="overlay")


def plot_contributions(contributions: Mapping[str, float], title: str) -> go.Figure:
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": [escape_text(name) for name in contributions],
        "x": list(contributions.values()),
        "marker": {"color": [POSITIVE_COLOR if value > 0 else NEGATIVE_COLOR for value in contributions.values()]},
        "hovertemplate": "%{x:+.3g}<extra></extra>",
    }
    y_axis = build_axis(autorange="reversed", type="category")
    return build_figure([trace], 90 + 22 * len(contributions), xaxis=build_axis(title), yaxis=y_axis)


def _sort_color_indices(colors: Array) -> Array:
    """Order grays by lightness, followed by saturated colors by hue."""
    red, green, blue = colors.T.astype(float)
    chroma = (red - green) + 1j * (red + green - 2 * blue) / np.sqrt(3)
    return np.argsort(np.where(np.abs(chroma) < 20, colors.mean(axis=1) - 300, np.angle(chroma)), kind="stable")


def _build_marker(colors: Array) -> Spec:
    return {"color": ["#" + color.tobytes().hex() for color in colors], "line": {"width": 0}}


def enlarge_image(image: Array) -> Array:
    return resize_image(image, _SIZE)


def draw_words(words: Array, colors: Array) -> Array:
    """Fill each cell with the mean RGB color of its visual word."""
    return _resize_nearest(colors[words][..., ::-1].astype(np.uint8))


def draw_kernel(strength: Array) -> Array:
    return cv2.applyColorMap(enlarge_image((255 * strength).astype(np.uint8)), cv2.COLORMAP_CIVIDIS)


def draw_region(image: Array, region: Array, is_positive: bool = True) -> Array:
    """Draw the contour of the `region` mask, and fade the image outside it."""
    image, mask = enlarge_image(image), _resize_nearest(region.astype(np.uint8))
    faded = np.where(mask[..., None], image, image // 2 + 110)
    contours, _ = cv2.findContours(cv2.dilate(mask, np.ones((5, 5))), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(faded, contours, -1, _POSITIVE_BGR if is_positive else _NEGATIVE_BGR, 2)


def draw_contributions(image: Array, contributions: Array) -> Array:
    """Overlay a heatmap of the signed `contributions` on the grayscale image."""
    heatmap = _resize_nearest((contributions / (np.abs(contributions).max() or 1)).astype(np.float32))[..., None]
    gray = cv2.cvtColor(enlarge_image(image), cv2.COLOR_BGR2GRAY)[..., None] / 2 + 110
    opacity = 0.85 * np.abs(heatmap)
    return (gray * (1 - opacity) + np.where(heatmap > 0, _POSITIVE_BGR, _NEGATIVE_BGR) * opacity).astype(np.uint8)


def _resize_nearest(grid: Array) -> Array:
    return cv2.resize(grid, _SIZE[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
