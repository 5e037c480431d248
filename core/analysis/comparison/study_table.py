"""A table of methods by benchmarks, with each column's best method tested against the others."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Self

from core.analysis.comparison.pairing import compare_groups
from core.analysis.comparison.published import PublishedFigure, normalize_title
from core.analysis.comparison.run_group import RunGroup, get_distinct_splits
from core.analysis.comparison.seed_groups import describe_configurations
from core.analysis.metric import Metric
from core.analysis.tracks import get_gap, strip_gap
from core.errors import UserError
from core.metrics.intervals import Estimate
from core.metrics.significance import ALPHA, apply_holm_correction
from core.workspace.run import Run

_VERSION_SUFFIX = re.compile(r"[-_ ]v[0-9][0-9.]*$", re.IGNORECASE)  # as in Market-1501-v15.09.15


class Method(str):
    """A row's unique label, such as "resnet, loss=triplet".

    `tags` holds the value of each ablation column, which is "" for a run without that tag.
    `tag_value` is the value of the grouping tag if its runs were split into several methods, and else "".
    """

    name: str
    tags: dict[str, str]
    tag_value: str

    @classmethod
    def create(cls, name: str, tags: dict[str, str], tag_value: str = "") -> Self:
        method = cls(", ".join([name, *(f"{tag}={value}" for tag, value in tags.items() if value)]))
        method.name, method.tags, method.tag_value = name, tags, tag_value
        return method


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A dataset under one protocol. `comparable_methods` share the most common splits."""

    dataset: str
    protocol: str
    groups: dict[Method, RunGroup]

    @cached_property
    def comparable_methods(self) -> list[Method]:
        methods_by_splits = defaultdict(list)
        for method, group in self.groups.items():
            methods_by_splits[group.splits].append(method)
        return max(methods_by_splits.items(), key=lambda item: (len(item[1]), len(item[0])))[1]

    @property
    def reference_group(self) -> RunGroup:
        return self.groups[self.comparable_methods[0]]


type StudyColumn = tuple[Benchmark, Metric]
type _RunsByBenchmark = dict[tuple[str, str], dict[Method, list[Run]]]


class Verdict(Enum):
    """A run's standing in its column. A dominant run is significantly better than every comparable run."""

    DOMINANT = auto()
    DOMINATED = auto()
    BEST = auto()
    WORSE = auto()
    INCONCLUSIVE = auto()
    DIFFERENT_SPLITS = auto()
    UNTESTED = auto()
    PUBLISHED = auto()


@dataclass(frozen=True)
class Cell:
    """`p_value` tests this method against the column's best, Holm-corrected over the entire table.

    `standard_deviation` is between seeds. A published figure has no seeds, and NaN as its bounds.
    """

    estimate: Estimate
    verdict: Verdict
    p_value: float | None = None
    standard_deviation: float | None = None
    seed_count: int | None = None

    @property
    def is_best(self) -> bool:
        return self.verdict in (Verdict.DOMINANT, Verdict.BEST)


def group_benchmarks(runs: Sequence[Run], group_by: str | None = None, tags: Sequence[str] = ()) -> list[Benchmark]:
    """Group runs by dataset and protocol. Runs on identical splits share a benchmark, whatever their protocol names.

    Runs with equal values of the tag `group_by` and of `tags` are seeds of one method, unless they differ in their
    configuration, such as a backbone tag or re-ranking.
    """
    runs_by_splits = defaultdict(list)
    for run in runs:
        runs_by_splits[run.dataset.key, get_distinct_splits(run)].append(run)
    methods = _assign_methods(runs, group_by, tags)
    runs_by_protocol: _RunsByBenchmark = defaultdict(lambda: defaultdict(list))
    for (key, _), split_runs in runs_by_splits.items():
        names = Counter(run.metadata.protocol_name for run in split_runs if run.metadata.has_protocol_name)
        protocol = names.most_common(1)[0][0] if names else split_runs[0].metadata.protocol_name
        protocol += f", gap {gap}" if (gap := get_gap(split_runs[0])) else ""
        for run in split_runs:
            runs_by_protocol[key, protocol][methods[run]].append(run)
    if group_by:
        runs_by_protocol = _split_configurations(runs_by_protocol)
    titles = {run.dataset.key: run.dataset.title for run in runs}
    title_counts = Counter(titles.values())
    return [
        Benchmark(
            dataset=f"{titles[key]} [{key[:8]}]" if title_counts[titles[key]] > 1 else titles[key],
            protocol=protocol,
            groups={method: RunGroup(tuple(seeds)) for method, seeds in runs_by_method.items()},
        )
        for (key, protocol), runs_by_method in runs_by_protocol.items()
    ]


def _split_configurations(benchmarks: _RunsByBenchmark) -> _RunsByBenchmark:
    groups = defaultdict(list)
    for runs_by_method in benchmarks.values():
        for method, runs in runs_by_method.items():
            groups[method].append(runs)
    terms = {method: describe_configurations(method_groups) for method, method_groups in groups.items()}
    split_benchmarks: _RunsByBenchmark = {key: defaultdict(list) for key in benchmarks}
    for key, runs_by_method in benchmarks.items():
        for method, runs in runs_by_method.items():
            name, tag_value = method.name, method.name if any(terms[method].values()) else ""
            for run in runs:
                split_method = Method.create(", ".join([name, *terms[method][run]]), method.tags, tag_value)
                split_benchmarks[key][split_method].append(run)
    return split_benchmarks


def list_tag_names(runs: Sequence[Run]) -> list[str]:
    return sorted({tag for run in runs for tag in run.metadata.tags})


def _assign_methods(runs: Sequence[Run], group_by: str | None, tags: Sequence[str]) -> dict[Run, Method]:
    """A run without the tag `group_by` is a method of its own, even if its name is a value of that tag."""
    for tag in filter(None, [group_by, *tags]):
        if tag not in (tag_names := list_tag_names(runs)):
            raise UserError(f"No run has the tag '{tag}'.", f"Their tags: {', '.join(tag_names) or 'none'}.")
    group_names = {run: str(run.metadata.tags[group_by]) for run in runs if group_by and group_by in run.metadata.tags}
    methods, used_names = {}, set(group_names.values())
    for run, name in _assign_method_names(runs).items():
        name = group_names.get(run, f"{name} (no {group_by} tag)" if name in used_names else name)
        methods[run] = Method.create(name, {tag: str(run.metadata.tags.get(tag, "")) for tag in tags})
    return methods


def _assign_method_names(runs: Sequence[Run]) -> dict[Run, str]:
    """Use each run's name, or its base name if an identically configured run on another dataset has that name."""
    methods, used_names = {}, {(run.dataset.key, run.name) for run in runs}
    gap_names = {(run.dataset.key, run.name, get_gap(run)) for run in runs}
    configurations = [(run.name, run.metadata.algorithm, run.metadata.parameters) for run in runs]
    for run in runs:
        base_name = run.metadata.base_name
        is_available = (run.dataset.key, base_name) not in used_names
        is_same_method = is_available and (base_name, run.metadata.algorithm, run.metadata.parameters) in configurations
        methods[run] = base_name if is_same_method else run.name
        if (run.dataset.key, strip_gap(run), get_gap(run)) not in gap_names:  # each gap is a column of one row
            methods[run] = strip_gap(run) if get_gap(run) else methods[run]
            gap_names.add((run.dataset.key, methods[run], get_gap(run)))
        used_names.add((run.dataset.key, methods[run]))
    return methods


class StudyTable:
    """One row per method and one column per benchmark and metric.

    Methods are sorted by column count, then by their total gap to the best ones. `max_methods` limits the row count,
    but never removes the top two methods of a column. `is_selection` means that the user left other methods out.
    """

    def __init__(
        self,
        benchmarks: Sequence[Benchmark],
        metrics: Sequence[Metric],
        max_methods: int | None = None,
        is_selection: bool = False,
    ) -> None:
        self.benchmarks, self.metrics, self.is_selection = benchmarks, metrics, is_selection
        self.columns = [(benchmark, metric) for benchmark in benchmarks for metric in metrics]
        self.best_methods: dict[StudyColumn, Method] = {}
        self._published: dict[Method, dict[StudyColumn, float]] = {}
        gaps, top_methods = defaultdict(list), set[Method]()
        for benchmark, metric in self.columns:
            values = {method: group.get_value(metric) for method, group in benchmark.groups.items()}
            top_two = sorted(benchmark.comparable_methods, key=values.__getitem__, reverse=True)[:2]
            self.best_methods[benchmark, metric] = top_two[0]
            top_methods.update(top_two)
            for method, value in values.items():
                gaps[method].append(abs(values[top_two[0]] - value))
        methods = sorted(gaps, key=lambda method: (-len(gaps[method]), sum(gaps[method])))
        removable = [method for method in methods if method not in top_methods]
        omitted = set() if max_methods is None else set(removable[max(max_methods - len(top_methods), 0) :])
        self.methods, self.omitted_count = [method for method in methods if method not in omitted], len(omitted)
        self.tag_names = list(self.methods[0].tags) if self.methods else []

    def add_published(self, figures: Sequence[PublishedFigure]) -> list[PublishedFigure]:
        """Add untested rows, before `rows` is first read. Return the figures that match no benchmark."""
        unmatched = []
        for figure in figures:
            benchmarks = [benchmark for benchmark in self.benchmarks if _matches_figure(benchmark, figure)]
            if len(benchmarks) > 1:
                protocols = ", ".join(dict.fromkeys(benchmark.protocol for benchmark in benchmarks))
                cause = f"The published figures for {figure.dataset} match several columns of the table."
                raise UserError(cause, f"Add a column named protocol ({protocols}), or select fewer runs.")
            if not benchmarks:
                unmatched.append(figure)
            elif figure.metric in self.metrics:
                method = Method.create(f"{figure.method} (published)", dict.fromkeys(self.tag_names, ""))
                values = self._published.setdefault(method, {})
                if values.setdefault((benchmarks[0], figure.metric), figure.value) != figure.value:
                    cause = f"{figure.method} has two published values of {figure.metric.name} on {figure.dataset}."
                    raise UserError(cause, "Give each row a different method name.")
        return unmatched

    @cached_property
    def p_values(self) -> dict[StudyColumn, dict[Method, float]]:
        """Per column, the corrected p-value of each comparable method against the best one."""
        methods = set(self.methods)
        tests = {
            ((benchmark, metric), method): comparison.p_value
            for (benchmark, metric), best in self.best_methods.items()
            for method in benchmark.comparable_methods
            if method != best and method in methods
            if (comparison := compare_groups(benchmark.groups[best], benchmark.groups[method], metric))
        }
        p_values: dict[StudyColumn, dict[Method, float]] = {column: {} for column in self.columns}
        for (column, method), p_value in zip(tests, apply_holm_correction(list(tests.values())), strict=True):
            p_values[column][method] = p_value
        return p_values

    @cached_property
    def rows(self) -> dict[Method, list[Cell | None]]:
        rows = {method: [self._build_cell(method, *column) for column in self.columns] for method in self.methods}
        for method, values in self._published.items():
            cells = {key: Cell(Estimate(value, math.nan, math.nan), Verdict.PUBLISHED) for key, value in values.items()}
            rows[method] = [cells.get(column) for column in self.columns]
        return rows

    @cached_property
    def has_seeds(self) -> bool:
        return any(cell.standard_deviation is not None for row in self.rows.values() for cell in row if cell)

    def is_transductive(self, method: Method) -> bool:
        return any(group.is_transductive for benchmark in self.benchmarks if (group := benchmark.groups.get(method)))

    def _build_cell(self, method: Method, benchmark: Benchmark, metric: Metric) -> Cell | None:
        if (group := benchmark.groups.get(method)) is None:
            return None
        best, p_values = self.best_methods[benchmark, metric], self.p_values[benchmark, metric]
        has_dominant_method = bool(p_values) and all(p_value < ALPHA for p_value in p_values.values())
        if method != best and method not in p_values:
            verdict = Verdict.DIFFERENT_SPLITS
        elif has_dominant_method:
            verdict = Verdict.DOMINANT if method == best else Verdict.DOMINATED
        elif group.get_value(metric) == benchmark.groups[best].get_value(metric):
            verdict = Verdict.BEST if p_values else Verdict.UNTESTED
        else:
            verdict = Verdict.WORSE if p_values[method] < ALPHA else Verdict.INCONCLUSIVE
        deviation = group.get_standard_deviation(metric)
        return Cell(group.get_estimate(metric), verdict, p_values.get(method), deviation, group.seed_count)


def _matches_figure(benchmark: Benchmark, figure: PublishedFigure) -> bool:
    name = benchmark.reference_group.runs[0].dataset.metadata.name
    titles = benchmark.dataset, name, _VERSION_SUFFIX.sub("", name)
    has_protocol = normalize_title(figure.protocol) in ("", normalize_title(benchmark.protocol))
    return has_protocol and normalize_title(figure.dataset) in map(normalize_title, titles)
