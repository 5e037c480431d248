"""Commands that the dashboard runs in subprocesses, one at a time. This package does not import Streamlit."""
