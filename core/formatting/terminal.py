"""Tables and paragraphs for a terminal or a notebook. A table's first row is its header; cells are never markup."""

import html
import io
import shutil
import textwrap
from collections.abc import Sequence

type Rows = Sequence[Sequence[str]]

_MIN_TEXT_WIDTH = 12


def _get_terminal_width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def wrap_text(text: str) -> str:
    return textwrap.fill(text, _get_terminal_width(), break_on_hyphens=False)


def render_table(rows: Rows, text_columns: int = 1) -> str:
    """The first `text_columns` columns are left-aligned and wrap. The others are right-aligned and never truncated."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    header_rule = Box("    \n" * 2 + "----\n" + "    \n" * 5, ascii=True)
    table = Table(box=header_rule, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    min_width = 0
    for index, cells in enumerate(zip(*rows, strict=True)):
        is_text = index < text_columns
        table.add_column(Text(cells[0]), justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
        min_width += 2 + (_MIN_TEXT_WIDTH if is_text else max(map(len, cells)))
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    output, width = io.StringIO(), max(_get_terminal_width(), min_width)
    Console(file=output, width=width, color_system=None, force_terminal=False, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def render_html_table(rows: Rows) -> str:
    def render_row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(render_row(cells, "td") for cells in rows[1:])
    return f"<table><thead>{render_row(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
