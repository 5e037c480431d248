"""The variables of the report's first page: which model to use, what to expect per day, and what to do."""

from dataclasses import replace
from typing import Any

from core.formatting import expectation
from core.formatting.recommendation import describe_models, list_actions, list_recommendation_findings
from dashboard.report.chapter import Chapter


def build_summary(chapter: Chapter) -> dict[str, Any]:
    """Counts and actions are for the chapter's run, or for the recommended one if that run is transductive."""
    recommendation, result = chapter.recommendation, chapter.open_set
    if chapter.run.metadata.is_transductive and recommendation.is_deployable:
        result = replace(result, run=recommendation.run, custom_point=None)
    runs = [recommendation.run, result.run, recommendation.runner_up, recommendation.better_transductive_run]
    names = describe_models([run for run in dict.fromkeys(runs) if run is not None])
    variables: dict[str, Any] = {
        "findings": list_recommendation_findings(recommendation, names),
        "conditions": expectation.describe_missing_expectation(result),
        "outcomes": [],
        "caveats": [],
        "actions": list_actions(result.run, chapter.attributes, expectation.build_review_action(result)),
        "names": {run.name: name for run, name in names.items() if name != f"“{run.name}”"},
    }
    if variables["conditions"] is None:
        variables["conditions"] = expectation.describe_conditions(result, names[result.run])
        variables["outcomes"] = expectation.build_daily_rows(result)
        variables["caveats"] = expectation.list_expectation_caveats(result)
    if result.run is not recommendation.run:
        variables["caveats"].append("This model was selected for the report. The actions below are for it too.")
    return variables
