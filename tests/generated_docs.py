"""Generates the part of each reference page after `MARKER`. Run `python -m tests.generated_docs` to update them."""

import inspect
import textwrap
from collections import defaultdict
from itertools import starmap
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

from core import api
from core.matchers.network import NetworkSettings
from core.matchers.registry import MATCHERS, get_matcher_type
from core.postprocess.settings import STEP_SETTINGS
from core.progress import SILENT
from dashboard.cli import app
from dashboard.report import write_report

ROOT = Path(__file__).parents[1]
MARKER = "<!-- The rest is generated from the code: python -m tests.generated_docs -->\n"
COMMANDS = typer.main.get_command(app).commands
SELF_EXPLANATORY_HELP = {"A run's name, or DATASET/NAME.", "The file to write."}


def wrap_text(text, indent=""):
    return textwrap.fill(text, 120, subsequent_indent=indent, break_on_hyphens=False)


def format_table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def format_parameter(parameter):
    """Return the cells of a row: the syntax, the default and the help text."""
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar}`", "", parameter.help
    flags = "/".join([*parameter.opts, *parameter.secondary_opts])
    syntax = f"`{flags} {parameter.metavar or ''}".strip() + "`"
    if f"--{parameter.name.replace('_', '-')}" not in parameter.opts:
        syntax += f" (`{parameter.name}`)"
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default or ""
    return syntax, str(default), parameter.help


def generate_commands():
    """An option has a row under the first command that takes it. Later commands link to that one."""
    owners = {}
    for name, command in COMMANDS.items():
        usage, rows, shared_flags = ["reidlens", name], [], defaultdict(list)
        for parameter in command.params:
            row = format_parameter(parameter)
            if parameter.param_type_name == "argument":
                usage.append(parameter.metavar)
                rows += [] if parameter.help in SELF_EXPLANATORY_HELP else [row]
            elif "--json" in parameter.opts:
                usage.append("[--json]")
            elif parameter.name != "workspace":
                if (owner := owners.setdefault(row, name)) == name:
                    rows.append(row)
                else:
                    shared_flags[owner].append(f"`{parameter.opts[0]}`")
        notes = [f"As for [`{owner}`](#{owner}): {', '.join(flags)}." for owner, flags in shared_flags.items()]
        yield f"## `{name}`"
        yield wrap_text(" ".join([f"`{' '.join(usage)}`:", command.help, *notes]))
        if rows:
            yield format_table(["Argument or option", "Default", "Meaning"], rows)


def format_function(name, function):
    parameters = [item.replace(annotation=item.empty) for item in inspect.signature(function).parameters.values()]
    signature = str(inspect.Signature(parameters)).replace("<factory>", "None").replace(repr(SILENT), "SILENT")
    docstring_lines = filter(None, (inspect.getdoc(inspect.unwrap(function)) or "").splitlines())
    return "\n  # ".join([wrap_text(name + signature, "    "), *docstring_lines])


def generate_functions():
    functions = {f"api.{name}": getattr(api, name) for name in sorted(api.__all__) if name != "UserError"}
    functions["dashboard.report.write_report"] = write_report
    yield "```py\n" + "\n\n".join(starmap(format_function, functions.items())) + "\n```"


def format_setting(name, field):
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    description = field.description + (f" ({', '.join(f'`{choice}`' for choice in choices)})" if choices else "")
    return f"`{name}`", "" if field.default is None else f"`{field.default}`".lower(), description


def generate_settings():
    models = {"MODEL": NetworkSettings} | STEP_SETTINGS | {key: get_matcher_type(key).settings_type for key in MATCHERS}
    rows = [
        format_setting(f"{prefix}.{field.alias or key}", field)
        for prefix, model in models.items()
        for key, field in model.model_fields.items()
    ]
    yield format_table(["Setting", "Default", "Meaning"], rows)


GENERATORS = {"commands.md": generate_commands, "python.md": generate_functions, "settings.md": generate_settings}


def render_page(name):
    """Return the page's path and its expected text."""
    path = ROOT / "docs" / "reference" / name
    introduction, _ = path.read_text("utf-8").split(MARKER)
    return path, introduction + MARKER + "\n" + "\n\n".join(GENERATORS[name]()) + "\n"


if __name__ == "__main__":
    for path, text in map(render_page, GENERATORS):
        path.write_text(text, "utf-8", newline="\n")
