"""A figure of ranked results: one row per query and run, with the query image and its top candidates."""

import io
import textwrap
import warnings
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from core.analysis.queries import QueryResult
from core.formatting.runs import TRANSDUCTIVE_NOTE, format_run_name
from core.workspace.images import load_images

_CELL_WIDTH, _GAP, _LABEL_WIDTH, _MARGIN = 0.42, 0.06, 1.15, 0.22  # in inches
_LABEL_LENGTH, _MAX_LABEL_LINES = 20, 3
_CORRECT_BORDER = {"edgecolor": "#009e73", "linewidth": 1.8}
_INCORRECT_BORDER = {"edgecolor": "#d55e00", "linewidth": 1.8, "linestyle": (0, (2, 1))}
_QUERY_BORDER = {"edgecolor": "black", "linewidth": 0.5}
_STYLE = {"font.size": 7, "text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "svg.fonttype": "none"}


def render_ranking_figure(blocks: Sequence[Sequence[QueryResult]], candidate_count: int, file_format: str) -> bytes:
    """Each block holds one query's result in every run. `file_format` is png, pdf or svg."""
    with rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        output = io.BytesIO()
        _draw_figure(blocks, candidate_count).savefig(output, format=file_format, dpi=300, facecolor="white")
    return output.getvalue()


def _draw_figure(blocks: Sequence[Sequence[QueryResult]], candidate_count: int) -> Figure:
    rows = [(result, [result.query, *result.get_candidates(candidate_count)]) for block in blocks for result in block]
    dataset, run_count = blocks[0][0].run.dataset, len(blocks[0])
    images = load_images(dataset, {index for _, indices in rows for index in indices})
    query_height, query_width = images[rows[0][0].query].shape[:2]
    cell_height = _CELL_WIDTH * min(max(query_height / query_width, 1.2), 2.7)
    lefts = [_LABEL_WIDTH + rank * (_CELL_WIDTH + _GAP) + 2 * _GAP * (rank > 0) for rank in range(candidate_count + 1)]
    width = lefts[-1] + _CELL_WIDTH + _GAP
    caption = f"{dataset.title}. Solid green: the same identity as the query. Dashed orange: another identity."
    if any(result.run.metadata.is_transductive for result in blocks[0]):
        caption += f" § It {TRANSDUCTIVE_NOTE}."
    caption_lines = textwrap.wrap(caption, int(width * 18))
    tops = [_MARGIN + row * (cell_height + _GAP) + row // run_count * _GAP for row in range(len(rows))]
    height = tops[-1] + cell_height + 2 * _GAP + 0.12 * len(caption_lines)

    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    for rank, left in enumerate(lefts):
        axes.text(left + _CELL_WIDTH / 2, _MARGIN - _GAP, str(rank or "Query"), ha="center")
    for (result, indices), top in zip(rows, tops, strict=True):
        run, person_codes = result.run, dataset.labels.person_codes
        lines = textwrap.wrap(format_run_name(run), _LABEL_LENGTH, max_lines=_MAX_LABEL_LINES, placeholder="…")
        axes.text(_GAP, top + cell_height / 2, "\n".join([*lines, f"first match: {result.rank:,}"]), va="center")
        for rank, (index, left) in enumerate(zip(indices, lefts, strict=False)):
            extent = left, left + _CELL_WIDTH, top + cell_height, top
            axes.imshow(images[index][..., ::-1], extent=extent, aspect="auto", interpolation="none")
            border = _CORRECT_BORDER if person_codes[index] == person_codes[result.query] else _INCORRECT_BORDER
            style = border if rank else _QUERY_BORDER
            axes.add_patch(Rectangle((left, top), _CELL_WIDTH, cell_height, fill=False, **style))  # type: ignore[arg-type]
    axes.text(_GAP, tops[-1] + cell_height + _GAP, "\n".join(caption_lines), va="top")
    axes.set(xlim=(0, width), ylim=(height, 0))
    return figure
