"""Builds rows of styled text that fit a width. All text in a row has been made printable."""

import io
from collections.abc import Iterable
from functools import cache

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme

from llmfun.text import printable

Row = list[Segment]
_TAB = 4
_MARKDOWN = {
    "markdown.code": "cyan",
    "markdown.h1": "bold underline",
    "markdown.h2": "bold blue",
    "markdown.h3": "bold",
    "markdown.h4": "bold italic",
    "markdown.block_quote": "italic dim",
    "markdown.item.bullet": "dim",
    "markdown.item.number": "dim",
    "markdown.table.border": "dim",
    "markdown.table.header": "bold",
}


def span(text: str, style: str = "") -> Segment:
    return Segment(text, Style.parse(style) if style else None)


def one_line(text: str, width: int) -> str:
    """Puts text on one line of at most `width` cells, with an ellipsis if it was cut."""
    line = printable(" ".join(text[: max(width, 0) * 8].split()))
    return line if cell_len(line) <= width else set_cell_size(line, max(width - 1, 0)) + "…"


def chopped(text: str, width: int, style: str = "") -> list[Row]:
    """Hard-wraps a line at `width`, keeping every space. Used for code, diffs and output."""
    line = printable(text).expandtabs(_TAB)
    fits = len(line) <= width and line.isascii()
    return [[span(part, style)] for part in ([line] if fits else chop_cells(line, max(width, 2)))]


def wrapped(text: str, width: int, style: str = "") -> list[Row]:
    lines = Text(printable(text)).wrap(_console(), max(width, 2), overflow="fold", tab_size=_TAB)
    return [[span(line.plain, style)] for line in lines]


def rendered(renderable: RenderableType, width: int) -> list[Row]:
    """Renders with rich. The rows are made printable again, since Markdown can encode a control character."""
    options = _console().options.update_width(max(width, 2))
    lines = _console().render_lines(renderable, options, pad=False)
    return [[Segment(printable(part.text), part.style) for part in line] for line in lines]


def indented(rows: Iterable[Row], margin: Segment, first: Segment | None = None) -> list[Row]:
    return [[first if first and not number else margin, *row] for number, row in enumerate(rows)]


def plain(row: Row) -> str:
    return "".join(part.text for part in row)


@cache
def _console() -> Console:
    return Console(file=io.StringIO(), theme=Theme(_MARKDOWN), markup=False, emoji=False, highlight=False)
