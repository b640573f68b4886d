"""Paints any block of a transcript as rows."""

import re

from llmfun.changes.render import Line, counted
from llmfun.interactive.blocks import Answer, Block, Card, Note, Reasoning, Said
from llmfun.tui.cards import MARGIN, card_rows
from llmfun.tui.markdown import markdown_rows
from llmfun.tui.rows import Row, indented, span, wrapped

_BLANK = span("  ")
_LIVE_THOUGHT_ROWS = 3
# A line such as "/new    Start a chat session" wraps under its second column.
_FIRST_COLUMN = re.compile(r"[ -~]{1,28}?  +(?=\S)")


def block_rows(block: Block, width: int) -> list[Row]:
    match block:
        case Said(text):
            return indented(wrapped(text.strip("\n"), width - 2, "bold"), span("▌ ", "blue"))
        case Answer(text):
            return indented(markdown_rows(text, width - 2), _BLANK)
        case Reasoning():
            return _reasoning_rows(block, width)
        case Card():
            return card_rows(block, width)
        case Note(lines):
            return indented((row for line in lines for row in line_rows(line, width - 2)), _BLANK)
    raise TypeError(f"{type(block).__name__} cannot be painted")


def line_rows(line: Line, width: int) -> list[Row]:
    column = _FIRST_COLUMN.match(line.text)
    if not column or column.end() > width // 2:
        return wrapped(line.text, width, line.style)
    rest = wrapped(line.text[column.end() :], width - column.end(), line.style)
    return indented(rest, span(" " * column.end()), span(column[0], line.style or "cyan"))


def _reasoning_rows(block: Reasoning, width: int) -> list[Row]:
    """Folded, it shows its last lines while it grows, and then only its size."""
    room, text = width - MARGIN.cell_length, block.text.strip()
    title = f"Thought · {counted(len(text.split()), 'word')}" if block.finished else "Thinking…"
    if block.expanded:
        body = wrapped(text, room, "dim italic")
    elif block.finished:
        body = []
    else:
        body = wrapped(text[text.rfind("\n", 0, -room * _LIVE_THOUGHT_ROWS) + 1 :], room, "dim italic")
        body = body[-_LIVE_THOUGHT_ROWS:]
    return [[span(f"{'▾' if block.expanded else '▸'} {title}", "dim")], *indented(body, MARGIN)]
