"""Findings, tables and the JSON record of a comparison between two runs."""

from collections.abc import Sequence
from typing import Any

from core.analysis.bands import MIN_BAND_IDENTITIES
from core.analysis.comparison.head_to_head import HeadToHead, SliceGain
from core.analysis.comparison.pairing import GateVerdict, compute_top1_agreement, evaluate_gate
from core.analysis.comparison.run_group import RunGroup, get_distinct_splits
from core.analysis.metric import Metric
from core.analysis.slices.columns import Column
from core.errors import Option, UserError
from core.formatting.numbers import format_count, format_difference, format_p_value, format_points
from core.formatting.preprocessing import format_preprocessing_differences
from core.formatting.runs import (
    format_camera_suffix,
    format_config,
    format_protocol_notes,
    format_run_caveats,
    format_run_name,
    format_transductive_notes,
)
from core.formatting.slices import describe_slice, format_column_title, format_slice_label
from core.formatting.tables import Table
from core.metrics.intervals import Estimate
from core.metrics.significance import PairedComparison
from core.workspace.run import Run

_MAX_GAIN_ROWS = 50


class Comparison(dict[str, Any]):
    """The record of `reidlens compare --json`. It prints as its findings."""

    def __repr__(self) -> str:
        return "\n".join(self["findings"])


def describe_pairing_failure(first: Run, second: Run) -> UserError | None:
    """Return, without raising it, the error for runs that share no split."""
    prefix = f"{first.name} and {second.name} cannot be compared search by search"
    alternative = t"or import one with {Option('like')} the other"
    runs = first, second
    if first.dataset.key != second.dataset.key:
        if names := " and ".join(run.name for run in runs if run.is_diagonal_import):
            return UserError(
                t"{prefix}: {names} came in with {Option('diagonal')}, which does not say who each query is.",
                t"Import both with their dataset ({Option('dataset')}), or with labels.",
            )
        titles = f"{first.dataset.title} and {second.dataset.title}"
        if first.dataset.title == second.dataset.title:
            titles = f"both called {first.dataset.title}, whose images or labels differ"
        return UserError(f"{prefix}: they are on different datasets, {titles}.", "Run or import both on the same one.")
    if first.splits.keys() & second.splits.keys():
        return None
    protocol_names = {run.metadata.protocol_name for run in runs if run.metadata.has_protocol_name}
    first_rule, second_rule = (run.results[0].trial.rule for run in runs)
    for option, first_value, second_value in (
        ("gap", first_rule.frame_gap, second_rule.frame_gap),
        ("stride", first_rule.frame_stride, second_rule.frame_stride),
    ):
        if first_value and second_value and first_value != second_value:
            cause = f"their {option}s differ, {first_value:,} and {second_value:,} frames"
            return UserError(f"{prefix}: {cause}.", t"Run both with the same {Option(option)}.")
    if len(protocol_names) > 1 or first_rule != second_rule:
        names = f"{first.metadata.protocol_name} and {second.metadata.protocol_name}"
        fix = t"Run or import both with the same {Option('protocol')}, {alternative}."
        return UserError(f"{prefix}: they follow different protocols, {names}.", fix)
    if list(first.labels.cameras) != list(second.labels.cameras):
        cause = "they give the pictures different cameras, so other matches count"
        return UserError(f"{prefix}: {cause}.", "Import both with the same cameras.")
    fix = t"Give both the same {Option('splits')} file or {Option('seed')}, {alternative}."
    return UserError(f"{prefix}: they share no split, so they had different queries or galleries.", fix)


def format_seed_summary(group: RunGroup, metric: Metric) -> str:
    """Return, for example, " (± 0.4 points, n = 3 seeds)", or "" for one seed."""
    deviation = group.get_standard_deviation(metric)
    return "" if deviation is None else f" (± {100 * deviation:.1f} points, n = {group.seed_count} seeds)"


def build_comparison_record(
    names: Sequence[str],
    groups: Sequence[RunGroup],
    metric: Metric,
    comparison: PairedComparison,
    max_loss_points: float | None,
) -> Comparison:
    """`names` and `groups` hold A and B."""
    (first, second), runs = groups, [run for group in groups for run in group.runs]
    difference, split_count = comparison.difference, len(first.splits & second.splits)
    protocol = " or ".join(dict.fromkeys(run.metadata.protocol_name for run in runs))
    findings = [
        f"{metric.label} on {runs[0].dataset.title} ({protocol} protocol{format_camera_suffix(runs)}), "
        f"over the same {comparison.query_count:,} searches for {comparison.identity_count:,} people:",
        f"  A {comparison.first_mean:6.1%}{format_seed_summary(first, metric)}  {names[0]}",
        f"  B {comparison.second_mean:6.1%}{format_seed_summary(second, metric)}  {names[1]}",
        _describe_verdict(comparison),
        *_list_seed_notes(names, [group.seed_count for group in groups]),
    ]
    agreement = compute_top1_agreement(*runs) if len(runs) == 2 and first.seed_count == second.seed_count else None
    if agreement is not None:
        findings.append(describe_agreement(agreement))
    if split_count < (max_split_count := max(len(first.splits), len(second.splits))):
        findings.append(f"Only the splits that both have are compared: {split_count} of {max_split_count}.")
    findings += format_transductive_notes(runs) + format_preprocessing_differences(runs)
    verdict = None
    if max_loss_points is not None:
        verdict = evaluate_gate(comparison, max_loss_points)
        findings.append(_describe_gate(verdict, difference, max_loss_points))
    return Comparison(
        metric=metric.name,
        a=comparison.first_mean,
        b=comparison.second_mean,
        a_sd=first.get_standard_deviation(metric),
        b_sd=second.get_standard_deviation(metric),
        a_n=first.seed_count,
        b_n=second.seed_count,
        lead=difference.value,
        interval=list(difference.interval),
        p=comparison.p_value,
        top1_agreement=agreement,
        searches=comparison.query_count,
        people=comparison.identity_count,
        splits=split_count,
        a_run=str(names[0]),
        b_run=str(names[1]),
        dataset=runs[0].dataset.title,
        protocol_name=protocol,
        uses_all_queries=[group.is_transductive for group in groups],
        verdict=verdict and verdict.value,
        failed=verdict is GateVerdict.FAILED,
        findings=findings,
    )


def describe_agreement(agreement: float) -> str:
    percent = f"{agreement:.1%}" if agreement == 1 or agreement < 0.999 else f"{min(agreement, 0.9999):.2%}"
    return f"They give the same first answer (top-1) in {percent} of the searches."


def _describe_gate(verdict: GateVerdict, difference: Estimate, max_loss_points: float) -> str:
    limit = f"the limit is {max_loss_points:g}"
    if verdict is GateVerdict.FAILED:
        return f"Failed: A is worse by {format_points(-difference.value)} points, and {limit}."
    if verdict is GateVerdict.INCONCLUSIVE:
        return f"Inconclusive: A may be worse by up to {format_points(-difference.lower)} points, and {limit}."
    return f"Passed: the interval excludes a loss of more than {max_loss_points:g} points."


def _describe_verdict(comparison: PairedComparison) -> str:
    p_value, winner = format_p_value(comparison.p_value), "A" if comparison.difference.value >= 0 else "B"
    evidence = f"{format_difference(comparison.difference)}, p {'' if p_value.startswith('<') else '= '}{p_value}"
    if comparison.is_significant:
        return f"{winner} is better, by {evidence}."
    reason = "Too few people to tell" if comparison.identity_count < MIN_BAND_IDENTITIES else "Not significant"
    return f"{reason}: {winner} leads by {evidence}."


def _list_seed_notes(names: Sequence[str], seed_counts: Sequence[int]) -> list[str]:
    if max(seed_counts) == 1:
        return []
    notes = ["The test counts the variance between seeds, or a stack’s matrices, as well as between people."]
    pairs = zip(names, seed_counts, strict=True)
    return notes + [f"{name} has one seed, and is assumed to vary as much." for name, count in pairs if count == 1]


def list_comparison_caveats(head_to_head: HeadToHead) -> list[str]:
    first, second, seed_counts = head_to_head.first, head_to_head.second, head_to_head.seed_counts
    caveats = format_run_caveats([first, second], head_to_head.config)
    caveats += format_preprocessing_differences([first, second])
    caveats += _list_seed_notes([first.name, second.name], seed_counts)
    if seed_counts[0] != seed_counts[1]:
        caveats.append(f"Bands, slices and examples use only the first {min(seed_counts)} of each run’s seeds.")
    if (first_splits := get_distinct_splits(first)) != (second_splits := get_distinct_splits(second)):
        caveats.append(
            f"{first.name} was tested on {format_count(len(first_splits), 'split')} "
            f"and {second.name} on {len(second_splits)}. "
            f"Only those that they share are compared: {len(first_splits & second_splits)}."
        )
    return caveats


def list_comparison_notes(head_to_head: HeadToHead) -> list[str]:
    """Return the caption of a downloaded table or chart."""
    rank, reference_run = head_to_head.rank, head_to_head.reference_run
    return [
        f"A is {format_run_name(head_to_head.first)} and B is {format_run_name(head_to_head.second)}.",
        *format_protocol_notes([head_to_head.first]),
        f"The right person must be {'first' if rank == 1 else f'among the first {rank}'}.",
        f"{format_config(head_to_head.config)}.",
        f"The bands are {f'those of {reference_run.name}' if reference_run else 'each run’s own'}.",
        *list_comparison_caveats(head_to_head),
    ]


def build_comparison_table(head_to_head: HeadToHead) -> Table:
    first, second, rows = head_to_head.first, head_to_head.second, []
    for group, masks in head_to_head.group_masks.items():
        row: dict[str, Any] = {"group": group, "a": first.name, "b": second.name, "winner": "no searches"}
        for letter, is_correct, mask in zip("ab", head_to_head.correct_masks, masks, strict=True):
            if mask.any():
                row |= {f"{letter}_rate": is_correct[mask].mean(), f"{letter}_searches": int(mask.sum())}
        if result := head_to_head.comparisons[group]:
            difference = result.difference
            if group == "all":  # the means over all seeds of a stack
                row |= {"a_rate": result.first_mean, "b_rate": result.second_mean}
                row |= {"a_searches": result.query_count, "b_searches": result.query_count}
            row |= {"paired": result.query_count, "only_a": result.first_wins, "only_b": result.second_wins}
            row |= _get_difference_fields(difference)
            row |= {"p": _PValue(result.p_value), "p_value": result.p_value}
            if result.is_significant:
                row["winner"] = first.name if difference.value > 0 else second.name
            elif result.identity_count < MIN_BAND_IDENTITIES:
                row["winner"] = "too few to tell"
            else:
                row["winner"] = "inconclusive"
        rows.append(row)
    columns = {
        "Ambiguity": "{group}",
        "Winner": "{winner}",
        "A right": "{a_rate:.1%} of {a_searches:,}",
        "B right": "{b_rate:.1%} of {b_searches:,}",
        "Paired": "{paired:,}",
        "Only A": "{only_a:,}",
        "Only B": "{only_b:,}",
        "Lead of A, in points": "{lead_points} ({lower} to {upper})",
        "p": "{p}",
    }
    return Table(rows, columns, list_comparison_notes(head_to_head))


def describe_gain(gain: SliceGain) -> str:
    size = "larger" if gain.difference > gain.rest_difference else "smaller"
    return (
        f"The lead of {gain.better_run.name} over {gain.worse_run.name} is {size} "
        f"for {describe_slice(gain.column, gain.value)}: {format_points(gain.difference, '+')} points in those "
        f"{len(gain.rows):,} searches, and {format_points(gain.rest_difference, '+')} in the others."
    )


def build_gain_table(head_to_head: HeadToHead, column: Column) -> Table:
    """Compare the runs on each of the `_MAX_GAIN_ROWS` most frequent values of `column`."""
    groups, rows = column.groups.take(head_to_head.pairing.first_rows).rows_by_value, []
    frequent_values = set(sorted(groups, key=lambda value: -len(groups[value]))[:_MAX_GAIN_ROWS])
    for value, indices in groups.items():
        if value in frequent_values and (result := head_to_head.compare_subset(indices)):
            rows.append(
                {"a": head_to_head.first.name, "b": head_to_head.second.name, "column": column.name}
                | {"value": format_slice_label(column, value), "searches": len(indices)}
                | {"a_rate": result.first_mean, "b_rate": result.second_mean}
                | _get_difference_fields(result.difference)
            )
    title = format_column_title(column) + (f" (the commonest {_MAX_GAIN_ROWS})" if len(groups) > _MAX_GAIN_ROWS else "")
    columns = {title: "{value}", "Searches": "{searches:,}", "A right": "{a_rate:.1%}", "B right": "{b_rate:.1%}"}
    columns |= {"Lead of A, in points": "{lead_points}", "95% interval": "{lower} to {upper}"}
    return Table(rows, columns, list_comparison_notes(head_to_head))


class _Points(float):
    """Percentage points, which are displayed with a sign and downloaded as a number."""

    def __format__(self, format_spec: str) -> str:
        return format_points(self / 100, "+")


class _PValue(float):
    """A p-value, which is displayed as "<0.001" if small and downloaded as a number."""

    def __format__(self, format_spec: str) -> str:
        return format_p_value(float(self))


def _get_difference_fields(difference: Estimate) -> dict[str, float]:
    fractions = {"lead_points": difference.value, "lower": difference.lower, "upper": difference.upper}
    return {key: _Points(100 * fraction) for key, fraction in fractions.items()}
