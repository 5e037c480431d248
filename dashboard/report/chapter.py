"""The input of one dataset's part of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from core.analysis.open_set.result import OpenSetResult
from core.analysis.queries import QueryKey
from core.analysis.recommendation import Recommendation
from core.analysis.slices.attributes import Attributes
from core.workspace.run import Run
from dashboard.charts.context import PageContext


@dataclass(frozen=True, eq=False)
class Chapter:
    context: PageContext  # of the charted runs
    ranked_runs: Sequence[Run]  # the leaderboard's runs, by descending rank-1; there may be thousands
    recommendation: Recommendation
    open_set: OpenSetResult  # the run that the sections describe, and its operating point
    audited_run: Run
    include_images: bool  # if false, the report must not contain file names or person IDs either
    is_concise: bool  # omits secondary charts and long tables, to fit five printed pages
    pins: Mapping[QueryKey, str]  # a remark per pinned query, of any dataset
    attributes: Attributes | None
    accepted_issue_count: int = 0  # audit suggestions that the user accepted

    @property
    def run(self) -> Run:
        return self.open_set.run

    @property
    def shows_images(self) -> bool:
        return self.include_images and self.context.dataset.has_images
