"""The categorical columns by which a run's queries are sliced and filtered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import Descriptor
from core.analysis.ambiguity import apply_measure_fallback, has_measure
from core.analysis.bands import group_by_band
from core.analysis.grouping import Grouping
from core.analysis.slices.attributes import Attributes, parse_numbers
from core.analysis.slices.error_types import classify_top1
from core.arrays import Array
from core.datasets.labels import merge_letter_cases, split_words
from core.datasets.sequences.config import BOX_SOURCE_COLUMN, FRAME_RATE_COLUMN
from core.workspace.run import Run

# The columns of Descriptor.QUALITY. Importing them from core.features.quality would load numba and OpenCV.
QUALITY_COLUMNS = ("sharpness", "brightness", "size", "shape")

_CATEGORICAL_HEADINGS = ("tracklet", "outfit", "sequence")
_CODE_WORDS = {"id", "code", "category", "class", "type", "label", "group", "camera", "view", "color", "colour"}
_MAX_CODE_COUNT = 12
_RESERVED_NAMES = {
    *("run", "dataset", "trial", "query", "person", "skipped", "rank", "average_precision", "first_answer"),
    *("true_match", "measure", "ambiguity", "band", "protocol", "steps", "camera", "match_camera", "camera_pair"),
    *("uses_all_queries", "matches", "matches_number", "answer_kind", *QUALITY_COLUMNS),
    *(f"{name}_number" for name in QUALITY_COLUMNS),
}


@dataclass(frozen=True, eq=False)
class Column:
    """A grouping of all queries of all trials. `scored_mask` excludes the skipped ones.

    is_testable: False if the value derives from the ranking, which makes its correlation with errors trivial.
    heading: the original heading of a column from the manifest or the attributes.
    measure_name: the ambiguity measure of the `band` column.
    """

    name: str
    all_query_groups: Grouping
    scored_mask: Array
    is_testable: bool = True
    heading: str | None = None
    measure_name: str | None = None

    @property
    def is_user_defined(self) -> bool:
        return self.heading is not None

    @cached_property
    def groups(self) -> Grouping:
        return self.all_query_groups.take(self.scored_mask)

    @cached_property
    def values(self) -> list[str]:
        """The values that occur among the scored queries."""
        return [value for value, rows in self.groups.rows_by_value.items() if len(rows)]


def get_columns(run: Run, config: AmbiguityConfig, attributes: Attributes | None = None) -> dict[str, Column]:
    """Return the columns that `run` has data for, keyed by their names in `export`."""
    columns, config = dict(get_static_columns(run, attributes)), apply_measure_fallback([run], config)
    if has_measure(run, config.measure):
        bands = _expand_to_all_queries(run, group_by_band(run, config))
        columns["band"] = Column("band", bands, run.scored_mask, is_testable=False, measure_name=config.measure.name)
    return columns


def build_filter_mask(
    run: Run, config: AmbiguityConfig, filters: Mapping[str, str], attributes: Attributes | None = None
) -> Array:
    """Mask the scored queries that match every column value in `filters`. A missing column matches nothing."""
    columns = get_columns(run, config, attributes) if filters else {}
    mask = np.ones(len(run), bool)
    for name, value in filters.items():
        mask &= name in columns and columns[name].groups.get_mask(value)
    return mask


@lru_cache(maxsize=64)
def get_static_columns(run: Run, attributes: Attributes | None) -> dict[str, Column]:
    """Return the columns that do not depend on the ambiguity configuration. Do not mutate the cached result."""
    queries, scored_mask, columns = run.all_queries, run.scored_mask, _build_camera_columns(run)
    if run.dataset.has_images:
        qualities = run.dataset.get_descriptor(Descriptor.QUALITY)[queries]
        for name, numbers in zip(QUALITY_COLUMNS, qualities.T, strict=True):
            columns.append(Column(name, Grouping.from_numbers(numbers, scored_mask), scored_mask))
    match_counts = np.concatenate([result.ranking.matches.counts for result in run.results])
    match_groups = Grouping.from_numbers(np.where(scored_mask, match_counts, np.nan), scored_mask)
    columns.append(Column("matches", match_groups, scored_mask))
    user_columns = {heading: cells for heading, cells in run.labels.columns.items() if heading != "role"}
    rule = run.results[0].trial.rule
    if rule.frame_gap or rule.within_camera:  # a match is always in the query's camera, which may be its sequence
        redundant_names = ["match_camera", "camera_pair", *(["camera"] if "sequence" in user_columns else [])]
        columns = [column for column in columns if column.name not in redundant_names]
        for heading in (BOX_SOURCE_COLUMN, FRAME_RATE_COLUMN):
            user_columns.pop(heading, None)
    user_columns |= attributes.get_columns(run.labels) if attributes else {}
    for heading, cells in user_columns.items():
        groups = _group_cells(heading, [cells[query] for query in queries], scored_mask)
        columns.append(Column(get_user_column_name(heading), groups, scored_mask, heading=heading))
    top1_groups = _expand_to_all_queries(run, classify_top1(run))
    columns.append(Column("answer_kind", top1_groups, scored_mask, is_testable=False))
    return {column.name: column for column in columns if (column.all_query_groups.codes >= 0).any()}


def _build_camera_columns(run: Run) -> list[Column]:
    cameras = Grouping.from_labels(run.labels.cameras)
    query_cameras, camera_count = cameras.take(run.all_queries), len(cameras.values)
    match_cameras = _expand_to_all_queries(run, cameras.take(run.first_matches))
    known_mask = (query_cameras.codes >= 0) & (match_cameras.codes >= 0)
    pair_keys = query_cameras.codes * camera_count + match_cameras.codes
    pair_codes = np.full(len(pair_keys), -1)
    pairs, pair_codes[known_mask] = np.unique(pair_keys[known_mask], return_inverse=True)
    pair_names = [format_camera_pair(*(cameras.values[code] for code in divmod(pair, camera_count))) for pair in pairs]
    # If a query has true matches in several cameras, the camera of its first match depends on the ranking.
    is_testable = all(
        np.array_equal(cameras.codes[matches.images], cameras.codes[matches.first_images[matches.query_rows]])
        for matches in (result.ranking.matches for result in run.results)
    )
    return [
        Column("camera", query_cameras, run.scored_mask),
        Column("match_camera", match_cameras, run.scored_mask, is_testable),
        Column("camera_pair", Grouping(pair_names, pair_codes), run.scored_mask, is_testable),
    ]


def format_camera_pair(query_camera: str, match_camera: str) -> str:
    return f"{query_camera} → {match_camera}"


def get_user_column_name(heading: str) -> str:
    """Prefix `heading` if it would collide with a built-in column of `export`."""
    is_reserved = heading in _RESERVED_NAMES or heading.startswith(("tag_", "user_"))
    return f"user_{heading}" if is_reserved else heading


def _group_cells(heading: str, cells: Sequence[str], scored_mask: Array) -> Grouping:
    if heading in _CATEGORICAL_HEADINGS or (numbers := parse_numbers(cells)) is None:
        return Grouping.from_labels(merge_letter_cases(cells)[0])
    values = np.unique(numbers[~np.isnan(numbers)])
    if (values == values.round()).all() and (
        len(values) <= _MAX_CODE_COUNT or _CODE_WORDS & {*split_words(heading)[-1:]}
    ):
        return Grouping.from_numbers(numbers, np.ones_like(scored_mask), len(values))  # category codes have no ranges
    return Grouping.from_numbers(numbers, scored_mask)


def _expand_to_all_queries(run: Run, scored_groups: Grouping) -> Grouping:
    codes = np.full(len(run.scored_mask), -1)
    codes[run.scored_mask] = scored_groups.codes
    return Grouping(scored_groups.values, codes)
