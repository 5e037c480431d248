"""Retrieval metrics, confidence intervals and significance tests, computed from arrays."""
