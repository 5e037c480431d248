"""Plotly figures, and the data of the charts that JavaScript draws. Independent of Streamlit."""
