"""One module per page. Streamlit would auto-discover this directory if it were beside app.py."""
