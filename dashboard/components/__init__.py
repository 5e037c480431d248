"""HTML components shared by the pages and the report. Templates escape every value, and raise on an undefined one."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from core.formatting import study_table

TEMPLATES = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["study_table"] = study_table


def render_macro(name: str, *args: Any, **kwargs: Any) -> str:
    """Render the macro `name` of common.html, or of another template if it is qualified, as in `slices.bars`."""
    template, _, macro = name.rpartition(".")
    return str(getattr(TEMPLATES.get_template(f"{template or 'common'}.html").module, macro)(*args, **kwargs))
