"""Paints a transcript's blocks as rows. A tool call is a card: a heading and a preview of its result."""

import json
import re
from collections.abc import Sequence

from rich.cells import cell_len

from llmfun.changes.reviewing.render import Line, Style
from llmfun.interactive.blocks import DIFF_STYLES, Answer, Block, Card, Note, Reasoning, Said
from llmfun.text import counted
from llmfun.tui.markdown import markdown_rows
from llmfun.tui.rows import Row, chopped, indented, one_line, span, wrapped

_BLANK = span("  ")
_LIVE_THOUGHT_ROWS = 3
# A line such as "/new    Start a chat session" wraps under its second column.
_FIRST_COLUMN = re.compile(r"[ -~]{1,28}?  +(?=\S)")

_MARGIN = span("  │ ", "bright_black")
_MARKS = {
    "running": span("● ", "yellow"),
    "ok": span("✓ ", "green"),
    "failed": span("✗ ", "red"),
    "stopped": span("■ ", "dim"),
    "ended": span("· ", "dim"),
}
_OUTPUT_ROWS, _DIFF_ROWS, _MOST_ROWS = 6, 12, 2000
_NOTABLE_SECONDS = 0.1


def block_rows(block: Block, width: int) -> list[Row]:
    match block:
        case Said(text):
            return indented(wrapped(text.strip("\n"), width - 2, "bold"), span("▌ ", "blue"))
        case Answer(text):
            return indented(markdown_rows(text, width - 2), _BLANK)
        case Reasoning():
            return _reasoning_rows(block, width)
        case Card():
            return [heading(block, width), *_body_rows(block, width)]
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
    """Paints reasoning. Folded, it shows its last lines while it grows, and then only its size."""
    room, text = width - _MARGIN.cell_length, block.text.strip()
    title = f"Thought · {counted(len(text.split()), 'word')}" if block.finished else "Thinking…"
    if block.expanded:
        body = wrapped(text, room, "dim italic")
    elif block.finished:
        body = []
    else:
        body = wrapped(text[text.rfind("\n", 0, -room * _LIVE_THOUGHT_ROWS) + 1 :], room, "dim italic")
        body = body[-_LIVE_THOUGHT_ROWS:]
    return [[span(f"{'▾' if block.expanded else '▸'} {title}", "dim")], *indented(body, _MARGIN)]


def heading(card: Card, width: int) -> Row:
    name, summary = "$" if card.is_command else one_line(card.tool, 30), _outcome(card)
    subject = one_line(card.subject, width - cell_len(name + summary) - 5)
    return [_MARKS[card.state], span(f"{name} ", "bold"), span(subject), span(f"  {summary}", "dim")]


def _outcome(card: Card) -> str:
    parts = []
    if card.state == "stopped":
        parts.append("stopped")
    elif card.diff:
        styles = [line.style for line in _diff_lines(card.diff)]
        parts.append(f"+{styles.count('green')} -{styles.count('red')}")
    elif card.exit_code is not None:
        parts.append(f"exit {card.exit_code}")
    elif card.state == "ok" and not card.is_command:
        parts.append(counted(len(card.result.splitlines()), "line"))
    if card.seconds and card.seconds >= _NOTABLE_SECONDS:
        parts.append(f"{card.seconds:.1f} s")
    return " · ".join(parts)


def _body_rows(card: Card, width: int) -> list[Row]:
    room = width - _MARGIN.cell_length
    limit = _MOST_ROWS if card.expanded else _DIFF_ROWS if card.diff else _OUTPUT_ROWS
    if card.diff:
        rows = _glimpse(_diff_lines(card.diff), room, limit)
    elif card.is_command:
        lines = _lines(as_lines(card.shown_output), "" if card.expanded else "dim")
        rows = _glimpse(lines, room, limit, from_end=True)
    elif card.state == "failed":
        rows = wrapped(card.result, room, "red")[:limit]
    elif card.expanded:
        rows = _glimpse(_lines(card.result, "dim"), room, limit)
    else:
        rows = []
    if card.expanded and not card.diff:
        rows = _glimpse(_argument_lines(card, room), room, limit) + rows
    return indented(rows, _MARGIN)


def as_lines(output: str) -> str:
    """Turns carriage returns into newlines, so that each state of a progress bar gets a line."""
    return output.replace("\r\n", "\n").replace("\r", "\n")


def _glimpse(lines: Sequence[Line], width: int, limit: int, *, from_end: bool = False) -> list[Row]:
    """Paints at most `limit` lines. In a folded card each gets one row, so that no long line fills it."""
    kept = lines[-limit:] if from_end else lines[:limit]
    rows = [row for line in kept for row in _fit(line, width, whole=limit == _MOST_ROWS)]
    if len(lines) == len(kept):
        return rows
    rest = [span(f"… {counted(len(lines) - len(kept), 'more line')}", "dim italic")]
    return [rest, *rows] if from_end else [*rows, rest]


def _fit(line: Line, width: int, *, whole: bool) -> list[Row]:
    if whole:
        return chopped(line.text, width, line.style)
    first, *rest = chopped(line.text[: width * 2], width - 1, line.style)
    return [[*first, span("…", "dim")] if rest else first]


def _argument_lines(card: Card, width: int) -> list[Line]:
    """Returns the call's arguments in full, or no lines if the heading already shows them."""
    if len(card.values) <= 1 and "\n" not in card.subject and cell_len(card.subject) < width // 2:
        return []
    if card.is_command:
        return _lines(card.subject, "bold")
    return _lines(json.dumps(card.values, ensure_ascii=False) if card.values else card.arguments, "")


def _diff_lines(diff: str) -> list[Line]:
    lines = diff.replace("\r\n", "\n").rstrip("\n").split("\n")
    start = next((number for number, line in enumerate(lines) if line.startswith("@@")), 0)
    return [Line(line, DIFF_STYLES.get(line[:1], "dim")) for line in lines[start:]]


def _lines(text: str, style: Style) -> list[Line]:
    return [Line(line, style) for line in text.strip("\n").split("\n")] if text.strip() else []
