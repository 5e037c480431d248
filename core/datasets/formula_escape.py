"""The apostrophe that keeps a CSV cell from being evaluated by a spreadsheet, and its inverse."""

import re

_FORMULA = re.compile(r"(?![-+](?:[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?%?)?\Z)'*(?:\s*[=+\-@]|[\t\r])")


def escape_formula(text: str) -> str:
    """A signed number and a lone sign are not formulas, and are unchanged."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
