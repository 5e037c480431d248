"""Names, protocols, provenance and caveats of runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.error_probability import MIN_CALIBRATION_IDENTITIES
from core.ambiguity.measures import Measure
from core.analysis.ambiguity import UnavailableReason, filter_uncalibrated_runs, get_unavailable_reason
from core.analysis.comparison.pairing import have_same_splits
from core.analysis.comparison.run_group import get_distinct_splits
from core.analysis.tracks import get_gap
from core.formatting.numbers import format_count, join_words
from core.formatting.preprocessing import format_preprocessing_name
from core.formatting.tracks import format_box_notes
from core.workspace.metadata import RunMetadata
from core.workspace.run import Run

TRANSDUCTIVE_NOTE = "uses all queries together"
_TRANSDUCTIVE_CAVEAT = f"{TRANSDUCTIVE_NOTE} (marked §), so one search on its own would get other answers."
NO_CAMERAS = "no cameras"
_MAX_LISTED_COUNT = 5
MARGIN_FALLBACK_NOTE = (
    f"has under {MIN_CALIBRATION_IDENTITIES} people, too few to calibrate doubt, so margin stands in for it"
)


def format_measure(config: AmbiguityConfig) -> str:
    parameters = f", M = {config.top_m}, {config.stripes} stripes" if config.measure.is_striped else ""
    return f"Measure: {config.measure.label}{parameters}"


def format_config(config: AmbiguityConfig) -> str:
    return f"{format_measure(config)}; thresholds {config.low:.2f} and {config.high:.2f}"


def format_unavailable_reason(reason: UnavailableReason, measure: Measure) -> str:
    """Return a phrase to follow the run's name."""
    return {
        UnavailableReason.NO_IMAGES: f"came without images, which the {measure.name} measure needs",
        UnavailableReason.RANKS_ONLY: f"holds only ranks, and the {measure.name} measure needs scores",
        UnavailableReason.TOO_FEW_IDENTITIES: MARGIN_FALLBACK_NOTE,
    }[reason]


def format_run_name(run: Run, name: str | None = None) -> str:
    """Append § for a transductive run. `format_run_caveats` explains the marker."""
    return (name or run.name) + (" §" if run.metadata.is_transductive else "")


def group_by_protocol(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Omit the runs whose protocol has no name."""
    groups = defaultdict(list)
    for run in runs:
        if run.metadata.has_protocol_name:
            groups[run.metadata.protocol_name].append(run)
    return groups


def format_protocol_suffix(runs: Sequence[Run]) -> str:
    """Return text to follow the dataset's name."""
    names = [f"“{name}”" for name in group_by_protocol(runs)]
    protocols = f", {'protocols' if len(names) > 1 else 'protocol'} {', '.join(names)}" if names else ""
    return protocols + format_camera_suffix(runs)


def format_camera_suffix(runs: Sequence[Run]) -> str:
    """Return text to follow a protocol's name. Without cameras, a match from the query's own camera counts."""
    camera_free_runs = [run for run in runs if not run.has_cameras]
    if not camera_free_runs:
        return ""
    return f", {NO_CAMERAS}" + (
        f" for {_join_run_names(camera_free_runs)}" if len(camera_free_runs) < len(runs) else ""
    )


def format_conditions(runs: Sequence[Run]) -> list[str]:
    """State the dataset, protocols and transductive runs, for output that has no page heading."""
    return [f"{runs[0].dataset.title}{format_protocol_suffix(runs)}.", *format_transductive_notes(runs)]


def format_transductive_notes(runs: Sequence[Run]) -> list[str]:
    return [f"{run.name} {_TRANSDUCTIVE_CAVEAT}" for run in runs if run.metadata.is_transductive]


def format_fallback_notes(runs: Sequence[Run], measure: Measure) -> list[str]:
    uncalibrated = filter_uncalibrated_runs(runs, measure)
    return [f"{_format_subject(uncalibrated)} {MARGIN_FALLBACK_NOTE}."] if uncalibrated else []


def format_protocol_notes(runs: Sequence[Run]) -> list[str]:
    titles = {
        metadata.protocol: f"Protocol “{metadata.protocol_name}”" if metadata.has_protocol_name else "Protocol"
        for metadata in (run.metadata for run in runs)
    }
    return [f"{title}: {description}" for description, title in titles.items()][:_MAX_LISTED_COUNT]


def format_caveats(runs: Sequence[Run], config: AmbiguityConfig) -> list[str]:
    return format_split_caveats(runs) + format_run_caveats(runs, config)


def format_split_caveats(runs: Sequence[Run]) -> list[str]:
    """Name the runs whose protocol or splits differ from the majority's."""
    if have_same_splits(runs):
        return []
    if len(groups := group_by_protocol(runs)) > 1:
        protocols = "; ".join(f"“{name}” for {_join_run_names(group)}" for name, group in groups.items())
        return [f"These runs follow different protocols, so their figures are not like for like: {protocols}."]
    if len(gaps := set(map(get_gap, runs))) > 1 and all(
        have_same_splits([run for run in runs if get_gap(run) == gap]) for gap in gaps
    ):
        return ["These runs have different gaps, and only figures at the same gap are like for like."]
    ((majority_splits, _),) = Counter(map(get_distinct_splits, runs)).most_common(1)
    majority = [run for run in runs if get_distinct_splits(run) == majority_splits]
    minority = [run for run in runs if get_distinct_splits(run) != majority_splits]
    reference = _join_run_names(majority) if len(majority) < 3 else "the others"
    return [
        "These runs were not all tested on the same splits, so their figures are not like for like: "
        f"the splits of {_join_run_names(minority)} differ from those of {reference}."
    ]


def format_run_caveats(runs: Sequence[Run], config: AmbiguityConfig) -> list[str]:
    """Return one sentence per caveat, naming all the runs that it applies to."""
    groups = defaultdict(list)
    for run in runs:
        if run.metadata.is_transductive:
            groups[_format_subject, f" {_TRANSDUCTIVE_CAVEAT}"].append(run)
        for note in format_box_notes(run):
            groups[_join_run_names, f": {note}"].append(run)
        if run.metrics.skipped:
            count = format_count(run.metrics.skipped, "query is", "queries are")
            groups[_join_run_names, f": {count} skipped for lack of a true match."].append(run)
        if reason := get_unavailable_reason(run, config.measure):
            groups[_format_subject, f" {format_unavailable_reason(reason, config.measure)}."].append(run)
    return [format_names(group) + caveat for (format_names, caveat), group in groups.items()]


def _join_run_names(runs: Sequence[Run]) -> str:
    names = [run.name for run in runs]
    if len(names) > _MAX_LISTED_COUNT:
        names[_MAX_LISTED_COUNT - 1 :] = [f"{len(names) - _MAX_LISTED_COUNT + 1:,} more"]
    return join_words(names)


def _format_subject(runs: Sequence[Run]) -> str:
    return _join_run_names(runs) + (" each" if len(runs) > 1 else "")


def format_provenance(metadata: RunMetadata) -> list[str]:
    """Describe the run's network, preprocessing and fusion weights, and whether it is transductive."""
    scorer, sentences = metadata.scorer_metadata, []
    if "convention" in scorer:
        model = f"{scorer['model_file']} ({scorer['model_bytes'] / 1e6:,.1f} MB)" if "model_file" in scorer else None
        output = f" (output: {scorer['output']})" if "output" in scorer else ""
        sentences.append(
            f"{model or 'The function'} turns a picture of {scorer['input_size']} into {scorer['values']:,} values"
            f"{output} in {scorer['milliseconds_per_image']:.1f} ms."
        )
        if model:
            sentences.append(format_preprocessing_name(scorer))
    if scorer.get("validated"):
        weights = ", ".join(
            f"{name}{' (adapted)' if scorer['adapted'][name] >= 0.5 else ''} {weight:.0%}"
            for name, weight in scorer["weights"].items()
        )
        sentences.append(f"Weights, from validation within the training people: {weights}.")
    elif "weights" in scorer:
        names = " and ".join(scorer["weights"])
        sentences.append(f"{names} weigh equally, for want of training people to validate on.")
    if metadata.is_transductive:
        sentences.append(f"This run {TRANSDUCTIVE_NOTE}, so one search on its own would get other answers.")
    return sentences
