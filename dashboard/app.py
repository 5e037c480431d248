"""The script that Streamlit reruns on every interaction."""

from dashboard.ui.layout import show_app

show_app()
