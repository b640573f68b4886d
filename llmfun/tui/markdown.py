"""Paints Markdown as it streams in. The text is cut into pieces, and only the last one is painted anew."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import ClassVar, NamedTuple

from markdown_it import MarkdownIt
from rich.markdown import Heading, Markdown
from rich.syntax import Syntax

from llmfun.text import printable
from llmfun.tui.rows import Row, indented, rendered, span

_CODE_THEME = "ansi_dark"
_FENCE = re.compile(r"(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_ITEM = re.compile(r"(?:[-*+]|\d+[.)]) ")
_PIECE_LINES, _MOST_CODE_LINES = 12, 60
# These rules would hide text, or replace it with other characters.
_PARSER = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"])
_PARSER.disable(["entity", "image", "reference"])


class _Piece(NamedTuple):
    text: str
    language: str | None  # None for prose.
    follows_gap: bool


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Prose(Markdown):
    elements: ClassVar = {**Markdown.elements, "heading_open": _Heading}

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme=_CODE_THEME, hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"


def markdown_rows(text: str, width: int) -> list[Row]:
    rows: list[Row] = []
    for piece in _pieces(iter(printable(text).split("\n"))):
        if piece.text.strip():
            rows += [[]] if rows and piece.follows_gap else []
            rows += _paint(piece.text, piece.language, width)
    return rows


@lru_cache(maxsize=1024)
def _paint(text: str, language: str | None, width: int) -> list[Row]:
    if language is not None:
        code = Syntax(text, language or "text", theme=_CODE_THEME, word_wrap=True)
        return indented(rendered(code, width - 2), span("▏ ", "bright_black"))
    rows = rendered(_Prose(text), width)
    filled = [number for number, row in enumerate(rows) if any(part.text.strip() for part in row)]
    return rows[filled[0] : filled[-1] + 1] if filled else [[span(text.strip())]]


def _pieces(lines: Iterator[str]) -> Iterator[_Piece]:
    """Cuts Markdown before each fence and unindented paragraph, and now and then within a long list."""
    held: list[str] = []
    gap = True
    for line in lines:
        fence = _FENCE.match(line)
        new_paragraph = bool(held and not held[-1].strip() and line[:1].strip())
        if fence or new_paragraph or (len(held) >= _PIECE_LINES and _ITEM.match(line)):
            yield _Piece("\n".join(held), None, gap)
            held, gap = [], bool(fence or new_paragraph)
        if fence:
            yield from _code_pieces(lines, fence[1], fence[2])
        else:
            held.append(line)
    yield _Piece("\n".join(held), None, gap)


def _code_pieces(lines: Iterator[str], fence: str, language: str) -> Iterator[_Piece]:
    """Splits a long code block, preferably at a blank line outside a string, so highlighting can restart."""
    held: list[str] = []
    gap, in_string = True, False
    for line in lines:
        if line.lstrip().startswith(fence) and not line.strip().strip(fence[0]):
            break
        at_pause = len(held) >= _PIECE_LINES and not held[-1].strip() and not in_string
        if at_pause or len(held) >= _MOST_CODE_LINES:
            yield _Piece("\n".join(held), language, gap)
            held, gap = [], False
        held.append(line)
        in_string ^= line.count('"""') % 2 == 1
    yield _Piece("\n".join(held), language, gap)
