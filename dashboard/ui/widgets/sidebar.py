"""The controls that several pages share."""

from enum import Flag, auto

from core.ambiguity.measures import MEASURES
from core.formatting.runs import format_run_name
from dashboard.charts.context import PageContext
from dashboard.ui.state.context import Selection, get_run_options, index_dataset_keys
from dashboard.ui.state.url import reset_dataset_fields
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.report_form import show_report_button


class SidebarControls(Flag):
    NONE = 0
    DATASET = auto()
    RUNS = auto()
    MEASURE = auto()  # includes M and the stripe count, for striped measures


def show_sidebar(context: PageContext, enabled: SidebarControls) -> None:
    selection = Selection.get()
    if not enabled:  # an empty sidebar would collapse and shift the navigation bar
        elements.show_note("This page is about the whole workspace.")
    if SidebarControls.DATASET in enabled:
        labels, tooltip = index_dataset_keys(context.workspace_runs), "The people and pictures that were searched."
        inputs.select_value("Dataset", labels, selection, "dataset", tooltip, on_change=reset_dataset_fields)
    if SidebarControls.RUNS in enabled:
        tooltip = "The stored runs to show side by side. The list has the best first."
        labels = {name: format_run_name(run, name) for name, run in get_run_options().items()}
        names = [name for name, run in get_run_options().items() if run in context.runs]
        if selection.run_names is not None:
            selection.run_names = names  # best first
        inputs.select_multiple("Algorithms", labels, selection, "run_names", tooltip, names, format_func=labels.get)
    if SidebarControls.MEASURE in enabled:
        _show_measure_controls(context, selection)
    if SidebarControls.DATASET in enabled and context.runs:
        show_report_button(context)


def _show_measure_controls(context: PageContext, selection: Selection) -> None:
    config = context.config
    tooltip = "How to judge whether a search was clear or ambiguous. The Decide page compares the measures."
    inputs.select_value("Ambiguity measure", MEASURES, selection, "measure", tooltip)
    elements.show_note(config.measure.description)
    if config.measure.is_striped:
        tooltip = "How many of the best answers are compared."
        inputs.show_slider("M (answers compared)", selection, "top_m", tooltip)
        tooltip = "How many stripes a picture is cut into."
        inputs.show_slider("Stripes", selection, "stripes", tooltip)
    bands = f"Ambiguity is low up to {config.low:.2f} and high above {config.high:.2f}."
    elements.show_note(f"{bands} The handles on the Ambiguity page move these thresholds.")
