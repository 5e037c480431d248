"""The report's first page, for non-specialists: which model to use, and the actions that the measurements support."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import PurePath

from core.ambiguity.error_probability import MIN_CALIBRATION_IDENTITIES
from core.analysis.recommendation import Recommendation
from core.analysis.robustness import CauseVerdict, evaluate_slice_cause, load_robustness_curves
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.discovery import find_weak_slices
from core.analysis.slices.error_types import has_camera_bias
from core.formatting.numbers import format_count, format_points, join_words
from core.formatting.robustness import describe_limit
from core.formatting.slices import describe_slice, list_same_camera_findings, list_suggested_commands
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run

MAX_ACTIONS = 3
_MIN_AFFECTED_FRACTION = 0.05  # of the queries that are below the height limit
_STEP_PHRASES = {
    "centre_cameras": "a correction for each camera",
    "expand_neighbors": "help from similar gallery entries",
    "normalize_scores": "adjusted scores",
    "rerank": "re-ranking",
}
_ACTIONS_BY_CORRUPTION = {
    "height": "Get larger views of people",
    "blur": "Get sharper views of people",
    "gain": "Improve the lighting",
}


@dataclass(frozen=True)
class Action:
    title: str
    evidence: str


def describe_models(runs: Sequence[Run]) -> dict[Run, str]:
    """Return a noun phrase per run. The run's name is used where two phrases would be equal."""
    phrases = {run: _describe_model(run) for run in runs}
    counts = Counter(phrases.values())
    return {run: phrase if counts[phrase] == 1 else f"“{run.name}”" for run, phrase in phrases.items()}


def _describe_model(run: Run) -> str:
    metadata = run.metadata
    if model_file := metadata.scorer_metadata.get("model_file") if metadata.algorithm == "network" else None:
        phrase = f"the network {PurePath(model_file).stem}"
    elif metadata.algorithm in (IMPORTED, "network"):
        return f"“{run.name}”"
    else:
        phrase = "the combined models" if metadata.algorithm == "fused" else f"the {metadata.algorithm} method"
    steps = [_STEP_PHRASES[step] for step in metadata.steps if step in _STEP_PHRASES]
    return f"{phrase} with {join_words(steps)}" if steps else phrase


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:]


def list_recommendation_findings(recommendation: Recommendation, names: dict[Run, str]) -> list[str]:
    """The first finding is the headline. `names` is from `describe_models`."""
    run, runner_up, comparison = recommendation.run, recommendation.runner_up, recommendation.comparison
    name, rank1, identity_text = (
        names[run],
        run.metrics.cmc[0],
        format_count(run.metrics.identity_count, "person", "people"),
    )
    is_tied = comparison is not None and not (comparison.is_significant and comparison.difference.value > 0)
    if not recommendation.is_deployable:
        headline = "No model tested here can be put to use: each needs all searches at once."
    elif not recommendation.has_enough_data:
        headline = f"There is too little data to choose a model: the test has only {identity_text}."
    elif runner_up is None:
        headline = f"{_capitalize(name)} is the only candidate tested."
    elif is_tied:
        headline = f"Use {name} or {names[runner_up]}: this test cannot tell them apart."
    else:
        headline = f"Use {name}."
    is_named = recommendation.is_deployable and recommendation.has_enough_data and not is_tied
    findings = [
        headline,
        f"{'It' if is_named else _capitalize(name)} finds the right person first in {rank1:.0%} of {len(run):,} "
        f"searches for {identity_text}, and among its first 10 answers in {run.metrics.cmc[9]:.0%}.",
    ]
    if runner_up and comparison:
        gap, count = format_points(abs(comparison.difference.value)), len(recommendation.candidates)
        verdict = "Chance could explain the gap" if is_tied else "That is more than chance would explain"
        findings.append(
            f"On the same searches it is {gap} points {'behind' if comparison.difference.value < 0 else 'ahead of'} "
            f"{names[runner_up]}{f', the next of {count:,} candidates' if count > 2 else ''}. {verdict}."
        )
    if other := recommendation.better_transductive_run:
        findings.append(
            f"{_capitalize(names[other])} reaches {other.metrics.cmc[0]:.0%}, but needs all searches at once. "
            "It cannot answer a single one, so it is not recommended."
        )
    if count := recommendation.incomparable_count:
        subject = format_count(count, "other result comes", "other results come")
        findings.append(f"{subject} from a different test, and cannot be compared.")
    return findings


def list_actions(run: Run, attributes: Attributes | None, review_action: Action | None) -> list[Action]:
    """Return up to MAX_ACTIONS, most important first. `review_action` follows from the operating point."""
    if (identity_count := run.metrics.identity_count) < MIN_CALIBRATION_IDENTITIES:
        evidence = f"This test has {identity_count}, and a threshold takes at least {MIN_CALIBRATION_IDENTITIES}."
        return [Action("Test with more people", evidence)]
    if run.metadata.is_transductive:
        return [Action("Test a model that answers one search at a time", "This one needs all searches at once.")]
    actions = chain(filter(None, [review_action]), _iter_tested_actions(run), _iter_slice_actions(run, attributes))
    return list(islice(actions, MAX_ACTIONS))


def _iter_tested_actions(run: Run) -> Iterator[Action]:
    """Yield the actions whose cause was measured: camera bias, and the corruptions that explain a weak slice."""
    if has_camera_bias(run) and list_suggested_commands(run):
        yield Action("Try a correction for each camera", " ".join(list_same_camera_findings(run)))
    tests = [test for slice_ in find_weak_slices(run) if (test := evaluate_slice_cause(run, slice_))]
    supported = {test.corruption.name: test for test in tests if test.verdict is CauseVerdict.SUPPORTED}
    for name, test in supported.items():
        assert test.loss is not None
        yield Action(
            _ACTIONS_BY_CORRUPTION[name],
            f"For {describe_slice(test.slice_.column, test.slice_.value, include_range=False)} it is right first in "
            f"{test.slice_.rank1.value:.0%}, against {test.slice_.rest_rank1:.0%} for the others. Making the others "
            f"as poor costs {format_points(test.loss.value)} points.",
        )
    curve = load_robustness_curves(run).get("height")
    if not (curve and curve.has_enough_data and (limit := curve.limit)) or "height" in supported:
        return
    if limit.is_significant and (limit.smaller_fraction or 0) >= _MIN_AFFECTED_FRACTION:
        sentence = describe_limit(curve)
        yield Action(_ACTIONS_BY_CORRUPTION["height"], f"It {sentence[0].lower()}{sentence[1:]}")


def _iter_slice_actions(run: Run, attributes: Attributes | None) -> Iterator[Action]:
    """Yield an investigation per weak slice, unless an experiment has already decided on its cause."""
    for slice_ in find_weak_slices(run, attributes):
        test = evaluate_slice_cause(run, slice_)
        if test is None or test.verdict in (CauseVerdict.INCONCLUSIVE, CauseVerdict.PARTLY_SUPPORTED):
            remark = "That shows where it fails, not why."
            if test and test.loss and test.verdict is CauseVerdict.PARTLY_SUPPORTED:
                remark = f"Making the others as poor explains only {format_points(test.loss.value)} points of that."
            yield Action(
                f"Find out why it fails on {describe_slice(slice_.column, slice_.value, include_range=False)}",
                f"It is right first in {slice_.rank1.value:.0%} of those {len(slice_.rows):,} searches, against "
                f"{slice_.rest_rank1:.0%} of the others. {remark}",
            )
