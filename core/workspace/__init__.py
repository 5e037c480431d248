"""The workspace: immutable DuckDB files, their catalog, and a read adapter per stored format."""
