"""Cuts a text into chunks that fit a token limit: prose at its headings, and code at its definitions."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

from llmfun.rag.documents.layout import parts_in
from llmfun.rag.records import Chunk, passage

_PROSE_SUFFIXES = {"", ".md", ".markdown", ".mdx", ".rst", ".txt", ".text", ".adoc"}
_NAME_LENGTH = 60
_LINE_LENGTH = 300  # Only this much of a line is matched, so minified code cannot slow the patterns.

_HEADING = re.compile(r" {0,3}(#{1,6}|={1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r"([=\-~^])\1{2,}\s*")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")

_MODIFIERS = (
    r"(?:(?:export|default|declare|public|private|protected|internal|static|final|abstract|sealed|open|data"
    r"|override|async|unsafe|local|inline|partial|suspend|typedef|const"
    r"|extern(?: \"C\")?|pub(?:\(\w+\))?) +)*"
)
_KEYWORDS = (
    "def|defp|defmodule|class|fn|fun|func|function|sub|proc|struct|enum|union|trait|impl|interface|protocol"
    "|extension|object|record|module|mod|namespace|type|macro_rules!"
)
_STATEMENTS = "if|else|elif|for|foreach|while|switch|catch|return|with|new|await|throw|case|using"
_DEFINITIONS = (
    re.compile(rf"{_MODIFIERS}(?:{_KEYWORDS})(?:<[^>]*>|\*)? +(?:\([^)]*\) *)?([\w$.:]*[\w$])"),
    re.compile(
        rf"{_MODIFIERS}(?:const|let|var) +([\w$]+)[^=]*= *(?:async *)?(?:function|(?:\(.*\).*|\w+ *)=>)"
    ),
    re.compile(r"(?i:create +(?:or +replace +)?(?:table|view|function|procedure|trigger)) +([\w.]+)"),
    # The C family and the shell: perhaps a type, then a name, its parameters, and an opening brace.
    re.compile(
        rf"(?!(?:{_STATEMENTS})\b)(?:[\w:<>,\[\]*&?]++ ++)*+[*&]*([\w:~$]++)\([^;=\"'()]*+\)[^;=()]*\{{\s*$"
    ),
)
_PREAMBLE = ("@", "#", "//", "/*", "*", "--", "template", "[")

# A tokenizer may count a long blob as one unknown token, so length is limited too.
_MAX_CHARACTERS_PER_TOKEN = 8
_SHORT_CODE = 60  # Characters. A shorter line of code joins the next section.
_MAX_DEPTH = 8
_BREAKS = ("\n\n", ".\n", "\n", ". ", "。", " ")


@dataclass(frozen=True, slots=True)
class Mark:
    """A section starts at character `offset`, and lasts until a mark of the same or a lower `depth`."""

    offset: int
    depth: int
    name: str


def is_prose(title: str) -> bool:
    return PurePath(title).suffix.lower() in _PROSE_SUFFIXES


def outline(text: str, *, prose: bool) -> list[Mark]:
    lines = text.split("\n")
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    found = (_headings if prose else _definitions)([line[:_LINE_LENGTH] for line in lines])
    return [Mark(offsets[number], depth, name[:_NAME_LENGTH]) for number, depth, name in found]


def _headings(lines: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    fence = ""
    for number, line in enumerate(lines):
        if fence:
            fence = "" if line.strip().startswith(fence) and not line.strip(f" \t{fence[0]}") else fence
        elif heading := _HEADING.match(line):
            yield number, len(heading[1]), heading[2].rstrip("#= \t")
        elif _is_underlined(lines, number):
            yield number - 1, "=-~^".index(line[0]) + 1, lines[number - 1].strip()
        elif opening := _FENCE.match(line):
            fence = opening[1]


def _is_underlined(lines: Sequence[str], number: int) -> bool:
    """Returns True if this line underlines a heading: a single line above it, after a blank line."""
    if number == 0 or not _UNDERLINE.fullmatch(lines[number]):
        return False
    title = lines[number - 1].strip()
    alone = number == 1 or not lines[number - 2].strip()
    is_fence = lines[number][0] == "~" and len(lines[number]) < len(title)
    return bool(title) and alone and not is_fence and not _HEADING.match(title)


def _definitions(lines: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yields each definition's line, depth and name. It starts at the comments and decorators above it."""
    start = 0
    for number, line in enumerate(lines):
        code = line.lstrip()
        if code.endswith(")") and number + 1 < len(lines) and lines[number + 1].strip() == "{":
            code += " {"
        if code and (match := next(filter(None, (pattern.match(code) for pattern in _DEFINITIONS)), None)):
            yield start, len(line) - len(line.lstrip()), match[1]
            start = number + 1
        elif not code.startswith(_PREAMBLE):
            start = number + 1


@dataclass(frozen=True)
class ChunkSize:
    tokens: int
    count: Callable[[str], int]
    overlap_percent: int = 0


class _Span(NamedTuple):
    start: int
    end: int
    label: str


def estimate_tokens(text: str) -> int:
    return len(text.encode()) // 3 + 1


def split(text: str, title: str, limit: ChunkSize, *, document: bool = False) -> list[Chunk]:
    """Cuts `text` into chunks, dropping only white space. Each chunk's label counts toward the limit."""
    newlines = [match.start() for match in re.finditer("\n", text)]
    chunks = []
    spans = _document_spans(text, title, limit) if document else _Splitter(text, title, limit).spans()
    for start, end, label in spans:
        if text[start:end].strip():
            lines = bisect_left(newlines, start) + 1, bisect_left(newlines, end - 1) + 1
            chunks.append(Chunk(start, end, *lines, label, text[start:end]))
    return chunks


def _document_spans(text: str, title: str, limit: ChunkSize) -> Iterator[_Span]:
    """Cuts each part of a converted document by itself, so that no chunk lies on two pages."""
    for offset, part in parts_in(text):
        heading = f"{title} > {part.place}" if part.place else title
        for start, end, label in _Splitter(part.text, heading, limit, prose=True).spans():
            yield _Span(offset + start, offset + end, label)


class _Splitter:
    def __init__(self, text: str, title: str, limit: ChunkSize, *, prose: bool = False) -> None:
        self._text = text
        self._title = title
        self._limit = limit
        self._prose = prose or is_prose(title)

    def spans(self) -> Iterator[_Span]:
        for span in self._sections(0, len(self._text), outline(self._text, prose=self._prose), ()):
            yield self._trimmed(span)

    def _sections(self, start: int, end: int, marks: Sequence[Mark], trail: Sequence[str]) -> Iterator[_Span]:
        """Yields the sections. Prose is cut at every heading, and a definition only if it does not fit."""
        for last, mark, inner in _outermost(marks, end):
            names = [*trail, mark.name] if mark else trail
            if last < end and not inner and self._is_slight(start, last, has_mark=mark is not None):
                continue
            span = _Span(start, last, self._label(names))
            if inner and (self._prose or self._load(span) > 1) and len(names) < _MAX_DEPTH:
                yield from self._sections(start, last, inner, names)
            else:
                yield from self._windows(span)
            start = last

    def _is_slight(self, start: int, end: int, *, has_mark: bool) -> bool:
        """Returns True for a bare heading or a short line of code, which is merged into the next section."""
        text = self._text[start:end].strip()
        if self._prose:
            return not text or (not has_mark and text.startswith("#") and "\n" not in text)
        return len(text) < _SHORT_CODE and "\n" not in text

    def _label(self, names: Sequence[str]) -> str:
        label = " > ".join(filter(None, [self._title, *names]))
        while len(label.encode()) > (share := self._limit.tokens // 3) and self._limit.count(label) > share:
            label = label[len(label) // 4 + 1 :]
        return label

    def _load(self, span: _Span) -> float:
        """Returns the span's size as a multiple of what one chunk can hold."""
        by_length = (span.end - span.start) / (self._limit.tokens * _MAX_CHARACTERS_PER_TOKEN)
        tokens = self._limit.count(passage(span.label, self._text[span.start : span.end].rstrip()))
        return max(by_length, tokens / self._limit.tokens)

    def _windows(self, span: _Span) -> Iterator[_Span]:
        """Cuts a span into parts of about equal size, so that no scrap is left at the end."""
        start, end, label = span
        load = self._load(span)
        if load <= 1:
            yield span
            return
        room = max(int((end - start) / load * 0.95), 1)
        fresh = 1 - self._limit.overlap_percent / 100
        while True:
            parts = 1 + max(math.ceil((end - start - room) / (room * fresh)), 0)
            even = (end - start) / (1 + (parts - 1) * fresh)
            window = self._window(_Span(start, end, label), min(math.ceil(even * 1.15), room))
            yield window
            if window.end == end:
                return
            start = self._overlapping(window)

    def _window(self, rest: _Span, size: int) -> _Span:
        while True:
            window = rest._replace(
                end=self._break(rest.start, size) if size < rest.end - rest.start else rest.end
            )
            if size == 1 or self._load(window) <= 1:
                return window
            size = max((window.end - rest.start) * 4 // 5, 1)

    def _break(self, start: int, size: int) -> int:
        """Returns the best offset to cut at within `size`. A line is cut only if it is too long by itself."""
        for separator in _BREAKS:
            earliest = start + (1 if separator == "\n" else size // 2)
            if (found := self._text.rfind(separator, earliest, start + size)) >= 0:
                return found + len(separator)
        return start + size

    def _overlapping(self, window: _Span) -> int:
        shared = (window.end - window.start) * self._limit.overlap_percent // 100
        separator = "\n" if self._text[window.end - 1] == "\n" else " "
        found = self._text.find(separator, window.end - shared, window.end)
        return window.end if found < 0 else found + 1

    def _trimmed(self, span: _Span) -> _Span:
        """Drops the blank lines around a span, but keeps its first line's indentation."""
        text = self._text[span.start : span.end]
        lead = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
        return span._replace(start=span.start + lead, end=span.start + len(text.rstrip()))


def _outermost(marks: Sequence[Mark], end: int) -> Iterator[tuple[int, Mark | None, list[Mark]]]:
    """Yields each top-level section's end, mark and inner marks. Text before any mark has the mark None."""
    current: Mark | None = None
    inner: list[Mark] = []
    for mark in marks:
        if current and mark.depth > current.depth:
            inner.append(mark)
            continue
        yield mark.offset, current, inner
        current, inner = mark, []
    yield end, current, inner
