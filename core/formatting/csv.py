"""CSV output with protection against formula injection."""

import codecs

import pandas as pd

from core.datasets.formula_escape import escape_formula


def to_csv(frame: pd.DataFrame) -> bytes:
    """Encode as UTF-8. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    escaped = frame.rename(columns=escape_formula)
    for column in escaped.select_dtypes(["str", "object"]):
        escaped[column] = _escape_formulas(escaped[column])
    return escaped.to_csv(index=False).encode()


def to_spreadsheet_csv(frame: pd.DataFrame) -> bytes:
    """Like `to_csv`, with the byte order mark that Excel requires for non-ASCII text."""
    content = to_csv(frame)
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _escape_formulas(texts: pd.Series) -> pd.Series:
    distinct = texts.dropna().unique()
    return texts.map({text: escape_formula(text) if isinstance(text, str) else text for text in distinct})
