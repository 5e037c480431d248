"""A study table's findings and notes, and its LaTeX, Markdown and CSV exports."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import pandas as pd

from core.analysis.comparison.study_table import Benchmark, Cell, Method, StudyTable, Verdict
from core.analysis.metric import MAP, Metric
from core.analysis.tracks import uses_tracker_output
from core.formatting.comparison import format_seed_summary
from core.formatting.csv import to_spreadsheet_csv
from core.formatting.latex import ColumnGroup, escape_latex, format_fitted_tabular
from core.formatting.numbers import describe_metric_value
from core.formatting.runs import TRANSDUCTIVE_NOTE, format_camera_suffix
from core.metrics.significance import ALPHA

_MARKERS = {Verdict.DOMINANT: "*", Verdict.WORSE: "†", Verdict.DIFFERENT_SPLITS: "‡"}
_VERDICT_LABELS = {
    Verdict.DOMINANT: "best, significantly",
    Verdict.DOMINATED: "significantly behind",
    Verdict.BEST: "best",
    Verdict.WORSE: "significantly behind",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.DIFFERENT_SPLITS: "other splits",
    Verdict.UNTESTED: "alone",
    Verdict.PUBLISHED: "published, untested",
}
_SELECTION_LABELS = {Verdict.DOMINANT: "best of the chosen, significantly", Verdict.BEST: "best of the chosen"}
_LATEX_CELL_WIDTH, _LATEX_DEVIATION_WIDTH = 2.3, 1.9  # in em
_MARKDOWN_SYNTAX = re.compile(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])")  # "_" inside a word is literal


class MarkdownStudyTable(StudyTable):
    """Prints as Markdown, in a terminal and in a notebook."""

    def __repr__(self) -> str:
        return format_study_markdown(self)

    _repr_markdown_ = __repr__


def list_benchmark_conditions(benchmark: Benchmark) -> list[str]:
    split_count = len(benchmark.reference_group.splits)
    runs = [run for method in benchmark.comparable_methods for run in benchmark.groups[method].runs]
    protocol = f"{benchmark.protocol} protocol{format_camera_suffix(runs)}"
    return [protocol, *([f"{split_count} splits"] if split_count > 1 else [])]


def format_benchmark_title(benchmark: Benchmark) -> str:
    return f"{benchmark.dataset} ({', '.join(list_benchmark_conditions(benchmark))})"


def format_method_label(study: StudyTable, method: Method, include_tags: bool = True) -> str:
    label = method if include_tags else method.name
    return f"{label} §" if study.is_transductive(method) else label


def list_label_headers(study: StudyTable) -> list[str]:
    """The columns before the figures: the method, its ablation tags and, if any method has several, its seed count."""
    return ["Method", *study.tag_names, *(["n"] if study.has_seeds else [])]


def list_label_cells(study: StudyTable, method: Method) -> list[str]:
    cells = [format_method_label(study, method, include_tags=False), *(value or "–" for value in method.tags.values())]
    counts = [str(group.seed_count) for benchmark in study.benchmarks if (group := benchmark.groups.get(method))]
    seed_counts = "/".join(counts if len(set(counts)) > 1 else counts[:1]) or "–"
    return [*cells, seed_counts] if study.has_seeds else cells


def format_cell_value(cell: Cell) -> str:
    return f"{100 * cell.estimate.value:.1f}"


def format_cell_deviation(cell: Cell) -> str:
    return "" if cell.standard_deviation is None else f" ± {100 * cell.standard_deviation:.1f}"


def format_cell_marker(cell: Cell) -> str:
    return _MARKERS.get(cell.verdict, "")


def list_study_notes(study: StudyTable) -> list[str]:
    verdicts = {cell.verdict for row in study.rows.values() for cell in row if cell}
    test_count = sum(map(len, study.p_values.values()))
    correction = f", with Holm’s correction for {test_count:,} tests" if test_count > 1 else ""
    runs = "chosen run" if study.is_selection else "run"
    tracked = [item.dataset for item in study.benchmarks if uses_tracker_output(item.reference_group.runs[0])]
    conditions = {
        "Figures are percentages.": True,
        f"{', '.join(dict.fromkeys(tracked))}: a tracker's output can rank models but not state accuracy.": tracked,
        "± is the standard deviation between n training seeds.": study.has_seeds,
        "Runs that share the tag but differ as their labels say are not seeds, so they are not averaged.": any(
            method.tag_value for method in study.methods
        ),
        f"Bold is the best of the {runs}s that share their splits.": test_count,
        "mAP is uninterpolated.": MAP in study.metrics,
        f"* Significantly ahead of every other {runs} on the same splits.": Verdict.DOMINANT in verdicts,
        "† Significantly behind the best.": Verdict.WORSE in verdicts,
        "No lead is significant.": test_count and not verdicts & {Verdict.DOMINANT, Verdict.WORSE},
        f"The test is paired by person and two-sided at {ALPHA:.0%}{correction}.": test_count,
        "It also counts the variance between seeds.": test_count and study.has_seeds,
        "Published figures are quoted, and neither measured nor tested here.": Verdict.PUBLISHED in verdicts,
        "‡ On other splits than the rest of its column, so not compared.": Verdict.DIFFERENT_SPLITS in verdicts,
        f"§ It {TRANSDUCTIVE_NOTE}.": any(map(study.is_transductive, study.methods)),
        f"Weaker methods are left out, from the tests too: {study.omitted_count:,}.": study.omitted_count,
    }
    return [note for note, condition in conditions.items() if condition]


def list_study_findings(study: StudyTable) -> list[str]:
    """One finding per benchmark, by the first metric."""
    metric, findings = study.metrics[0], []
    for benchmark in sorted(study.benchmarks, key=lambda benchmark: -len(benchmark.comparable_methods)):
        findings.append(_describe_benchmark(study, benchmark, metric))
        values = {method: group.get_value(metric) for method, group in benchmark.groups.items()}
        top_method = max(values, key=values.__getitem__)
        if values[top_method] > values[study.best_methods[benchmark, metric]]:
            findings[-1] += f" {top_method} has {values[top_method]:.1%}, but on other splits."
    return findings


def format_study_headline(study: StudyTable) -> str:
    """By the first metric: the method that wins on several benchmarks, or else the best one of the largest."""
    metric = study.metrics[0]
    compared = [benchmark for benchmark in study.benchmarks if len(benchmark.comparable_methods) > 1]
    winners = Counter(study.best_methods[benchmark, metric] for benchmark in compared)
    if len(winners) == len(compared) > 1:
        return f"A different method leads on each of {len(compared)} benchmarks."
    if len(compared) < 2:
        benchmark = (compared or study.benchmarks)[0]
        best, p_values = study.best_methods[benchmark, metric], study.p_values[benchmark, metric].values()
        label, value = format_method_label(study, best), benchmark.groups[best].get_value(metric)
        if not compared:
            return f"{label} has {describe_metric_value(metric, value)} on {benchmark.dataset}."
        scope = "" if len(benchmark.comparable_methods) == len(benchmark.groups) else "the shared splits of "
        caveat = ", but not clearly" if any(p_value >= ALPHA for p_value in p_values) else ""
        return f"{label} {_describe_best(study)} on {scope}{benchmark.dataset}{caveat}."
    [(method, win_count)], count = winners.most_common(1), len(compared)
    quantity = f"{win_count} of the {count}" if win_count < count else "both" if count == 2 else f"all {count}"
    noun = "datasets" if len({benchmark.dataset for benchmark in compared}) == count else "benchmarks"
    qualifier = " where runs can be compared" if count < len(study.benchmarks) else ""
    return f"{format_method_label(study, method)} {_describe_best(study)} on {quantity} {noun}{qualifier}."


def _describe_best(study: StudyTable) -> str:
    return "leads the chosen methods" if study.is_selection else "does best"


def _join_methods(methods: list[Method]) -> str:
    return " and ".join(methods) if len(methods) < 3 else f"{len(methods):,} others"


def _describe_benchmark(study: StudyTable, benchmark: Benchmark, metric: Metric) -> str:
    best, p_values = study.best_methods[benchmark, metric], study.p_values[benchmark, metric]
    has_several_protocols = sum(entry.dataset == benchmark.dataset for entry in study.benchmarks) > 1
    title = format_benchmark_title(benchmark) if has_several_protocols else benchmark.dataset
    subject, group = f"On {title}, {format_method_label(study, best)}", benchmark.groups[best]
    value = describe_metric_value(metric, group.get_value(metric)) + format_seed_summary(group, metric)
    if len(benchmark.comparable_methods) == 1:
        if study.is_selection:
            return f"{subject} has {value}."
        noun = "method" if group.seed_count > 1 else "run"
        return f"{subject} is the only {noun}{' on its splits' if len(benchmark.groups) > 1 else ''}, with {value}."
    prefix = f"{subject} {_describe_best(study)}, with {value}"
    equal_methods = [name for name in p_values if benchmark.groups[name].get_value(metric) == group.get_value(metric)]
    if equal_methods:
        return f"{prefix}, level with {_join_methods(equal_methods)}."
    tied_methods = [method for method, p_value in p_values.items() if p_value >= ALPHA]
    if not tied_methods:
        return prefix + (", and its lead is clear." if p_values else ".")
    names = _join_methods(tied_methods)
    if study.omitted_count and len(tied_methods) == len(p_values):
        names = f"at least {names}"
    return f"{prefix}, but chance could explain its lead over {names}."


def build_study_records(study: StudyTable) -> list[dict[str, Any]]:
    """Return one record per method, with full-precision fractions."""
    records, labels = [], _VERDICT_LABELS | (_SELECTION_LABELS if study.is_selection else {})
    for method, cells in study.rows.items():
        record: dict[str, Any] = {"method": method.name} | {f"tag {tag}": value for tag, value in method.tags.items()}
        for (benchmark, metric), cell in zip(study.columns, cells, strict=True):
            prefix = f"{format_benchmark_title(benchmark)}: {metric.name}"
            keys = [prefix + suffix for suffix in ("", " lower", " upper", " p")]
            values = (cell.estimate.value, *cell.estimate.interval, cell.p_value) if cell else ()
            record.update(zip_longest(keys, values))
            record[f"{prefix} verdict"] = cell and labels[cell.verdict]
            if study.has_seeds:
                record |= {f"{prefix} sd": cell and cell.standard_deviation, f"{prefix} n": cell and cell.seed_count}
        records.append(record | {"uses_all_queries": study.is_transductive(method)})
    return records


def format_study_latex(study: StudyTable) -> str:
    def format_cell(cell: Cell | None) -> str:
        if cell is None:
            return "--"
        value, marker = format_cell_value(cell), format_cell_marker(cell)
        deviation = format_cell_deviation(cell).replace(" ± ", r"\pm")
        superscript = marker and rf"\rlap{{\textsuperscript{{{escape_latex(marker)}}}}}"
        return (rf"\textbf{{{value}}}" if cell.is_best else value) + superscript + (deviation and f"$_{{{deviation}}}$")

    groups = [
        ColumnGroup(benchmark.dataset, list_benchmark_conditions(benchmark), [metric.label for metric in study.metrics])
        for benchmark in study.benchmarks
    ]
    labels = [list_label_headers(study), *(list_label_cells(study, method) for method in study.rows)]
    cells = [list(map(format_cell, row)) for row in study.rows.values()]
    cell_width = _LATEX_CELL_WIDTH + _LATEX_DEVIATION_WIDTH * study.has_seeds
    return format_fitted_tabular(labels, groups, cells, cell_width, list_study_notes(study))


def format_study_markdown(study: StudyTable) -> str:
    def escape_markdown(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)

    def format_cell(cell: Cell | None) -> str:
        if cell is None:
            return "–"
        value, suffix = format_cell_value(cell), format_cell_deviation(cell) + format_cell_marker(cell)
        return (f"**{value}**" if cell.is_best else value) + escape_markdown(suffix)

    titles = [f"{format_benchmark_title(benchmark)}: {metric.label}" for benchmark, metric in study.columns]
    headers = list_label_headers(study)
    rows = [list(map(escape_markdown, headers + titles)), ["---"] * len(headers) + ["--:"] * len(titles)]
    rows += [
        [*map(escape_markdown, list_label_cells(study, method)), *map(format_cell, row)]
        for method, row in study.rows.items()
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", escape_markdown(" ".join(list_study_notes(study))), ""])


STUDY_TABLE_EXPORTERS: dict[str, Callable[[StudyTable], bytes]] = {
    ".tex": lambda study: format_study_latex(study).encode(),
    ".md": lambda study: format_study_markdown(study).encode(),
    ".csv": lambda study: to_spreadsheet_csv(pd.DataFrame(build_study_records(study))),
}
