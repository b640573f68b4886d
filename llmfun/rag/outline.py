"""Finds where a text's sections begin: at headings in prose, and at definitions in code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import PurePath

_PROSE_SUFFIXES = {"", ".md", ".markdown", ".mdx", ".rst", ".txt", ".text", ".adoc"}
_NAME_LENGTH = 60
_LINE_LENGTH = 300  # What is looked at of a line, which keeps minified code from slowing the patterns.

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
    """Whether the line above stands alone, and this one draws a rule under it."""
    if number == 0 or not _UNDERLINE.fullmatch(lines[number]):
        return False
    title = lines[number - 1].strip()
    alone = number == 1 or not lines[number - 2].strip()
    is_fence = lines[number][0] == "~" and len(lines[number]) < len(title)
    return bool(title) and alone and not is_fence and not _HEADING.match(title)


def _definitions(lines: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The comments and decorators just above a definition belong to it."""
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
