"""Ranking a gallery from scores: top-k candidate lists and the ranks of true matches."""
