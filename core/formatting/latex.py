"""Text and tables as LaTeX that requires no package."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from core.formatting.tables import Table

_COMMANDS = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "—": "---", "’": "'"}
)
_MATH = {"−": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "→": r"\to", "∞": r"\infty", "ℓ": r"\ell"}  # noqa: RUF001
_MATH |= {"†": r"\dagger", "‡": r"\ddagger", "§": r"\mathsection"}  # text mode needs fonts that publishers reject
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_MATH |= {
    letter: "\\" + (name.lower() if letter.islower() else name.capitalize())
    for letter in _GREEK
    for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
}
_TEXT_WIDTH = 345  # that of `article`, in points
_MIN_WRAPPED_WIDTH = 7  # in em, unless every word is narrower
_FONTS = (("", 10, 6), (r"\small", 9.25, 4), (r"\footnotesize", 8.5, 3), (r"\scriptsize", 8, 2))
"""A size command, its em in points, and the column padding in points."""
_CHARACTER_WIDTHS = dict.fromkeys(" .,:;'fijl-", 0.32) | dict.fromkeys("()Irst_", 0.4) | dict.fromkeys("MWm+=%&@#", 0.9)
_PDFLATEX_CHARACTER = re.compile("(?![ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[ -~À-ž°±µ²³·“”…]")


def escape_latex(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return escaped.replace("--", "-{}-") if "--" in text else escaped


def _escape_character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    if character in _MATH:
        return rf"\ensuremath{{{_MATH[character]}}}"
    if _PDFLATEX_CHARACTER.match(character):
        return character
    if not character.isprintable():
        return " "
    # XeLaTeX and LuaLaTeX typeset any character. pdfLaTeX would fail, so it gets the code point.
    return rf"{{\ifdefined\Umathchar {character}\else [U+{ord(character):04X}]\fi}}"


def format_tabular(
    headers: Sequence[Sequence[str]],
    rows: Iterable[Sequence[str]],
    notes: Sequence[str],
    columns: str = "",
    setup: str = "",
) -> str:
    """Format escaped cells and unescaped `notes`. `setup` holds commands that apply only to the tabular."""
    header_lines, body_lines = ([" & ".join(row) + r" \\" for row in section] for section in (headers, rows))
    opening = rf"\begin{{tabular}}{{{columns or 'l' + 'r' * (len(headers[-1]) - 1)}}}"
    lines = [opening, r"\hline", *header_lines, r"\hline", *body_lines, r"\hline", r"\end{tabular}"]
    if setup:
        lines = [f"{{{setup}%", *lines[:-1], lines[-1] + "}"]
    if notes:
        lines.append(rf"\par\smallskip{{\footnotesize {escape_latex(' '.join(notes))}\par}}")
    return "\n".join(lines) + "\n"


class ColumnGroup(NamedTuple):
    """Adjacent columns under one title. All texts are unescaped."""

    title: str
    subtitles: Sequence[str]
    headers: Sequence[str]


def format_fitted_tabular(
    labels: Sequence[Sequence[str]],
    groups: Sequence[ColumnGroup],
    cells: Sequence[Sequence[str]],
    cell_width: float,
    notes: Sequence[str],
) -> str:
    """Use the largest font that fits the text width. Titles wrap, and so does the first column if no font fits.

    labels: the unescaped leading columns, from their header. cells: escaped, and at most `cell_width` em wide.
    """
    label_widths = [max(map(_estimate_width, column)) for column in zip(*labels, strict=True)]
    content_widths = [sum(max(cell_width, _estimate_width(text)) for text in group.headers) for group in groups]
    word_widths = [_estimate_word_width([group.title, *group.subtitles]) for group in groups]
    for font, em, padding in _FONTS:  # noqa: B007
        gap = 2 * padding / em
        group_widths = [
            max(width + gap * (len(group.headers) - 1), word_width)
            for group, width, word_width in zip(groups, content_widths, word_widths, strict=True)
        ]
        used_width = sum(width + gap for width in [*label_widths[1:], *group_widths]) + gap
        if label_widths[0] <= (available_width := _TEXT_WIDTH / em - used_width):
            break
    min_width = min(_estimate_word_width(row[0] for row in labels), _MIN_WRAPPED_WIDTH)
    is_wrapped = label_widths[0] > (available_width := max(available_width, min_width))

    def wrap_cell(text: str, width: float, alignment: str) -> str:
        breakable_text = text.replace(r"\_", r"\_\allowbreak{}")
        return rf"\parbox[t]{{{width:.1f}em}}{{{alignment}\strut {breakable_text}\strut}}"

    def format_labels(row: Sequence[str]) -> list[str]:
        name, *rest = map(escape_latex, row)
        return [wrap_cell(name, available_width, r"\raggedright") if is_wrapped else name, *rest]

    titles = [""] * len(label_widths)
    for group, width in zip(groups, group_widths, strict=True):
        text = rf"{escape_latex(group.title)}\par\scriptsize {escape_latex(', '.join(group.subtitles))}"
        titles.append(rf"\multicolumn{{{len(group.headers)}}}{{c}}{{{wrap_cell(text, width, r'\centering')}}}")
    headers = [escape_latex(text) for group in groups for text in group.headers]
    rows = [[*format_labels(row), *row_cells] for row, row_cells in zip(labels[1:], cells, strict=True)]
    columns, setup = (
        "l" * len(label_widths) + "r" * len(headers),
        rf"\noindent{font}\setlength\tabcolsep{{{padding}pt}}",
    )
    return format_tabular([titles, [*map(escape_latex, labels[0]), *headers]], rows, notes, columns, setup)


def _estimate_width(text: str) -> float:
    """In em, from the approximate character widths of Computer Modern."""
    return sum(_CHARACTER_WIDTHS.get(character, 0.75 if character.isupper() else 0.52) for character in text)


def _estimate_word_width(texts: Iterable[str]) -> float:
    """The width of the longest unbreakable word."""
    return max(_estimate_width(word) for text in texts for word in re.split(r"(?<=[-_ ])", text))


def to_latex(table: Table) -> str:
    header, *rows = ([escape_latex(cell) for cell in row] for row in [table.columns, *table.format_cells()])
    return format_tabular([header], rows, table.notes)
