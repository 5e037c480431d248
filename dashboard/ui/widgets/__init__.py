"""The controls and sections from which pages are composed."""
