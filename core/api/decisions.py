"""Selecting open-set thresholds for a stored run. The `rules` module applies them to new scores."""

from typing import Any

from core.analysis.open_set.result import OpenSetResult
from core.api.options import DecideOptions, OperatingPointOptions
from core.api.output import write_output
from core.api.parsing import command
from core.errors import Option, UserError
from core.formatting.open_set import build_decision_record, format_decision
from core.workspace.run import Run
from core.workspace.workspace import Workspace


@command(DecideOptions)
def decide(options: DecideOptions) -> dict[str, Any]:
    """Select the threshold for a target false alarm rate, and cross-validate it on held-out identities."""
    return build_decision_record(_evaluate_and_save(options))


def render_decision(options: DecideOptions) -> str:
    text = format_decision(_evaluate_and_save(options))
    return f"{text}\n\nWrote {options.rule}." if options.rule else text


def build_open_set_result(run: Run, options: OperatingPointOptions) -> OpenSetResult:
    if options.false_alarms in (0, 1):
        raise UserError(
            t"{Option('false_alarms')} must be a fraction above 0 and below 1, not {options.false_alarms:g}."
        )
    return OpenSetResult(
        run,
        options.by,
        options.false_alarms,
        options.lost,
        options.strangers,
        options.gallery_size,
        options.queries_per_day,
    )


def _evaluate_and_save(options: DecideOptions) -> OpenSetResult:
    result = build_open_set_result(Workspace(options.workspace).get_run(options.run), options)
    if options.rule:
        from core.analysis.open_set.saved_rule import SavedRule  # imports pydantic

        write_output(options.rule, SavedRule.from_result(result).to_json().encode())
    return result
