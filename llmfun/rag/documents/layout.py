"""The text that is stored for a document, in which a line such as `[page 3]` opens each part.

A hit's location is worked out from those lines, so a database needs no table for it.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

_MARKER = re.compile(r"^\[((?:page|slide|cell) \d+|sheet .*)\]$", re.MULTILINE)
_CELL = re.compile(r"(?<=[\n\t])([A-Z]{1,3}\d+): ")
_LINE_END = re.compile("\r\n|[\r\v\f\x85\u2028\u2029]")
_NOISE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\ud800-\udfff\ufeff]")
# Fonts map these to shapes that nobody types: no-break spaces, radicals, ligatures and Arabic letter forms.
_SHAPES = re.compile("[\xa0\u2f00-\u2fd5\ufb00-\ufb06\ufb50-\ufdef\ufe70-\ufefc]+")
_BLANK_LINES = re.compile(r"\n{3,}")


class Part(NamedTuple):
    """A page, slide, sheet or cell. A format that has none is one part, with an empty `place`."""

    place: str
    text: str


def written(part: Part) -> str:
    """Returns a part as it is stored, or "" if it has no text. Its text cannot pass for a marker."""
    text = _MARKER.sub(r" \g<0>", _cleaned(part.text))
    if not text:
        return ""
    return f"[{one_line(_cleaned(part.place))}]\n{text}\n\n" if part.place else f"{text}\n"


def parts_in(text: str) -> Iterator[tuple[int, Part]]:
    """Yields each part of a stored text, with the offset of its own text."""
    start, place = 0, ""
    for marker in _MARKER.finditer(text):
        yield start, Part(place, text[start : marker.start()])
        start, place = marker.end() + 1, marker[1]
    yield start, Part(place, text[start:])


def location(text: str, start: int, end: int, label: str) -> str:
    """Says where characters `start` to `end` lie in the document. `label` has the headings above them."""
    markers = list(_MARKER.finditer(text, 0, start))
    if not markers:
        return f"section {label.rpartition(' > ')[2]}" if " > " in label else ""
    place = markers[-1][1]
    if not place.startswith("sheet "):
        return place
    opening = max(text.rfind("\n", 0, start), text.rfind("\t", 0, start))  # Of the cell that holds `start`.
    cells = _CELL.findall(text, opening, end)
    if len(cells) > 1:
        return f"{place}, cells {cells[0]} to {cells[-1]}"
    return f"{place}, cell {cells[0]}" if cells else place


def one_line(value: object) -> str:
    return " ".join(str(value).split())


def _cleaned(text: str) -> str:
    text = _NOISE.sub("", _LINE_END.sub("\n", text))
    text = _SHAPES.sub(lambda shapes: unicodedata.normalize("NFKC", shapes[0]), text)
    return _BLANK_LINES.sub("\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip("\n")
