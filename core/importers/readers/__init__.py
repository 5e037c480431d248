"""One reader per file format. Each returns a list of `LazyArray`."""
