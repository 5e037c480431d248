"""Paired comparisons of runs: two at a time, per slice, and across a study."""
