"""Errors and messages for an interface that has labeled controls instead of command-line flags."""

from collections.abc import Mapping

from core.errors import Message, Option, UserError


def format_message(message: str, labels: Mapping[str, str]) -> str:
    """`labels` maps option names to the labels of their controls. Other options keep their flag."""

    def format_part(part: str | Option) -> str:
        if isinstance(part, Option) and part.name in labels:
            return f"“{labels[part.name]}”" if part.value is None else f"“{labels[part.name]}” {part.value}"
        return str(part)

    return "".join(map(format_part, Message(message).parts))


def format_error(error: UserError, labels: Mapping[str, str]) -> str:
    """Omit each fix that needs an option which has no control in `labels`."""
    fixes = [fix for fix in error.fixes if all(option.name in labels for option in fix.options)]
    return " ".join(format_message(sentence, labels) for sentence in (error.cause, *fixes))
