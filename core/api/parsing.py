"""The base of the options models, and the parsers that normalize their values."""

import inspect
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Any

from core.datasets.sequences.config import MAX_FRAME
from core.errors import Option, UserError

MAX_GAP_COUNT = 100
MAX_TAG_COUNT = 100
MAX_TAG_LENGTH = 1000


@dataclass(frozen=True)
class Field:
    """The annotation of an option. A field without one exists in the Python API only.

    parse: normalizes a value from Python or the command line, and raises ValueError with the expected form.
    is_argument: positional on the command line although optional in Python.
    """

    help: str
    metavar: str | None = None
    parse: Callable[[Any], Any] | None = None
    panel: str | None = None
    default_text: str | None = None
    repeatable: bool = False
    short_flag: str | None = None
    is_argument: bool = False


def get_field_annotation(annotated_type: Any) -> Field | None:
    return next(iter(getattr(annotated_type, "__metadata__", ())), None)


@dataclass(frozen=True)
class Options:
    """Parses each field's value on construction. None selects the default of a field that has a default factory."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, annotation = getattr(self, field.name), get_field_annotation(field.type)
            if value is None and callable(field.default_factory):
                value = field.default_factory()
            elif value is not None and annotation and annotation.parse:
                try:
                    value = annotation.parse(value)
                except (TypeError, ValueError) as error:
                    is_argument = field.default is field.default_factory  # both are MISSING
                    name = annotation.metavar if is_argument else Option(field.name)
                    raise UserError(t"{name} cannot be {value!r:.200}: {error}.") from None
            object.__setattr__(self, field.name, value)


def command[O: Options, R](options_type: type[O]) -> Callable[[Callable[[O], R]], Callable[..., R]]:
    """Turn a function of an options model into an API function that takes the model's fields, or the model."""

    def decorate_function(function: Callable[[O], R]) -> Callable[..., R]:
        @wraps(function)
        def call_function(*args: Any, **kwargs: Any) -> R:
            is_model = len(args) == 1 and isinstance(args[0], options_type) and not kwargs
            return function(args[0] if is_model else options_type(*args, **kwargs))

        parameters, descriptions = [], []
        for parameter in inspect.signature(options_type).parameters.values():
            parameters.append(parameter.replace(annotation=parameter.empty))
            if annotation := get_field_annotation(parameter.annotation):
                descriptions.append(f"{parameter.name}: {annotation.help}")
        call_function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *descriptions])
        return call_function

    return decorate_function


def parse_path(value: str | os.PathLike[str]) -> Path | None:
    return Path(os.path.expanduser(value)) if value != "" else None  # noqa: PTH111 (Path's raises on "~unknown")


def parse_count(value: str | float) -> int:
    text = str(value).strip().removesuffix(".0")
    if not text.isdecimal() or not 1 <= int(text) <= 10**12:
        raise ValueError("expected an integer from 1 to 10**12")
    return int(text)


def parse_port(value: str | int) -> int:
    if not str(value).isdecimal() or not 1 <= int(value) <= 65535:
        raise ValueError("expected an integer from 1 to 65535")
    return int(value)


def parse_sample_size(value: str | int) -> int | str:
    if (text := str(value).strip().lower()) == "all":
        return text
    if not text.isdecimal() or not int(text):
        raise ValueError("expected a positive integer, or all")
    return int(text)


def parse_seed(value: str | int) -> int:
    if not str(value).isdecimal() or int(value) >= 2**63:
        raise ValueError("expected an integer from 0 to 2**63 - 1")
    return int(value)


def parse_frame_count(value: str | int) -> int:
    if not str(value).strip().isdecimal() or not 1 <= int(value) <= MAX_FRAME:
        raise ValueError(f"expected a number of frames from 1 to {MAX_FRAME:,}")
    return int(value)


def parse_gaps(value: int | str | Iterable[int | str]) -> tuple[int, ...]:
    """Accept numbers and comma-separated lists of them."""
    items = parse_list(value) if isinstance(value, Iterable) else [value]  # type: ignore[arg-type]
    gaps = tuple(dict.fromkeys(parse_frame_count(gap) for item in items for gap in str(item).split(",")))
    if len(gaps) > MAX_GAP_COUNT:
        raise ValueError(f"expected at most {MAX_GAP_COUNT} gaps")
    return gaps


def parse_list(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def parse_labels(value: str | int | Iterable[str | int]) -> list[str]:
    return list(map(str, [value] if isinstance(value, str | int) else value))


def parse_pattern(value: str) -> str:
    if "{" not in value:
        raise ValueError("expected a path template with a field in braces, such as {camera}/{person}_*.jpg")
    return value.strip()


def parse_key_list(value: str | Iterable[str]) -> list[str]:
    return [key.strip() for text in parse_list(value) for key in text.split(",")]


def parse_column_range(value: str | Iterable[int]) -> tuple[int, int]:
    first, _, last = (value if isinstance(value, str) else "-".join(map(str, value))).partition("-")
    if not (first.isdecimal() and last.isdecimal() and 0 < int(first) <= int(last)):
        raise ValueError("expected the first and the last column, counted from 1, such as 11-138")
    return int(first), int(last)


def parse_rate(value: str | float) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        if 0 <= (rate := float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)) <= 1:
            return rate
    raise ValueError("expected a fraction from 0 to 1 such as 0.05, or a percentage such as 5%")


def parse_points(value: str | float) -> float:
    with suppress(ValueError):
        return float(value)
    raise ValueError("expected percentage points without a % sign, such as 0.5")


def parse_choice[E: StrEnum](choices: type[E]) -> Callable[[str], E]:
    def parse_value(value: str) -> E:
        if (name := str(value).strip().lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return choices(name)

    return parse_value


def parse_runs(value: Any) -> list[Any]:
    """Flatten run names, run objects and lists of them, such as `api.run` returns."""
    if isinstance(value, str) or hasattr(value, "file_name"):
        return [value]
    if not isinstance(value, Iterable):
        raise ValueError("expected a run's name, or what api.run or api.import_results returned")
    return [run for item in value for run in parse_runs(item)]


def parse_run(value: Any) -> Any:
    if len(runs := parse_runs(value)) != 1:
        raise ValueError(f"expected exactly one run, not {len(runs)}")
    return runs[0]


def parse_assignments(value: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    """Accept a mapping, or KEY=VALUE strings. A string without `=` has an empty value."""
    return dict(value if isinstance(value, Mapping) else (text.partition("=")[::2] for text in parse_list(value)))


def parse_settings(value: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    """Accept a mapping, or KEY=A,B strings, whose values accumulate per key."""
    if isinstance(value, Mapping):
        return dict(value)
    settings: dict[str, list[str]] = {}
    for key, separator, values in (text.partition("=") for text in parse_list(value)):
        if not separator:
            raise ValueError("expected KEY=VALUE")
        settings.setdefault(key.strip().lower(), []).extend(item.strip() for item in values.strip("[] ").split(","))
    return settings


def parse_array_keys(value: Mapping[str, str] | Iterable[str]) -> dict[str, str]:
    """Accept a mapping from part to key, PART=KEY strings, or the matrix's key alone."""
    if isinstance(value, str):
        return {"matrix": value}
    if isinstance(value, Mapping):
        return dict(value)
    return {part or "matrix": key for part, _, key in (text.rpartition("=") for text in value)}


def parse_tags(value: Mapping[str, Any] | Iterable[str]) -> dict[str, str | float]:
    tags = parse_assignments(value)
    if len(tags) > MAX_TAG_COUNT:
        raise ValueError(f"expected at most {MAX_TAG_COUNT} tags")
    return {str(key).strip(): _parse_tag_value(item) for key, item in tags.items()}


def _parse_tag_value(value: Any) -> str | float:
    """Convert to a number only if that is lossless: `10` converts, and `1.10` stays text."""
    text = str(value.item() if getattr(value, "ndim", None) == 0 else value).strip()
    if not text.isprintable() or not 0 < len(text) <= MAX_TAG_LENGTH:
        raise ValueError(f"expected KEY=VALUE, with a value of one line and at most {MAX_TAG_LENGTH:,} characters")
    with suppress(ValueError, OverflowError):
        if type(number := json.loads(text)) in (int, float) and math.isfinite(number) and str(number) == text:
            return number
    return text
