"""An operating point as counts per day, in plain words, for the report's first page."""

from core.ambiguity.error_probability import MIN_CALIBRATION_IDENTITIES
from core.analysis.open_set.impostors import count_gallery
from core.analysis.open_set.probes import ProbeKind
from core.analysis.open_set.result import OpenSetResult
from core.formatting.numbers import format_percent
from core.formatting.recommendation import Action

DEFAULT_QUERIES_PER_DAY = 1000
_MIN_UNATTENDED_TPIR = 0.9
_OUTCOME_LABELS = {
    "found": "The right person is found, with no help",
    "wrongly_accepted": "A wrong person is accepted",
    "sent_to_a_person": "Someone has to check the answer",
    "missed": "A known person is turned away",
    "strangers_turned_away": "A stranger is rightly turned away",
}


def describe_missing_expectation(result: OpenSetResult) -> str | None:
    """Return why no daily counts can be given, or None if they can."""
    if result.run.metadata.is_transductive:
        return "Nothing can be said: these results do not hold for one search at a time."
    if result.run.metadata.ranks_only:
        return "Nothing can be said: the results give the order of the answers, but not how sure the model was."
    if result.probes.mated_identity_count < MIN_CALIBRATION_IDENTITIES:
        return f"There is too little data to tell: that takes a test with {MIN_CALIBRATION_IDENTITIES} people or more."
    return None


def describe_conditions(result: OpenSetResult, model_description: str) -> str:
    counts = count_gallery(result.run)
    gallery = f"{result.gallery_size or counts.identities:,} people"
    if counts.distractors and result.gallery_size is None:
        gallery += f" plus {counts.distractors:,} pictures that nobody searches for"
    return (
        f"Suppose {result.queries_per_day or DEFAULT_QUERIES_PER_DAY:,} searches a day, "
        f"{result.non_mated_fraction:.0%} of them for strangers, in a gallery of {gallery}. These are the "
        f"counts for {model_description}, set to mistake {format_percent(result.target_fpir)} of strangers for "
        "someone it knows."
    )


def build_daily_rows(result: OpenSetResult) -> list[tuple[str, str, str]]:
    """Return (outcome, expected count, 95% interval) as text."""
    query_count, rows = result.queries_per_day or DEFAULT_QUERIES_PER_DAY, []
    for name, rate in result.rates.compute_outcome_rates(result.non_mated_fraction).items():
        count, lower, upper = (f"{int(query_count * value + 0.5):,}" for value in (rate.value, *rate.interval))
        rows.append((_OUTCOME_LABELS[name], count, f"{lower} to {upper}"))
    return rows


def list_expectation_caveats(result: OpenSetResult) -> list[str]:
    caveats, rates = [], result.rates
    if rates.is_extrapolated:
        caveats.append(f"These are projections from a test with {count_gallery(result.run).identities:,} people.")
    elif rates.is_truncated or result.run.results[0].ranking.remainder.is_approximate:
        caveats.append("These are estimates, because only each search’s best answers were stored.")
    if (result.probes.kinds == ProbeKind.NON_MATED).sum() * result.target_fpir < 1:
        caveats.append("The test has too few searches to confirm so low a rate of false alarms.")
    elif result.is_cross_validated and rates.fpir.lower > result.target_fpir:
        caveats.append(f"Checked on other people, it mistook {rates.fpir.value:.1%} of strangers.")
    if not result.is_cross_validated:
        caveats.append("The threshold was set by hand, and was not checked on other people.")
    return caveats


def build_review_action(result: OpenSetResult) -> Action | None:
    """Return None if the run can work unattended, or if that is unknown."""
    if describe_missing_expectation(result) or (tpir := result.rates.tpir).lower >= _MIN_UNATTENDED_TPIR:
        return None
    query_count = result.queries_per_day or DEFAULT_QUERIES_PER_DAY
    reviews = result.rates.compute_daily_counts(query_count, result.non_mated_fraction)["reviews"]
    evidence = f"Alone, it finds {tpir.value:.0%} of the people who are in its gallery"
    if not (review_count := round(reviews.value)):
        return Action("Do not rely on it to find everyone", f"{evidence}.")
    return Action(
        "Plan for a person to check its answers", f"{evidence}, and leaves {review_count:,} searches a day to check."
    )
