"""Slice analysis: accuracy on subsets of the queries, defined by cameras, image quality or user attributes."""
