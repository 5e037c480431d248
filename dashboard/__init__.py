"""The user interfaces: Streamlit pages, the HTML report and the command line."""
