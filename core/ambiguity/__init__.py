"""Ambiguity measures, from image descriptors or from scores."""
