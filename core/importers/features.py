"""The columns and the scale of a feature table."""

import numpy as np

from core.arrays import Array
from core.errors import Option, UserError

_MAX_SAFE_EXPONENT = 30
_MAX_METADATA_COLUMNS = 12
_MIN_ROW_COUNT = 6
_MIN_BOX_RATIO = 10


def select_column_range(name: str, features: Array, columns: tuple[int, int]) -> Array:
    """`columns` is the first and last column, counted from 1."""
    if columns[1] > features.shape[1]:
        cause = t"{Option('feature_columns')} ends at {columns[1]}, but {name} has {features.shape[1]:,} columns."
        raise UserError(cause)
    return features[:, columns[0] - 1 : columns[1]]


def check_no_metadata_columns(name: str, features: Array) -> None:
    """Reject columns that look like frame numbers, labels or box coordinates, which would dominate the distances."""
    sample = np.asarray(features[:: max(1, len(features) // 200)], np.float64)
    sample, column_count = sample[np.isfinite(sample).all(axis=1)], features.shape[1]
    if len(sample) < _MIN_ROW_COUNT or column_count < 4:
        return
    magnitudes, indices = abs(sample).max(axis=0), np.arange(column_count)
    edge_width = min(_MAX_METADATA_COLUMNS, column_count // 2)
    is_edge = (indices < edge_width) | (indices >= column_count - edge_width)
    is_integer = (sample == sample.round()).all(axis=0) & (magnitudes > 0)
    is_float = ~is_integer & (magnitudes > 0)
    is_implausible = np.zeros(column_count, bool)
    if is_float.sum() > 1 and is_integer.sum() <= _MAX_METADATA_COLUMNS:
        is_large = magnitudes > np.median(magnitudes[is_float])
        is_dense = (sample != 0).mean(axis=0) > 0.2  # a column of sparse features may have only integers by chance
        is_implausible = is_dense & is_integer & (is_large | (is_edge & (np.ptp(sample, axis=0) > 1)))
    lower_quartiles = np.quantile(sample, 0.25, axis=0)
    typical_magnitude = np.sort(magnitudes)[-edge_width - 1]
    if (is_box := is_edge & (lower_quartiles > _MIN_BOX_RATIO * max(typical_magnitude, 1))).sum() > 1:
        is_implausible |= is_box
    if not is_implausible.any():
        return
    outliers = indices[is_implausible] + 1
    first = max(outliers[outliers <= column_count / 2], default=0) + 1
    last = min(outliers[outliers > column_count / 2], default=column_count + 1) - 1
    raise UserError(
        f"In {name}, column {outliers[0]} has values such as {sample[-1, outliers[0] - 1]:g}, which look like frame "
        f"numbers, labels or box coordinates, not features. Suspect columns: {', '.join(map(str, outliers))}.",
        t"Select the features by their first and last column, as in {Option('feature_columns', f'{first}-{last}')}.",
    )


def scale_to_safe_range(queries: Array, gallery: Array, metric: str) -> tuple[Array, Array]:
    """Scale features whose squares would underflow or overflow by a power of two, which preserves the ranking."""
    if queries.dtype.kind != "f" or gallery.dtype.kind != "f":
        return queries, gallery
    magnitudes = [np.maximum(features.max(axis=1), -features.min(axis=1)) for features in (queries, gallery)]
    if metric == "euclidean":  # all rows need the same scale
        magnitudes = [np.maximum(*(values.max(keepdims=True) for values in magnitudes))] * 2
    exponents = [np.frexp(values)[1] for values in magnitudes]
    if max(abs(values).max() for values in exponents) <= _MAX_SAFE_EXPONENT:
        return queries, gallery
    return np.ldexp(queries, -exponents[0][:, None]), np.ldexp(gallery, -exponents[1][:, None])
