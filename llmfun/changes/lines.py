"""Compares and merges texts by line. Lines are bytes and keep their endings, so no encoding is assumed."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from io import BytesIO
from typing import NamedTuple

Lines = Sequence[bytes]
MAX_TEXT_BYTES = 16 << 20
_MAX_COMPARISONS = 250_000
_MAX_DEPTH = 24
_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


class LineChange(NamedTuple):
    """Lines `start` to `end` of the old text become lines `new_start` to `new_end` of the new one."""

    start: int
    end: int
    new_start: int
    new_end: int


def is_text(data: bytes) -> bool:
    return len(data) <= MAX_TEXT_BYTES and b"\0" not in data


def has_markers(data: bytes) -> bool:
    return _MARKER.search(data) is not None


def split(data: bytes) -> list[bytes]:
    """Splits a text into lines. Only LF ends one, as in git."""
    return BytesIO(data).readlines()


def compare(old: Lines, new: Lines) -> list[LineChange]:
    """Returns a patience diff. `difflib` is quadratic or worse, so it gets only the small gaps left."""
    return list(_compare(old, new, LineChange(0, len(old), 0, len(new)), _MAX_DEPTH))


def _compare(old: Lines, new: Lines, span: LineChange, depth: int) -> Iterator[LineChange]:
    span = start, end, new_start, new_end = _trim(old, new, span)
    if start == end or new_start == new_end:
        yield from [span] if start < end or new_start < new_end else []
    elif depth and (anchors := _anchors(old, new, span)):
        for line, new_line in (*anchors, (end, new_end)):
            if line > start or new_line > new_start:
                yield from _compare(old, new, LineChange(start, line, new_start, new_line), depth - 1)
            start, new_start = line + 1, new_line + 1
    elif (end - start) * (new_end - new_start) <= _MAX_COMPARISONS:
        for tag, a, b, c, d in SequenceMatcher(None, old[start:end], new[new_start:new_end]).get_opcodes():
            if tag != "equal":
                yield LineChange(start + a, start + b, new_start + c, new_start + d)
    else:
        yield span


def _trim(old: Lines, new: Lines, span: LineChange) -> LineChange:
    start, end, new_start, new_end = span
    while start < end and new_start < new_end and old[start] == new[new_start]:
        start, new_start = start + 1, new_start + 1
    while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    return LineChange(start, end, new_start, new_end)


def _anchors(old: Lines, new: Lines, span: LineChange) -> list[tuple[int, int]]:
    """Returns the longest common subsequence of the lines that are unique on each side, as index pairs."""
    places = _unique(new, span.new_start, span.new_end)
    pairs = [(n, places[line]) for line, n in _unique(old, span.start, span.end).items() if line in places]
    tails: list[int] = []
    lengths = []
    for _, new_line in pairs:
        length = bisect_left(tails, new_line)
        tails[length : length + 1] = [new_line]
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(run) - 1:
            run.append(pair)
    return run[::-1]


def _unique(lines: Lines, start: int, end: int) -> dict[bytes, int]:
    counts = Counter(lines[start:end])
    return {lines[number]: number for number in range(start, end) if counts[lines[number]] == 1}


def merge_text(ancestor: bytes, ours: bytes, theirs: bytes, labels: tuple[str, str]) -> tuple[bytes, bool]:
    """Returns the merged text, and True if it has no conflict. As in git, adjacent changes conflict."""
    old, sides = split(ancestor), (split(ours), split(theirs))
    merged: list[bytes] = []
    done, clean = 0, True
    for start, end, changes in _overlaps(compare(old, sides[0]), compare(old, sides[1])):
        versions = [_version(side, own, start, end) for side, own in zip(sides, changes, strict=True) if own]
        agreed = versions[0] == versions[-1]
        merged += [*old[done:start], versions[0] if agreed else _marked(versions[0], versions[1], labels)]
        done, clean = end, clean and agreed
    return b"".join([*merged, *old[done:]]), clean


def _overlaps(
    *sides: list[LineChange],
) -> Iterator[tuple[int, int, tuple[list[LineChange], list[LineChange]]]]:
    """Groups overlapping or adjacent changes, and yields each group with its range of old lines."""
    group: tuple[list[LineChange], list[LineChange]] = ([], [])
    start = end = -1
    for change, side in sorted((each, number) for number in (0, 1) for each in sides[number]):
        if change.start > end:
            if end >= 0:
                yield start, end, group
            start, group = change.start, ([], [])
        group[side].append(change)
        end = max(end, change.end)
    if end >= 0:
        yield start, end, group


def _version(side: Lines, changes: list[LineChange], start: int, end: int) -> bytes:
    first, last = changes[0], changes[-1]
    return b"".join(side[first.new_start - (first.start - start) : last.new_end + (end - last.end)])


def _marked(ours: bytes, theirs: bytes, labels: tuple[str, str]) -> bytes:
    ending = b"\r\n" if b"\r\n" in ours + theirs else b"\n"
    parts = [f"<<<<<<< {labels[0]}".encode(), ours, b"=======", theirs, f">>>>>>> {labels[1]}".encode()]
    return b"".join(part if part.endswith(b"\n") else part + ending for part in parts if part)
