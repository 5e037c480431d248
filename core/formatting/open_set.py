"""An OpenSetResult as sentences, as a JSON record and as terminal text."""

import math
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import numpy as np

from core.ambiguity.error_probability import MIN_CALIBRATION_IDENTITIES
from core.ambiguity.measures import MEASURES
from core.analysis.ambiguity import has_measure
from core.analysis.confidence import compute_calibration_error
from core.analysis.open_set.impostors import GalleryCounts, count_gallery
from core.analysis.open_set.probes import ProbeKind, Probes, build_probes
from core.analysis.open_set.result import OpenSetResult
from core.analysis.open_set.thresholds import (
    compute_verification_points,
    cross_validate_threshold,
    has_sampled_pairs,
)
from core.analysis.tracks import select_link_threshold
from core.formatting.numbers import format_count, format_estimate, format_percent
from core.formatting.runs import MARGIN_FALLBACK_NOTE, TRANSDUCTIVE_NOTE, format_camera_suffix
from core.formatting.terminal import render_table
from core.formatting.tracks import build_link_record, format_box_notes, format_link_findings
from core.ranking.results import TOP_K
from core.workspace.run import Run

RANKS_ONLY_NOTE = "holds only ranks, and a threshold needs scores"
_VERDICT_BY_MIN_TPIR = {0.9: "can mostly work alone", 0.5: "can partly work alone"}
_MAX_UNATTENDED_FPIR = 0.05


def _describe_approximation(run: Run) -> str | None:
    """Return why removing a query's true matches only approximates a non-mated probe, or None if it is exact."""
    if "rerank" in run.metadata.steps:
        return "was re-ranked with the true matches in the gallery, which a stranger would not have"
    if "expand_neighbors" in run.metadata.steps:
        return "was expanded with the true matches in the gallery, which a stranger would not have"
    if run.results[0].ranking.remainder.is_approximate:
        return "is stored in format 1, with only its best 100 answers. Run or import it again for exact ones"
    return None


def format_gallery(counts: GalleryCounts) -> str:
    text = format_count(counts.identities, "identity", "identities")
    return f"{text} and {format_count(counts.distractors, 'distractor')}" if counts.distractors else text


@lru_cache(maxsize=256)
def get_threshold_decimals(probes: Probes) -> int:
    """Return the number of decimals that divides the risks' range, without outliers, into at least 200 steps."""
    spread = 1.0
    if probes.scale.criterion == "score" and len(risks := probes.risks[np.isfinite(probes.risks)]):
        low, high = np.quantile(risks, [0.01, 0.99], method="nearest").tolist()
        spread = high - low or abs(high) or 1
    return -math.floor(math.log10(spread / 200))


def format_threshold(value: float, probes: Probes) -> str:
    """Round for display, to `get_threshold_decimals` but at least three significant digits."""
    return f"{round(value, max(get_threshold_decimals(probes), 2 - math.floor(math.log10(abs(value) or 1)))):.10g}"


def format_trust_finding(result: OpenSetResult) -> str:
    """Unlike the other findings, this one accepts a run without scores."""
    name, target = result.run.name, format_percent(result.target_fpir)
    if result.run.metadata.ranks_only:
        return f"{name} {RANKS_ONLY_NOTE}."
    if result.probes.mated_identity_count < MIN_CALIBRATION_IDENTITIES:
        return f"{name} was tested on too few people to be trusted alone."
    if (rates := result.rates).fpir.lower > result.target_fpir:
        return f"{name} cannot be held to {target} false alarms: it gave {rates.fpir.value:.1%}."
    found = f"{'would find' if rates.is_extrapolated else 'finds'} {rates.tpir.value:.1%} of known people"
    if result.target_fpir > _MAX_UNATTENDED_FPIR:
        return f"{name} cannot run unattended: it {found}, but accepts {target} of strangers."
    verdicts = (text for minimum, text in _VERDICT_BY_MIN_TPIR.items() if rates.tpir.lower >= minimum)
    return f"{name} {next(verdicts, 'cannot run unattended')}: it {found} at {target} false alarms."


def _describe_rule(result: OpenSetResult, threshold: str) -> str:
    rates, scale = result.rates, result.rates.scale
    name = "doubt, allowing for strangers," if scale.criterion == "doubt" else scale.name
    condition = f"{name} is {threshold} or {'more' if scale.higher_is_better else 'less'}"
    warning = " No search here passes that." if result.probes.risks.min() > rates.operating_point.accept else ""
    return f"The threshold accepts a first answer whose {condition}.{warning}"


def format_rule_summary(result: OpenSetResult) -> list[str]:
    """The details under the Decide page's headline. They repeat no rate, and round the threshold."""
    gallery = f"a gallery of {result.gallery_size:,}" if result.gallery_size else "the tested gallery"
    method = "set on some people, and the rates were checked on others"
    if not result.is_cross_validated:
        method = "set by hand, and was not checked on other people"
    return [
        _describe_rule(result, format_threshold(result.rates.accept_threshold, result.probes)),
        f"This threshold was {method}.",
        f"Known people are those in {gallery}. A false alarm is a stranger who is taken for one of them.",
    ]


def format_threshold_findings(result: OpenSetResult) -> list[str]:
    rates, scale = result.rates, result.rates.scale
    method = "Set on some people and checked on others" if result.is_cross_validated else "Set by hand on these people"
    findings = [
        _describe_rule(result, f"{rates.accept_threshold:.10g}"),
        f"{method}, this {'would give' if rates.is_extrapolated else 'gave'} {format_estimate(rates.fpir)} false "
        f"alarms and {'find' if rates.is_extrapolated else 'found'} {format_estimate(rates.tpir)}.",
    ]
    if result.gallery_size:
        return [*findings, f"FNIR is {rates.fnir.value:.1%}, and rank-1 is {format_estimate(rates.rank1)}."]
    alternative = build_probes(result.run, "doubt" if scale.criterion == "score" else "score")
    _, alternative_tpir = cross_validate_threshold(alternative, result.target_fpir)
    return [*findings, f"A threshold on the {alternative.scale.name} would find {format_estimate(alternative_tpir)}."]


def format_gallery_finding(result: OpenSetResult) -> str:
    counts, size = count_gallery(result.run), result.gallery_size
    if size is None:
        return (
            f"These figures hold for the tested gallery of {format_gallery(counts)}, and for these cameras. "
            "Another gallery size needs another threshold."
        )
    source = "are extrapolated from" if result.rates.is_extrapolated else "average over every choice from"
    return (
        f"These figures are for a gallery of {format_gallery(GalleryCounts(size, 0, 0))} and no distractors, and "
        f"{source} the {counts.identities:,} tested. The threshold is on the {result.rates.scale.name}, because doubt "
        "and margin hold only for the tested gallery."
    )


def format_daily_finding(result: OpenSetResult, queries_per_day: int) -> str:
    counts = result.rates.compute_daily_counts(queries_per_day, result.non_mated_fraction)
    false_alarms, reviews = (
        "{} (95% interval {} to {})".format(*(f"{value:,.{int(value < 10)}f}" for value in astuple(count)))
        for count in counts.values()
    )
    return (
        f"At {format_count(queries_per_day, 'query', 'queries')} a day, {result.non_mated_fraction:.0%} of them by "
        f"strangers, expect {false_alarms} false alarms and {reviews} reviews a day."
    )


def format_open_set_caveats(result: OpenSetResult) -> list[str]:
    name, probes, caveats = result.run.name, result.probes, format_box_notes(result.run)
    if result.run.metadata.is_transductive:
        caveats.append(f"{name} {TRANSDUCTIVE_NOTE} (§), so its threshold does not hold for one search on its own.")
    if probes.scale.criterion == "margin":
        caveats.append(f"{name} {MARGIN_FALLBACK_NOTE}.")
    non_mated_count, tested_size = (
        int((probes.kinds == ProbeKind.NON_MATED).sum()),
        count_gallery(result.run).identities,
    )
    if non_mated_count * result.target_fpir * tested_size < (result.gallery_size or tested_size):
        position = "is extrapolated beyond" if result.rates.is_extrapolated else "lies just short of"
        caveats.append(
            f"{non_mated_count:,} strangers’ searches are too few to set {format_percent(result.target_fpir)} false "
            f"alarms, so the threshold {position} the most convincing stranger."
        )
    if result.gallery_size and result.run.results[0].trial.rule.frame_gap:
        caveats.append(f"A frame with fewer than {result.gallery_size:,} boxes counts with those that it has.")
    if result.rates.is_truncated:
        caveats.append(f"These rates are estimates: they depend on answers below the best {TOP_K} that a run stores.")
    if reason := _describe_approximation(result.run):
        caveats.append(f"These rates are estimates: {name} {reason}.")
    if skipped_count := int((probes.rows < 0).sum()):
        subject = format_count(skipped_count, "query has", "queries have")
        caveats.append(f"{subject} no true match. Such queries count as strangers.")
    return caveats


def format_approximation_notes(runs: Sequence[Run]) -> list[str]:
    if names := ", ".join(run.name for run in runs if _describe_approximation(run)):
        return [f"The rates of {names} are estimates, as for every re-ranked run and every run of format 1."]
    return []


def _format_findings(result: OpenSetResult) -> list[str]:
    findings = [format_trust_finding(result), *format_threshold_findings(result), format_gallery_finding(result)]
    if result.queries_per_day is not None:
        findings.append(format_daily_finding(result, result.queries_per_day))
    findings += format_link_findings(select_link_threshold(result.run, result.target_fpir))
    return findings + format_open_set_caveats(result)


def build_decision_record(result: OpenSetResult) -> dict[str, Any]:
    """Return the content of `reidlens decide --json`."""
    run, rates, counts = result.run, result.rates, count_gallery(result.run)
    scale, fpir, tpir = rates.scale, rates.fpir, rates.tpir
    outcomes, per_day = rates.compute_outcome_rates(result.non_mated_fraction), None
    if result.queries_per_day is not None:
        per_day = {"queries": result.queries_per_day} | {
            name: {"count": count.value, "interval": list(count.interval)}
            for name, count in rates.compute_daily_counts(result.queries_per_day, result.non_mated_fraction).items()
        }
    return {
        "name": run.name,
        "dataset": run.dataset.title,
        "protocol_name": run.metadata.protocol_name,
        "uses_all_queries": run.metadata.is_transductive,
        "by": scale.criterion,
        "unit": scale.unit,
        "higher_is_better": scale.higher_is_better,
        "threshold": scale.convert_units(result.operating_point.accept),
        "reject_threshold": scale.convert_units(result.operating_point.reject),
        "target_false_alarms": result.target_fpir,
        "false_alarms": fpir.value,
        "false_alarms_interval": list(fpir.interval),
        "found": tpir.value,
        "found_interval": list(tpir.interval),
        "fnir": rates.fnir.value,
        "fnir_interval": list(rates.fnir.interval),
        "rank1": rates.rank1.value,
        "rank1_interval": list(rates.rank1.interval),
        "people": result.probes.mated_identity_count,
        "gallery_people": result.gallery_candidate_count,
        "gallery_size": result.gallery_size or counts.identities,
        "distractors": 0 if result.gallery_size else counts.distractors,
        "extrapolated": rates.is_extrapolated,
        "estimated": _describe_approximation(run) is not None or rates.is_extrapolated or rates.is_truncated,
        "calibration_error": compute_calibration_error(run) if has_measure(run, MEASURES["doubt"]) else None,
        "strangers": result.non_mated_fraction,
        "outcomes": {name: {"share": rate.value, "interval": list(rate.interval)} for name, rate in outcomes.items()},
        "per_day": per_day,
        "pairs": [
            {
                "false_positives": point.fpr,
                "threshold": point.threshold,
                "true_positives": point.tpr.value,
                "interval": list(point.tpr.interval),
            }
            for point in compute_verification_points(run)
        ],
        "pairs_sampled": has_sampled_pairs(run),
        "tracker": build_link_record(select_link_threshold(run, result.target_fpir)),
        "findings": _format_findings(result),
    }


def format_decision(result: OpenSetResult) -> str:
    """Return the terminal text of `reidlens decide`."""
    run, scale = result.run, result.probes.scale
    outcome_rows = [["Outcome", "Searches", "95% interval"]]
    for name, rate in result.rates.compute_outcome_rates(result.non_mated_fraction).items():
        count, lower, upper = (f"{round(1000 * value):,}" for value in (rate.value, *rate.interval))
        outcome_rows.append([name.replace("_", " "), count, f"{lower} to {upper}"])
    lines = [
        f"{run.dataset.title}, {run.metadata.protocol_name} protocol{format_camera_suffix([run])}",
        *_format_findings(result),
        f"\nOf 1,000 searches, {result.non_mated_fraction:.0%} of them by strangers, if a person reviews the rest and "
        f"those {'below' if scale.higher_is_better else 'above'} "
        f"{scale.convert_units(result.operating_point.reject):.10g} are rejected:",
        render_table(outcome_rows),
    ]
    if pair_rows := [
        [format_percent(point.fpr), format_estimate(point.tpr), f"{point.threshold:.4g}"]
        for point in compute_verification_points(run)
    ]:
        lines.append(f"\nOver pairs of pictures{', from a sample of them' if has_sampled_pairs(run) else ''}:")
        lines.append(render_table([["FPR", "TPR", scale.unit.capitalize()], *pair_rows], text_columns=0))
    return "\n".join(lines)
