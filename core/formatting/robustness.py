"""Robustness curves as sentences, JSON records and terminal text."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from core.analysis.robustness import CauseTest, CauseVerdict, RobustnessCurve, evaluate_slice_cause, sort_by_limit
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.discovery import MIN_SLICE_IDENTITIES, find_weak_slices
from core.formatting.numbers import format_points
from core.formatting.runs import format_conditions
from core.formatting.slices import describe_slice
from core.formatting.terminal import render_table
from core.workspace.run import Run


class CorruptionText(NamedTuple):
    """`label` and `phrase` are format strings of a level. `direction` precedes `phrase` in a limit."""

    title: str
    label: str
    direction: str
    phrase: str


CORRUPTION_TEXTS = {
    "height": CorruptionText("Height", "{:g} px", "down to", "a height of {about}{:.0f} pixels"),
    "blur": CorruptionText("Blur", "{:g} px", "up to", "a blur of {about}{:.2g} px (standard deviation)"),
    "motion-blur": CorruptionText("Motion blur", "{:g} px", "up to", "a motion blur of {about}{:.0f} pixels"),
    "jpeg": CorruptionText("JPEG quality", "{:g}", "down to", "a JPEG quality of {about}{:.0f}"),
    "gain": CorruptionText("Brightness (gain)", "{:.0%}", "down to", "{about}{:.0%} of the brightness"),
    "noise": CorruptionText("Noise", "{:g}", "up to", "noise of {about}{:.0f} grey levels in 255"),
    "grayscale": CorruptionText("Grayscale", "grey", "", "the colour removed"),
    **{
        f"occlusion-{edge}": CorruptionText(
            f"Occlusion, {edge}", "{:.0%}", "up to", f"{{about}}{{:.0%}} of the image hidden from the {edge}"
        )
        for edge in ("bottom", "top", "left", "right")
    },
    "misalignment": CorruptionText("Box misalignment", "{:.0%}", "up to", "a box shift of {about}{:.0%} of its size"),
}
_CAUSES = {  # the cause, and the manipulation that tests it
    "height": ("small size", "shrinking"),
    "blur": ("blur", "blurring"),
    "gain": ("darkness", "darkening"),
}
_VERDICTS = {
    CauseVerdict.SUPPORTED: "supports {} as the cause",
    CauseVerdict.PARTLY_SUPPORTED: "supports {} as only a part of the cause",
    CauseVerdict.UNSUPPORTED: "does not support {} as the cause",
    CauseVerdict.INCONCLUSIVE: "cannot tell whether {} is the cause",
}


def format_level_labels(curve: RobustnessCurve) -> list[str]:
    """Return one label per item of `curve.results`."""
    return ["clean", *map(CORRUPTION_TEXTS[curve.corruption.name].label.format, curve.levels)]


def describe_limit(curve: RobustnessCurve) -> str:
    """Return a sentence whose implicit subject is the curve's run."""
    text, limit, (clean, mildest, *_) = CORRUPTION_TEXTS[curve.corruption.name], curve.limit, curve.results
    if not curve.has_enough_data:
        return f"Too little data for a limit: fewer than {MIN_SLICE_IDENTITIES} people are found with clean queries."
    if limit is None:
        phrase = text.phrase.format(curve.levels[-1], about="")
        return f"Keeps nine tenths of its accuracy even with {phrase}."
    phrase = text.phrase.format(limit.level, about="" if limit.is_upper_bound else "about ")
    if limit.is_upper_bound:
        rates = f"{clean.rank1.value:.0%} to {mildest.rank1.value:.0%}"
        sentence = f"Loses over a tenth of its accuracy with {phrase}, from {rates}"
    else:
        sentence = f"Keeps nine tenths of its accuracy {text.direction} {phrase}"
    if (fraction := limit.smaller_fraction) is not None:
        amount = "none" if not fraction else "under 1%" if fraction < 0.01 else f"{fraction:.0%}"
        sentence += f"; {amount} of your queries are smaller"
    return f"{sentence}." + ("" if limit.is_significant else " Chance could explain that loss.")


def list_limit_findings(curves: Iterable[RobustnessCurve]) -> list[str]:
    """Ranked by `sort_by_limit`."""
    return [f"{CORRUPTION_TEXTS[c.corruption.name].title}: {describe_limit(c)}" for c in sort_by_limit(curves)]


def list_sampling_notes(curve: RobustnessCurve) -> list[str]:
    if curve.run.metadata.is_transductive and len(curve.queries) < len(curve.run):
        return ["This run’s answers depend on the other queries, so even its clean rate is that of the sample alone."]
    return []


def describe_cause_test(test: CauseTest) -> str:
    cause, manipulation = _CAUSES[test.corruption.name]
    queries = describe_slice(test.slice_.column, test.slice_.value, include_range=False)
    sentence = f"For {queries}, the experiment {_VERDICTS[test.verdict].format(cause)}"
    if (loss := test.loss) is None:
        return f"{sentence}: it has too few comparable queries, or no level that severe."
    return (
        f"{sentence}: {manipulation} the others to match costs {format_points(loss.value)} points (95% interval "
        f"{format_points(loss.lower)} to {format_points(loss.upper)}), against a gap of {format_points(test.deficit)}."
    )


def list_cause_findings(run: Run, attributes: Attributes | None = None) -> list[str]:
    tests = (evaluate_slice_cause(run, slice_) for slice_ in find_weak_slices(run, attributes))
    return [describe_cause_test(test) for test in tests if test]


def build_robustness_records(curves: Sequence[RobustnessCurve]) -> list[dict[str, Any]]:
    """Return the content of `reidlens robustness --json`."""
    return [
        {
            "corruption": curve.corruption.name,
            "level": result.level,
            "rank1": result.rank1.value,
            "map": result.map,
            "interval": list(result.rank1.interval),
            "loss": result.loss.value,
            "loss_interval": list(result.loss.interval),
            "clean_rank1": curve.results[0].rank1.value,
            "clean_map": curve.results[0].map,
            "searches": len(curve.queries),
        }
        for curve in curves
        for result in curve.results[1:]
    ]


def format_robustness(curves: Sequence[RobustnessCurve]) -> str:
    """Return the terminal text. `curves` belong to one run and share their queries."""
    run, clean = curves[0].run, curves[0].results[0]
    rows = [["Corruption", "Level", "Rank 1", "mAP", "Loss in points", "95% interval"]]
    for curve in curves:
        for index, (label, result) in enumerate(zip(format_level_labels(curve)[1:], curve.results[1:], strict=True)):
            loss, lower, upper = (f"{100 * value:.1f}" for value in (result.loss.value, *result.loss.interval))
            name, rates = "" if index else curve.corruption.name, (f"{result.rank1.value:.1%}", f"{result.map:.1%}")
            rows.append([name, label, *rates, loss, f"{lower} to {upper}"])
    lines = [
        *format_conditions([run]),
        f"On {len(curves[0].queries):,} of its {len(run):,} searches, {run.name} has a rank-1 of "
        f"{clean.rank1.value:.1%} and an mAP of {clean.map:.1%} with clean queries.",
        *list_sampling_notes(curves[0]),
        *list_limit_findings(curves),
        *list_cause_findings(run),
    ]
    return "\n".join([*lines, "", render_table(rows, text_columns=2)])
