"""Derives a command's Typer parameters from its options model."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from core.api.parsing import Field, get_field_annotation
from core.errors import Option
from dashboard.cli.terminal import get_progress


def bind_options(function: Callable[..., None]) -> Callable[..., None]:
    """Replace the function's first parameter, an options model, with one Typer parameter per field."""
    options_parameter, *extra_parameters = inspect.signature(function).parameters.values()
    fields = dataclasses.fields(options_parameter.annotation)

    def run_command(**values: Any) -> None:
        arguments = {field.name: values.pop(field.name) for field in fields if field.name in values}
        if any(field.name == "progress" for field in fields):
            arguments["progress"] = get_progress()
        function(options_parameter.annotation(**arguments), **values)

    parameters = [
        _build_parameter(field, annotation)
        for field in sorted(fields, key=lambda field: field.kw_only is True)
        if (annotation := get_field_annotation(field.type))
    ]
    parameters += [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in extra_parameters]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__doc__ = function.__doc__
    return run_command


def _build_parameter(field: dataclasses.Field[Any], annotation: Field) -> inspect.Parameter:
    """Values with a parser stay strings, because the options model converts them."""
    field_type = get_args(field.type)[0]
    scalar_types = (
        [] if annotation.parse else [t for t in (bool, int, float) if t in (field_type, *get_args(field_type))]
    )
    value_type: Any = list[str] if annotation.repeatable else next(iter(scalar_types), str)
    default = None if field.default is dataclasses.MISSING else field.default
    if annotation.is_argument or field.default is field.default_factory:
        declaration = typer.Argument(metavar=annotation.metavar, help=annotation.help)
        return inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[value_type, declaration]
        )
    declaration = typer.Option(
        *filter(None, [Option(field.name).flag, annotation.short_flag]),
        metavar=annotation.metavar or " ",  # Typer would show <bool> beside a flag
        help=annotation.help + (" Repeatable." if annotation.repeatable else ""),
        show_default=annotation.default_text or bool(default),
        rich_help_panel=annotation.panel,
    )
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[value_type | None, declaration],
    )
