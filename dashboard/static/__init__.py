"""JavaScript and CSS shared by the dashboard and the report."""

from importlib.resources import files


def read_assets(*names: str) -> str:
    """Concatenate the files in order, so that a script can use the definitions of earlier ones."""
    return "\n".join(files(__name__).joinpath(name).read_text(encoding="utf-8") for name in names)
