"""Errors caused by the user's input, with their cause and the options that resolve them as data."""

from collections.abc import Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Self

_IRREGULAR_FLAGS = {
    "columns": "--column",
    "query_names": "--query",
    "algorithms": "--algorithm",
    "corruptions": "--corruption",
    "metrics": "--metric",
    "pins": "--pin",
    "runs": "--run",
    "sections": "--section",
    "settings": "--set",
    "tags": "--tag",
    "unknown_labels": "--unknown-label",
}


@dataclass(frozen=True)
class Option:
    """A reference to a field of a command's options model, optionally with a suggested value."""

    name: str
    value: object = None

    @property
    def flag(self) -> str:
        return _IRREGULAR_FLAGS.get(self.name, "--" + self.name.replace("_", "-"))

    def __str__(self) -> str:
        return self.flag if self.value is None else f"{self.flag} {self.value}"


class Message(str):
    """Text that retains the `Option`s interpolated in it. As a string it shows them as command-line flags."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *fragments: str | Template | Option) -> Self:
        parts = tuple(part for fragment in fragments for part in _iter_parts(fragment))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    @property
    def options(self) -> list[Option]:
        return [part for part in self.parts if isinstance(part, Option)]


def _iter_parts(fragment: str | Template | Option) -> Iterator[str | Option]:
    if isinstance(fragment, Message):
        yield from fragment.parts
    elif isinstance(fragment, Template):
        for item in fragment:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Option | Message | Template):
                yield from _iter_parts(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
    else:
        yield fragment


class UserError(Exception):
    """Invalid input, shown without a traceback. `cause` and each of the alternative `fixes` are whole sentences."""

    def __init__(self, cause: str | Template, *fixes: str | Template) -> None:
        self.cause, self.fixes = Message(cause), tuple(map(Message, fixes))
        super().__init__(self.cause, *self.fixes)

    @property
    def options(self) -> list[Option]:
        """The options that resolve the error."""
        return [option for fix in self.fixes for option in fix.options]

    def __str__(self) -> str:
        return " ".join([self.cause, *self.fixes])


class AmbiguousLayoutError(UserError):
    """A directory matches several layouts. `candidates` maps each layout's name to its description."""

    def __init__(self, cause: str | Template, *fixes: str | Template, candidates: dict[str, str] | None = None) -> None:
        super().__init__(cause, *fixes)
        self.candidates = candidates or {}
