"""The table from which gallery_size_chart.js shows any gallery size without a request to the server."""

from dataclasses import astuple, replace
from typing import Any

from core.analysis.open_set.gallery_size import evaluate_gallery_sizes, list_gallery_sizes
from core.analysis.open_set.impostors import count_gallery
from core.analysis.open_set.probes import Probes, build_probes
from core.analysis.open_set.result import OpenSetResult
from core.analysis.open_set.thresholds import DECISIONS, OpenSetRates
from core.formatting.numbers import format_percent
from core.formatting.open_set import format_gallery, format_threshold
from core.formatting.runs import format_conditions


def build_gallery_size_chart_data(result: OpenSetResult) -> dict[str, Any]:
    """`rows` has a row per size. `testedRow` is for the tested gallery, and is displayed while `size` is None."""
    run, counts = result.run, count_gallery(result.run)
    sizes = sorted({*list_gallery_sizes(run), result.gallery_size or 1})
    rows = evaluate_gallery_sizes(run, sizes, result.target_fpir, result.max_rejected_rate)
    tested = replace(result, gallery_size=None) if result.gallery_size else result
    target, unit = format_percent(result.target_fpir), rows[0].scale.name
    differences = [f"cuts on {tested.rates.scale.name}"] if tested.rates.scale.name != unit else []
    differences += ["has distractors"] if counts.distractors else []
    note = f"The dot is off the curve because the tested gallery {' and '.join(differences)}. " if differences else ""
    return {
        "rows": [_build_row(rates, build_probes(run, "score")) for rates in rows],
        "testedRow": _build_row(tested.rates, tested.probes)
        | {"size": counts.identities, "title": format_gallery(counts)},
        "note": note and f"{note}Any other size cuts on the {unit}, without distractors.",
        "size": result.gallery_size,
        "queriesPerDay": result.queries_per_day,
        "nonMatedFraction": result.non_mated_fraction,
        "foundLabel": f"Found at {target} false alarms",
        "caption": " ".join([f"{run.name}. The curves have a threshold on the score.", *format_conditions([run])]),
    }


def _build_row(rates: OpenSetRates, probes: Probes) -> dict[str, Any]:
    """Each rate is (value, lower, upper). `reviewed` holds the fractions of the mated and the non-mated probes."""
    correct, incorrect, non_mated = rates.decision_fractions[DECISIONS.index("review")].tolist()
    comparison = "≥" if rates.scale.higher_is_better else "≤"
    return {
        "size": rates.gallery_size,
        "threshold": f"{rates.scale.name} {comparison} {format_threshold(rates.accept_threshold, probes)}",
        "isExtrapolated": rates.is_extrapolated,
        "reviewed": [correct + incorrect, non_mated],
    } | {name: astuple(getattr(rates, name)) for name in ("fpir", "tpir", "fnir", "rank1")}
