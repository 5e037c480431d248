"""Closed-set results as sentences for non-specialists."""

from collections.abc import Sequence
from typing import Any

from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import compute_ambiguity, get_recommended_config
from core.analysis.bands import MIN_BAND_IDENTITIES, compute_run_auroc, summarize_ambiguity
from core.analysis.comparison.pairing import compare_runs
from core.analysis.difficulty import Difficulty
from core.analysis.metric import Metric, sort_by_rank1
from core.analysis.open_set.result import OpenSetResult
from core.analysis.queries import QueryResult
from core.analysis.recommendation import select_comparable_runs
from core.analysis.tracks import get_gap, strip_gap
from core.analysis.trends import Regression, Series, find_training_regressions, format_hyperparameter_value
from core.formatting.numbers import describe_metric_value, format_count, format_difference, format_points, join_words
from core.formatting.open_set import format_trust_finding
from core.formatting.runs import MARGIN_FALLBACK_NOTE, format_run_name
from core.metrics.failure_prediction import REVIEW_FRACTIONS, compute_review_curve
from core.metrics.intervals import Estimate
from core.metrics.significance import PairedComparison
from core.workspace.run import Run

_MIN_USEFUL_AUROC = 0.7
_QUALITY_BY_MIN_AUROC = {0.8: "well", 0.7: "fairly well", 0.6: "weakly", 0.0: "barely better than a coin toss"}


def format_overview_findings(runs: Sequence[Run]) -> list[str]:
    """The first finding is the headline. Only runs on the same splits compete."""
    best, *rivals = competitors = select_comparable_runs(runs)
    comparison = compare_runs(best, rivals[0], Metric(1)) if rivals else None
    findings = [
        _format_overview_headline(best, comparison),
        *list_regression_findings(runs),
        f"Over {len(best):,} searches, the right person is among its first 10 answers in {best.metrics.cmc[9]:.0%}.",
    ]
    if comparison:
        findings.append(format_comparison_finding(best, rivals[0], comparison))
    if best.metadata.is_transductive and (run := next((r for r in rivals if not r.metadata.is_transductive), None)):
        findings.append(f"Of those that answer one search at a time, {run.name} leads, with {run.metrics.cmc[0]:.0%}.")
    findings += _list_other_test_findings(runs, competitors)
    return [*findings, format_review_finding(best), format_trust_finding(OpenSetResult(best))]


def _format_overview_headline(best: Run, comparison: PairedComparison | None) -> str:
    """`comparison` is against the runner-up, if there is one."""
    subject, gap = format_run_name(best, strip_gap(best)), get_gap(best)
    if comparison and comparison.is_significant and comparison.difference.value > 0:
        subject += " is best: it"
    elif comparison:
        subject += " is best, but not clearly: it" if comparison.difference.value else " is joint best: it"
    suffix = f", {format_count(gap, 'frame')} later" if gap else ""
    return f"{subject} finds the right person first in {best.metrics.cmc[0]:.0%} of searches{suffix}."


def _list_other_test_findings(runs: Sequence[Run], competitors: Sequence[Run]) -> list[str]:
    """Account for the runs at other gaps, and for a higher rank-1 on other splits."""
    best, ranked_runs, findings = competitors[0], sort_by_rank1(runs), []
    best_by_gap = {get_gap(run): run for run in reversed(ranked_runs)}
    if other_gaps := sorted(best_by_gap.keys() - {0, get_gap(best)}):
        rates = [f"{best_by_gap[gap].metrics.cmc[0]:.0%} after {format_count(gap, 'frame')}" for gap in other_gaps]
        findings.append(f"Each gap is a test of its own. At other gaps, the best reaches {join_words(rates)}.")
    if (highest := ranked_runs[0]) is not best and get_gap(highest) not in other_gaps:
        findings.append(f"{highest.name} reaches {highest.metrics.cmc[0]:.0%}, but in a different test.")
    return findings


def format_comparison_headline(first: Run, second: Run, comparison: PairedComparison) -> str:
    better, worse = (first, second) if comparison.difference.value >= 0 else (second, first)
    if comparison.is_significant:
        return (
            f"{better.name} is better than {worse.name}, by {format_points(abs(comparison.difference.value))} points."
        )
    return f"This test shows no clear difference between {first.name} and {second.name}."


def format_comparison_finding(first: Run, second: Run, comparison: PairedComparison, rank: int = 1) -> str:
    prefix = f"On the same {comparison.query_count:,} searches, {first.name}"
    criterion = "the right person first" if rank == 1 else f"the right person among the first {rank}"
    if not (comparison.first_wins or comparison.second_wins):
        return f"{prefix} and {second.name} are level: they have {criterion} in exactly the same ones."
    verdict = "Chance is unlikely to explain" if comparison.is_significant else "Chance could explain"
    return (
        f"{prefix} has {criterion} in {comparison.first_mean:.1%} and {second.name} in {comparison.second_mean:.1%}. "
        f"{verdict} the difference of {format_difference(comparison.difference)}."
    )


def format_band_finding(run: Run, config: AmbiguityConfig) -> str:
    curves = summarize_ambiguity(run, config).bands
    clauses: list[str] = []
    for band, curve in curves.items():
        if curve.query_count:
            warning = " (too few to rely on)" if curve.identity_count < MIN_BAND_IDENTITIES else ""
            noun = "" if clauses else " searches"
            clauses.append(f"{curve.rates[0]:.0%} of {curve.query_count:,}{noun} with {band} ambiguity{warning}")
    finding = f"{run.name} is right first time in {join_words(clauses)}."
    empty_bands = [band for band, curve in curves.items() if not curve.query_count]
    return f"{finding} None has {' or '.join(empty_bands)} ambiguity." if empty_bands else finding


def format_ambiguity_findings(run: Run, config: AmbiguityConfig) -> list[str]:
    """The first finding is the headline, which states whether the measure predicts the run's errors."""
    subject = f"Ambiguity by {config.measure.name}"
    findings = [format_band_finding(run, config), format_prediction_finding(run, config)]
    if (auroc := compute_run_auroc(run, config)) is None:
        return [f"{subject} has nothing to predict for {run.name}.", *findings]
    if auroc.lower > 0.5 and auroc.value >= _MIN_USEFUL_AUROC:
        return [f"{subject} matters for {run.name}: ambiguous searches fail more often.", *findings]
    if auroc.upper < 0.5 and auroc.value <= 1 - _MIN_USEFUL_AUROC:
        headline = f"{subject} misleads for {run.name}: clear searches fail more often."
    elif auroc.lower > 0.5:
        headline = f"{subject} matters little for {run.name}: ambiguous searches fail slightly more often."
    elif auroc.upper < _MIN_USEFUL_AUROC:
        headline = f"{subject} does not matter for {run.name}: a coin toss predicts as well."
    else:
        headline = f"There are too few searches to tell whether ambiguity matters for {run.name}."
    return [headline, *findings, "Another measure may do better. The Decide page compares them."]


def format_prediction_quality(auroc: Estimate) -> str:
    if auroc.upper < 0.5:
        return "the wrong way round"
    if auroc.lower <= 0.5:
        return "no better than a coin toss" if auroc.upper < 0.7 else "to an unknown degree, for lack of searches"
    return next(quality for minimum, quality in _QUALITY_BY_MIN_AUROC.items() if auroc.value >= minimum)


def format_prediction_finding(run: Run, config: AmbiguityConfig) -> str:
    if (auroc := compute_run_auroc(run, config)) is None:
        return f"The first answers of {run.name} are all right or all wrong, so there is nothing to predict."
    return (
        f"The {config.measure.name} measure predicts the mistakes of {run.name} {format_prediction_quality(auroc)} "
        f"(AUROC {auroc.value:.2f}, 95% interval {auroc.lower:.2f} to {auroc.upper:.2f})."
    )


def format_review_finding(run: Run, percent: int = 30) -> str:
    """State the rank-1 rate that remains after manual review of the least confident `percent` of the queries."""
    if run.metrics.match_counts[0] == len(run):
        return f"{run.name} made no mistake here, so there is no advice on what to review."
    config = get_recommended_config(run)
    if not config or not (auroc := compute_run_auroc(run, config)) or auroc.lower <= 0.5:
        return f"Nothing here is known to pick out the mistakes of {run.name}, so there is no advice on what to review."
    curve = compute_review_curve(compute_ambiguity(run, config), run.first_ranks)
    remaining_count = round(len(run) * (1 - REVIEW_FRACTIONS[percent]))
    finding = (
        f"If a person reviews the most doubtful {percent}% of searches, by the {config.measure.name} measure, "
        f"{run.name} is right first time in {curve[percent]:.0%} of the other {remaining_count:,}, "
        f"against {curve[0]:.0%} of all {len(run):,}."
    )
    return f"{finding} It {MARGIN_FALLBACK_NOTE}." if config.measure.name == "margin" else finding


def format_difficulty_finding(difficulty: Difficulty) -> str:
    image_count = len(difficulty.images)
    easy, _, difficult = difficulty.level_counts / image_count
    return (
        f"{difficulty.dataset.title} has a difficulty of {difficulty.ambiguity.mean():.2f}. Of its {image_count:,} "
        f"images, {easy:.0%} are easy, with no close look-alikes, and {difficult:.0%} are difficult, with many."
    )


def format_query_headline(query_results: Sequence[QueryResult]) -> str:
    """Summarize one query's results in several runs."""
    best = min(query_results, key=lambda result: result.rank)
    person = f"person {best.person_id}"
    if len(query_results) == 1:
        return f"{best.run.name} puts {person} {'first' if best.rank == 1 else f'at rank {best.rank:,}'}."
    if correct_count := sum(result.rank == 1 for result in query_results):
        return f"{correct_count} of {len(query_results)} algorithms put{'s' * (correct_count == 1)} {person} first."
    return f"No algorithm puts {person} first; {best.run.name} comes closest, at rank {best.rank:,}."


def describe_query(result: QueryResult) -> str:
    return f"This is the search for {result.name} in trial {result.trial}."


def format_query_finding(query_results: Sequence[QueryResult]) -> str:
    """Return a self-contained caption. The trial number is the first run's."""
    return f"{format_query_headline(query_results)} {describe_query(query_results[0])}"


def _format_point(series: Series, run: Run) -> str:
    return f"{series.hyperparameter.name} {format_hyperparameter_value(series.get_value(run))}"


def describe_regression(regression: Regression) -> str:
    series, metric, comparison = regression.series, regression.metric, regression.comparison
    text = (
        f"{series.label or 'Accuracy'} falls clearly: from {describe_metric_value(metric, comparison.first_mean)} at "
        f"{_format_point(series, regression.peak)} to {comparison.second_mean:.1%} at "
        f"{_format_point(series, regression.trough)}, by {format_difference(comparison.difference)}."
    )
    if (last_run := series.runs[-1]) is not regression.trough:
        text += f" At {_format_point(series, last_run)} it is {metric.get_value(last_run):.1%}."
    return text


def list_regression_findings(runs: Sequence[Run]) -> list[str]:
    return list(map(describe_regression, find_training_regressions(runs)))


def describe_best_run(series_list: Sequence[Series], metric: Metric) -> str:
    series = max(series_list, key=lambda series: max(map(metric.get_value, series.runs)))
    best_run = max(series.runs, key=metric.get_value)
    best_value = series.get_value(best_run)
    runner_up = max((run for run in series.runs if series.get_value(run) != best_value), key=metric.get_value)
    is_significant = (comparison := compare_runs(best_run, runner_up, metric)) and comparison.is_significant
    verdict = "It is clearly ahead of" if is_significant else "Chance could explain its lead over"
    if metric.get_value(runner_up) == metric.get_value(best_run):
        verdict = "It is level with"
    return (
        f"The best is {_format_point(series, best_run)}{f' of {series.label}' if series.label else ''}, "
        f"with {describe_metric_value(metric, metric.get_value(best_run))}. "
        f"{verdict} {_format_point(series, runner_up)} ({metric.get_value(runner_up):.1%})."
    )


def build_trend_records(series_list: Sequence[Series], metric: Metric) -> list[dict[str, Any]]:
    return [
        {"dataset": run.dataset.title, "protocol": run.metadata.protocol_name, "line": series.label, "run": run.name}
        | {"along": series.hyperparameter.name, "at": value, "searches": len(run), "metric": metric.name}
        | {"uses_all_queries": run.metadata.is_transductive}
        | {"value": estimate.value, "lower": estimate.lower, "upper": estimate.upper}
        for series in series_list
        for run, value, estimate in zip(series.runs, series.values, map(metric.get_estimate, series.runs), strict=True)
    ]
