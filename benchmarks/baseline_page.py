"""The baseline for page latency: a Streamlit app that displays the same content, precomputed."""

import json
import sys
from pathlib import Path

import plotly.graph_objects as go
import streamlit as st

from core.ambiguity.measures import MEASURES
from dashboard.charts.interactive import BAND_CHART_ASSETS
from dashboard.charts.plotting import build_plotly_config
from dashboard.static import read_assets
from dashboard.ui.widgets.elements import ScriptComponent


@st.cache_resource
def load_content(path: str) -> dict:
    return json.loads(Path(path).read_text())


st.set_page_config(layout="wide", initial_sidebar_state=280)
measure = st.sidebar.selectbox("Ambiguity measure", list(MEASURES))
top_m = st.sidebar.slider("M (answers compared)", 1, 100, 5)
version = (top_m + list(MEASURES).index(measure)) % 2
figure, markup = (pages[st.query_params["page"]][version] for pages in load_content(sys.argv[1]).values())
st.html(f"<style>{read_assets('style.css')}</style>")
st.html(markup)
if "layout" in figure:
    st.plotly_chart(go.Figure(figure, _validate=False), key="chart", config=build_plotly_config("chart"))
else:
    ScriptComponent(*BAND_CHART_ASSETS)("live", figure)
