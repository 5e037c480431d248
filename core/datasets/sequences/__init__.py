"""Datasets that are cropped from frames or videos by boxes and tracks."""
