"""Datasets, their file layouts and evaluation protocols. `loading.load_dataset` is the entry point."""
