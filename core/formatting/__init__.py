"""Sentences, tables, JSON records, LaTeX and CSV for the results of `core.analysis` and `core.audit`."""
