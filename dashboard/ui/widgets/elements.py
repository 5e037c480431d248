"""Output elements. User-supplied text must go through these escaping templates, never through Streamlit's Markdown."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st
from streamlit.components.v2 import component

from core.errors import UserError
from core.formatting.csv import to_spreadsheet_csv
from core.formatting.latex import to_latex
from core.formatting.runs import format_protocol_suffix
from core.formatting.tables import Table
from core.workspace.run import Run
from dashboard.charts.context import PageContext
from dashboard.charts.plotting import build_plotly_config
from dashboard.components import render_macro
from dashboard.static import read_assets
from dashboard.ui.state.permissions import redact_server_paths


class ScriptComponent:
    """Create one at import time, from script and stylesheet names in dependency order.

    The last script defines `render(host, data, send)`, which is called with each new `data`.
    `send("moved", value)` calls the listener passed as `moved=`, before the next rerun.
    """

    def __init__(self, *asset_names: str) -> None:
        scripts, styles = ([name for name in asset_names if name.endswith(suffix)] for suffix in (".js", ".css"))
        self._mount = component(
            scripts[-1].removesuffix(".js"),
            html='<div class="rl-host"></div>',
            js=read_assets(*scripts, "component.js"),
            css=read_assets(*styles) or None,
            isolate_styles=False,
        )

    def __call__(self, key: str, data: Any, **listeners: Callable[[Any], None]) -> None:
        sequence = None
        if (messages := st.session_state.get(key)) is not None:
            sequence = max((message["sequence"] for event in listeners if (message := messages.get(event))), default=0)
        callbacks: dict[str, Any] = {
            f"on_{event}_change": partial(_dispatch_event, key, event, listeners[event]) for event in listeners
        }
        self._mount(key=key, data={"content": data, "acknowledged": sequence}, **callbacks)


def _dispatch_event(key: str, event: str, listener: Callable[[Any], None]) -> None:
    if message := st.session_state[key].get(event):
        listener(message.get("value"))


_picker = ScriptComponent("drawing.js", "picker.js")


def show_macro(name: str, *args: Any, **kwargs: Any) -> None:
    st.html(render_macro(name, *args, **kwargs))


def show_section(title: str, caption: str = "") -> None:
    show_macro("section", title, caption)


def show_note(text: str) -> None:
    show_macro("note", redact_server_paths(text))


def show_notice(text: str) -> None:
    show_macro("notice", redact_server_paths(text))


def load_stylesheet(asset_name: str) -> None:
    st.html(f"<style>{read_assets(asset_name)}</style>")


def show_heading(
    context: PageContext, sentences: Sequence[str], notices: Sequence[str] = (), runs: Sequence[Run] = ()
) -> None:
    """The heading names the protocols of `runs`, which defaults to the context's runs."""
    show_macro("heading", context.dataset, sentences, notices, format_protocol_suffix(runs or context.runs))


def format_hidden_runs_note(context: PageContext) -> str:
    run_count, ranked_runs = len(context.runs), context.dataset_runs
    if run_count == len(ranked_runs):
        return ""
    prefix = "the best " if set(context.runs) == set(ranked_runs[:run_count]) else ""
    return f"This shows {prefix}{run_count} of {len(ranked_runs):,} runs. Choose others in the sidebar."


def show_chart(figure: go.Figure, name: str) -> None:
    st.plotly_chart(figure, key=name, config=build_plotly_config(name))


def show_table(context: PageContext, table: Table, name: str, include_latex: bool = False) -> None:
    show_macro("table", table, context.colors)
    with st.container(horizontal=True):
        show_csv_download(table.to_frame, name)
        if include_latex:
            show_download("LaTeX", lambda: to_latex(table), f"{name}.tex", "application/x-tex")


def show_csv_download(build_frame: Callable[[], pd.DataFrame], name: str, label: str = "CSV") -> None:
    show_download(label, lambda: to_spreadsheet_csv(build_frame()), f"{name}.csv", "text/csv")


def show_download(label: str, build_content: Callable[[], bytes | str], file_name: str, mime: str) -> None:
    """`build_content` is called only on a click."""
    st.download_button(
        label, build_content, file_name, mime, file_name, on_click="ignore", type="tertiary", icon=":material/download:"
    )


def show_picker(html: str, key: str, on_pick: Callable[[int], None]) -> None:
    """Call `on_pick` with the `data-pick` attribute of a clicked element."""
    _picker(key, html, pick=on_pick)


@contextmanager
def show_user_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:  # a file was removed or damaged after it was opened
        show_notice(str(error))
