"""The Streamlit interface. Imports point down: layout, pages, widgets, state."""
