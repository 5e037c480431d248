"""The Dataset page: algorithm-independent difficulty, and the label audit."""

from dataclasses import replace
from functools import partial

import streamlit as st

from core.analysis.difficulty import Difficulty
from core.arrays import Array
from core.audit import corrections
from core.audit import results as auditing
from core.audit.issue_keys import decode_issues, encode_issue
from core.formatting.audit import (
    describe_manifest_usage,
    format_audit_caveat,
    format_dataset_headline,
    get_issues,
    list_audit_findings,
)
from core.formatting.findings import format_difficulty_finding
from core.formatting.tables import build_difficulty_table
from core.ranking.identities import get_identity_codes
from core.workspace.run import Run
from dashboard.charts.context import PageContext
from dashboard.charts.curves import plot_difficulty
from dashboard.components import render_macro
from dashboard.components.cards import Card, attach_images, build_image_card, format_label_captions
from dashboard.components.slices import Example
from dashboard.ui.state.dataset import DatasetState
from dashboard.ui.widgets import elements, inputs

_IDENTITY_COUNT = 6
_NEIGHBOR_COUNT = 3
_PAGE_SIZE = 6
_MAX_DUPLICATE_CARDS = 4
_ISSUE_TITLES = {
    "suspects": "Pictures that look like another person",
    "twins": "Two labels that seem one person",
    "copies": "Exact and near copies",
}
_checklist = elements.ScriptComponent("drawing.js", "checklist.js")


def show_page(context: PageContext) -> None:
    elements.load_stylesheet("slices.css")
    header = st.container()
    audit = _show_label_audit(context)
    run, details = audit.run, list_audit_findings(audit)
    difficulty = Difficulty.from_dataset(context.dataset, context.config) if context.dataset.has_images else None
    with header:
        details += [format_difficulty_finding(difficulty)] if difficulty else []
        notices = [] if difficulty else ["Difficulty needs pictures too: import with --dataset."]
        elements.show_heading(context, [format_dataset_headline(audit, difficulty), *details], notices, [run])
    if difficulty is None:
        return
    caption = (
        "An image’s absolute ambiguity is how closely the nearest 3% of other people in its camera resemble it, "
        "from 0 to 1. The dataset’s difficulty is the mean."
    )
    elements.show_section("How hard are these people?", caption)
    elements.show_chart(plot_difficulty(difficulty), "difficulty")
    labeled_mask = get_identity_codes(run.labels, run.queries) == run.labels.person_codes
    _show_extreme_identities(difficulty, labeled_mask, "The hardest people", hardest=True)
    _show_extreme_identities(difficulty, labeled_mask, "The easiest people", hardest=False)
    caption = f"Easy is up to {difficulty.config.low:.2f} and difficult is above {difficulty.config.high:.2f}."
    elements.show_section("The datasets in this workspace", caption)
    datasets = {run.dataset.key: run.dataset for run in context.workspace_runs}
    elements.show_table(context, build_difficulty_table(list(datasets.values()), context.config), "datasets")


def _show_extreme_identities(difficulty: Difficulty, labeled_mask: Array, title: str, hardest: bool) -> None:
    dataset, groups = difficulty.dataset, []

    def format_identity(image: int) -> str:
        return f"person {dataset.labels.person_ids[image]}" if labeled_mask[image] else "distractor"

    for image, mean in difficulty.find_extreme_identities(_IDENTITY_COUNT, hardest, labeled_mask):
        neighbors = difficulty.find_nearest_identities(image, _NEIGHBOR_COUNT, labeled_mask)
        cards = [build_image_card(dataset, neighbor, "look-alike", format_identity(neighbor)) for neighbor in neighbors]
        groups.append([build_image_card(dataset, image, f"{mean:.2f}", format_identity(image), gap_after=True), *cards])
    elements.show_section(title, "Each with the mean over their pictures, and the others who look most like them.")
    elements.show_macro("groups", dict(enumerate(attach_images(dataset, groups))))


def _show_label_audit(context: PageContext) -> auditing.Audit:
    state, section = DatasetState.get(), st.container()
    with st.container(horizontal=True):
        tooltip, reset_page = "The better the model, the better its suggestions.", lambda: state.reset("page")
        run = inputs.select_run(
            "Suggestions of", context.dataset_runs, state, "run_name", tooltip, on_change=reset_page, width=280
        )
        audit = auditing.audit_run(run)
        titles = {kind: f"{title} ({len(get_issues(audit, kind)):,})" for kind, title in _ISSUE_TITLES.items()}
        tooltip = "The most serious come first."
        kind = inputs.select_value(
            "Show", titles, state, "issue_kind", tooltip, format_func=titles.get, on_change=reset_page, width=380
        )
    with section:
        instruction = "Tick what you agree with, then download the corrected manifest. Nothing stored changes."
        elements.show_section("Are the labels right?", f"{format_audit_caveat(audit)} {instruction}")
    issues, list_container = get_issues(audit, kind), st.container()
    page_issues = issues[inputs.show_pagination(len(issues), _PAGE_SIZE, state, "page")]
    descriptions = [_describe_issue(run, issue) for issue in page_issues]
    groups = attach_images(run.dataset, [cards for _, cards in descriptions])
    suggestions = {
        encode_issue(audit, issue): Example(sentence, cards, None)
        for issue, (sentence, _), cards in zip(page_issues, descriptions, groups, strict=True)
    }
    with list_container:
        checked_keys = [key for key in suggestions if key in state.accepted_keys]
        data = {"html": render_macro("slices.suggestions", suggestions), "checked": checked_keys}
        _checklist("audit-suggestions", data, toggled=state.set_accepted)
        if not suggestions:
            elements.show_note("There are none.")
    _show_corrections(audit, state)
    return audit


def _show_corrections(audit: auditing.Audit, state: DatasetState) -> None:
    run, keys = audit.run, state.get_accepted_keys(audit.run.dataset.key)
    if not (issues := keys and decode_issues(audit, keys)):
        return
    source = corrections.load_run_source(run)
    with st.container(horizontal=True, vertical_alignment="center", key="corrections"):
        elements.show_download(
            f"Corrected manifest ({len(issues):,} accepted)",
            partial(corrections.build_corrected_manifest, run.labels, source, issues),
            corrections.get_manifest_file_name(run.labels),
            "text/csv",
        )
        st.button("Clear the ticks", on_click=state.set_accepted, args=(dict.fromkeys(keys, False),), type="tertiary")
    elements.show_note(f"{describe_manifest_usage(run.labels, source)} The ticks are kept in this page’s address.")


def _describe_issue(run: Run, issue: auditing.AuditIssue) -> tuple[str, list[Card]]:
    person_ids = run.labels.person_ids

    def build_card(image: int, tag: str | None = None) -> Card:
        person_caption, *captions = format_label_captions(run, image)
        return build_image_card(run.dataset, image, tag or person_caption, *captions, run.labels.names[image])

    if isinstance(issue, auditing.MislabeledImage):
        card = replace(build_card(issue.image, "in doubt"), kind="wrong", gap_after=True)
        sentence = f"Relabel the first picture from {person_ids[issue.image]} to {person_ids[issue.suggested_example]}"
        return sentence, [card, build_card(issue.labeled_example), build_card(issue.suggested_example)]
    if isinstance(issue, auditing.DuplicateIdentity):
        sentence = f"Join persons {person_ids[issue.first_image]} and {person_ids[issue.second_image]}"
        return sentence, [build_card(issue.first_image), build_card(issue.second_image)]
    sentence = f"Keep only the first of {len(issue.images):,} {'exact' if issue.is_exact else 'near'} copies"
    return f"{sentence} ({issue.scope})", [build_card(image) for image in issue.images[:_MAX_DUPLICATE_CARDS]]
