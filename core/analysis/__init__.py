"""Typed results computed from stored runs. `core.formatting` turns them into text."""
