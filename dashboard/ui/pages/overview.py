"""The Overview page: findings, leaderboard and CMC curves."""

from core.formatting.findings import format_overview_findings
from core.formatting.runs import format_caveats, format_protocol_notes
from core.formatting.tables import MAX_AMBIGUITY_ROWS, build_leaderboard
from dashboard.charts.context import PageContext
from dashboard.charts.curves import plot_cmc
from dashboard.components import captions
from dashboard.ui.widgets import elements


def show_page(context: PageContext) -> None:
    runs, config = context.dataset_runs, context.config
    elements.show_heading(context, format_overview_findings(runs), format_caveats(runs, config), runs)
    title, caption = captions.LEADERBOARD
    if len(runs) > MAX_AMBIGUITY_ROWS:
        caption += f" All {len(runs):,} runs are here; the first {MAX_AMBIGUITY_ROWS} have their ambiguity."
    elements.show_section(title, caption)
    elements.show_table(context, build_leaderboard(runs, config), "leaderboard", include_latex=True)
    title, caption = captions.CMC
    elements.show_section(title, f"{caption} {elements.format_hidden_runs_note(context)}")
    elements.show_chart(plot_cmc(context), "cmc")
    elements.show_section(*captions.PRIMER)
    elements.show_macro("primer")
    elements.show_note(" ".join(format_protocol_notes(context.runs)))
