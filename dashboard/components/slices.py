"""View models for the macros of slices.html: bars, the camera matrix and examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from core.analysis.queries import QueryFilter, SortOrder
from core.analysis.slices import discovery
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import format_camera_pair, get_static_columns
from core.analysis.slices.error_types import find_confused_pairs, summarize_error_types
from core.arrays import Array
from core.formatting import slices as formatting
from core.workspace.run import Run
from dashboard.components.cards import Card, attach_images, build_image_card

MAX_CAMERAS = 30
_CARDS_PER_EXAMPLE = 6
_MAX_CONFUSED_PAIRS = 4


@dataclass(frozen=True)
class Bar:
    label: str
    rate: float
    text: str
    baseline_rate: float
    pick: int | None  # the `data-pick` index that a click reports, or None if not clickable
    interval: tuple[float, float] | None = None
    is_weak: bool = False
    is_small_sample: bool = False


@dataclass(frozen=True)
class Example:
    sentence: str
    cards: Sequence[Card]
    pick: int | None


@dataclass(frozen=True)
class Matrix:
    title: str
    headers: Sequence[str]
    rows: dict[str, list[Bar | None]]


@dataclass(frozen=True, eq=False)
class SliceComponents:
    """Builds the components of one run. `targets[pick]` selects the queries that a click opens."""

    run: Run
    attributes: Attributes | None
    include_images: bool = True
    is_interactive: bool = True
    targets: list[QueryFilter] = field(default_factory=list)

    def build_weak_slice_examples(self) -> list[Example]:
        slices = discovery.find_weak_slices(self.run, self.attributes)[: discovery.MAX_FINDINGS]
        has_images = self.include_images and self.run.dataset.has_images
        groups = [self._build_failure_cards(slice_.rows) if has_images else [] for slice_ in slices]
        return [
            Example(formatting.describe_weak_slice(slice_), cards, self._register_slice(slice_))
            for slice_, cards in zip(slices, attach_images(self.run.dataset, groups), strict=True)
        ]

    def build_bars(self, slices: Sequence[discovery.Slice]) -> list[Bar]:
        weak_slices = discovery.find_weak_slices(self.run, self.attributes)
        overall_rank1 = float((self.run.first_ranks == 1).mean())
        return [
            Bar(
                formatting.format_slice_label(slice_.column, slice_.value),
                slice_.rank1.value,
                f"of {len(slice_.rows):,}",
                overall_rank1,
                self._register_slice(slice_),
                slice_.rank1.interval,
                is_weak=slice_ in weak_slices,
                is_small_sample=slice_.curve.identity_count < discovery.MIN_SLICE_IDENTITIES,
            )
            for slice_ in slices
        ]

    def build_error_type_bars(self) -> list[Bar]:
        return [
            Bar(
                formatting.ERROR_TYPE_DESCRIPTIONS[summary.error_type].capitalize(),
                summary.fraction,
                f"({len(summary.rows):,}), {summary.chance_fraction:.0%} by chance",
                summary.chance_fraction,
                self._register_target(summary.rows, column_values={"answer_kind": str(summary.error_type)}),
            )
            for summary in summarize_error_types(self.run)
        ]

    def build_camera_matrix(self) -> Matrix | None:
        """Return None for fewer than two camera pairs, or more than MAX_CAMERAS cameras."""
        columns = get_static_columns(self.run, self.attributes)
        if (
            "camera_pair" not in columns
            or len(slices := discovery.compute_slices(self.run, columns["camera_pair"])) < 2
        ):
            return None
        query_cameras, match_cameras = columns["camera"].values, columns["match_camera"].values
        if max(len(query_cameras), len(match_cameras)) > MAX_CAMERAS:
            return None
        bars = dict(zip(slices, self.build_bars(list(slices.values())), strict=True))
        rows = {row: [bars.get(format_camera_pair(row, column)) for column in match_cameras] for row in query_cameras}
        return Matrix(formatting.format_column_title(columns["match_camera"]), match_cameras, rows)

    def build_confusion_examples(self) -> list[Example]:
        """Illustrate each confused pair of identities with a few queries and their incorrect top-1 candidates."""
        run, pairs = self.run, find_confused_pairs(self.run, _MAX_CONFUSED_PAIRS)
        groups = []
        for pair in pairs:
            rows = pair.rows[np.unique(run.queries[pair.rows], return_index=True)[1]][: _CARDS_PER_EXAMPLE // 2]
            cards = []
            for query, top1 in zip(run.queries[rows], run.query_results.candidates[rows, 0], strict=True):
                cards.append(build_image_card(run.dataset, query, "query", f"person {run.labels.person_ids[query]}"))
                caption = f"person {run.labels.person_ids[top1]}"
                cards.append(build_image_card(run.dataset, top1, "✗ first", caption, kind="wrong", gap_after=True))
            groups.append(cards)
        return [
            Example(
                "Person {} and person {} are confused in {:,} searches.".format(*pair.person_ids, len(pair.rows)),
                cards,
                self._register_target(pair.rows, confused_person_ids=pair.person_ids),
            )
            for pair, cards in zip(pairs, attach_images(run.dataset, groups), strict=True)
        ]

    def _build_failure_cards(self, rows: Array) -> list[Card]:
        """Sample failed queries of distinct identities at evenly spaced quantiles of their rank."""
        run = self.run
        rows = discovery.sort_failures_first(run, rows[run.first_ranks[rows] > 1])
        rows = rows[np.sort(np.unique(run.person_codes[rows], return_index=True)[1])]
        indices = np.unique(((np.arange(_CARDS_PER_EXAMPLE) + 0.5) * len(rows) / _CARDS_PER_EXAMPLE).astype(int))
        return [
            build_image_card(run.dataset, run.queries[row], f"✗ {run.first_ranks[row]:,}", kind="wrong")
            for row in rows[indices]
        ]

    def _register_slice(self, slice_: discovery.Slice) -> int | None:
        return self._register_target(slice_.rows, column_values={slice_.column.name: slice_.value})

    def _register_target(self, rows: Array, **conditions: Any) -> int | None:
        """`conditions` are the fields of a `QueryFilter` that matches `rows`."""
        if not self.is_interactive or not len(rows):
            return None
        self.targets.append(QueryFilter(order=SortOrder.WORST_RANK, **conditions))
        return len(self.targets) - 1
