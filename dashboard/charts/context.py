"""The input of a page or a report section: runs of one dataset, their line styles and the ambiguity configuration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import filter_runs_with_measure
from core.analysis.metric import rank_dataset_runs, sort_by_rank1
from core.analysis.recommendation import select_comparable_runs
from core.formatting.runs import format_caveats, format_config, format_run_name
from core.matchers.registry import MATCHERS
from core.workspace.run import Run, StoredDataset

# The Okabe-Ito colorblind-safe palette, with black and yellow adjusted to be visible in both themes.
PALETTE = ("#1c82c4", "#d55e00", "#8a8f98", "#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#a89b00")
DASHES = ("solid", "dash", "dot", "dashdot")
DEFAULT_RUN_COUNT = 5


@dataclass(frozen=True)
class LineStyle:
    color: str
    dash: str


@dataclass(frozen=True, eq=False)
class PageContext:
    runs: Sequence[Run]  # the selected runs, which are sorted by descending rank-1
    config: AmbiguityConfig
    workspace_runs: Sequence[Run]  # of all datasets, oldest first
    measure_notes: Sequence[str] = ()  # why `config` has a fallback instead of the requested measure

    def __post_init__(self) -> None:
        object.__setattr__(self, "runs", sort_by_rank1(self.runs))

    @property
    def dataset(self) -> StoredDataset:
        return self.runs[0].dataset

    @cached_property
    def dataset_runs(self) -> list[Run]:
        """All runs of the dataset, by descending rank-1. There may be thousands, so avoid loading their results."""
        return rank_dataset_runs(self.workspace_runs, self.dataset.key)

    def get_default_run(self, runs: Sequence[Run]) -> Run:
        """Return the run in Overview's headline if it is in `runs`, else the first of `runs`."""
        best = select_comparable_runs(self.dataset_runs)[0]
        return best if best in runs else runs[0]

    @cached_property
    def measurable_runs(self) -> list[Run]:
        return filter_runs_with_measure(self.runs, self.config)

    @cached_property
    def styles(self) -> dict[Run, LineStyle]:
        """A style for every run of the dataset. A matcher's first run gets the color at the matcher's registry index.

        Styles are independent of the selection until the palette is exhausted; then selected runs are assigned first.
        """
        runs = [run for run in self.workspace_runs if run.dataset.key == self.dataset.key]
        matcher_indices = {name: index for index, name in enumerate(MATCHERS) if index < len(PALETTE)}
        fallback_indices = chain([6, 5, 1, 0, 3, 4, 7, 2], count(len(PALETTE)))
        styles, used_indices = {}, set[int]()
        for run in runs if len(runs) <= len(PALETTE) else sorted(runs, key=lambda run: run not in self.runs):
            index = matcher_indices.get(run.metadata.algorithm)
            while index is None or index in used_indices:
                index = next(fallback_indices)
            used_indices.add(index)
            styles[run] = LineStyle(PALETTE[index % len(PALETTE)], DASHES[index // len(PALETTE) % len(DASHES)])
        return styles

    @property
    def colors(self) -> dict[str, str]:
        """The selected runs' colors, by name and by display name."""
        return {name: self.styles[run].color for run in self.runs for name in (run.name, format_run_name(run))}

    @property
    def captions(self) -> list[str]:
        """The captions that make an exported figure self-contained."""
        return [f"{format_config(self.config)}.", *self.measure_notes, *format_caveats(self.runs, self.config)]
