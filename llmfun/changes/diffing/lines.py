"""Compares and merges texts by line. Lines are bytes and keep their endings, so no encoding is assumed."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from io import BytesIO
from itertools import chain, compress, count
from operator import ne
from typing import NamedTuple

Lines = Sequence[bytes]
MAX_TEXT_BYTES = 16 << 20
_SNIFFED_BYTES = 8000  # As in git.
# One call of the library cannot be interrupted, and takes up to half a second on this many lines.
_WINDOW = 50_000
_MAX_CHANGES = 100_000
_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


class LineChange(NamedTuple):
    """Lines `start` to `end` of the old text become lines `new_start` to `new_end` of the new one."""

    start: int
    end: int
    new_start: int
    new_end: int


def is_text(data: bytes) -> bool:
    """Returns True if the contents can be merged by line."""
    return len(data) <= MAX_TEXT_BYTES and b"\0" not in data[:_SNIFFED_BYTES]


def has_markers(data: bytes) -> bool:
    return _MARKER.search(data) is not None


def split(data: bytes) -> list[bytes]:
    """Splits a text into lines. Only LF ends one, as in git."""
    return BytesIO(data).readlines()


def compare(old: Lines, new: Lines) -> list[LineChange]:
    """Returns the changes that git's own algorithm finds. Past `_MAX_CHANGES`, the rest is one change."""
    rest = _trim(old, new, LineChange(0, len(old), 0, len(new)))
    changes: list[LineChange] = []
    # Most edits end here, which saves the library's slow import.
    while len(changes) < _MAX_CHANGES and _share_a_line(old, new, rest):
        if max(len(old), len(new)) <= _WINDOW:
            return _xdiff(old, new, LineChange(0, len(old), 0, len(new)))
        settled, rest = _next_window(old, new, rest)
        changes += settled
    return [*changes, rest] if rest.start < rest.end or rest.new_start < rest.new_end else changes


def _share_a_line(old: Lines, new: Lines, span: LineChange) -> bool:
    start, end, new_start, new_end = _window(span)
    return not set(old[start:end]).isdisjoint(new[new_start:new_end])


def _window(span: LineChange) -> LineChange:
    start, end, new_start, new_end = span
    return LineChange(start, min(end, start + _WINDOW), new_start, min(new_end, new_start + _WINDOW))


def _next_window(old: Lines, new: Lines, span: LineChange) -> tuple[list[LineChange], LineChange]:
    """Compares the start of a long span. Returns the changes there, and the span that is left."""
    window = _window(span)
    changes = _xdiff(old, new, window)
    if window == span:
        return changes, LineChange(span.end, span.end, span.new_end, span.new_end)
    # What lies near the window's end may be an effect of the cut, so the next window looks at it again.
    near = [c for c in changes if max(c.end - span.start, c.new_end - span.new_start) > _WINDOW * 3 // 4]
    start, new_start = (near[0].start, near[0].new_start) if near else (window.end, window.new_end)
    if max(start - span.start, new_start - span.new_start) < _WINDOW // 8:
        near, start, new_start = near[1:], near[0].end, near[0].new_end
    rest = _trim(old, new, LineChange(start, span.end, new_start, span.new_end))
    return changes[: len(changes) - len(near)], rest


def _xdiff(old: Lines, new: Lines, span: LineChange) -> list[LineChange]:
    """Runs libgit2's copy of git's algorithm. It sees only a number for each line, and no repository."""
    from pygit2 import Patch

    sides = old[span.start : span.end], new[span.new_start : span.new_end]
    numbers = dict(zip(chain(*sides), _numbers(sum(map(len, sides)).bit_length()), strict=False))
    before, after = (b"".join(map(numbers.__getitem__, lines)) for lines in sides)
    changes = []
    for hunk in Patch.create_from(before, after, context_lines=0).hunks:
        # A hunk counts from 1, but names the line before a side that is empty.
        start = span.start + hunk.old_start - bool(hunk.old_lines)
        new_start = span.new_start + hunk.new_start - bool(hunk.new_lines)
        changes.append(LineChange(start, start + hunk.old_lines, new_start, new_start + hunk.new_lines))
    return changes


@cache
def _numbers(bits: int) -> list[bytes]:
    return [b"%d\n" % number for number in range(1 << bits)]


def _trim(old: Lines, new: Lines, span: LineChange) -> LineChange:
    start, end, new_start, new_end = span
    before, after = old[start:end], new[new_start:new_end]
    most = min(len(before), len(after))
    head = next(compress(count(), map(ne, before, after)), most)
    tail = min(next(compress(count(), map(ne, reversed(before), reversed(after))), most), most - head)
    return LineChange(start + head, end - tail, new_start + head, new_end - tail)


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
    """Puts markers around the lines that differ. Those that both sides begin or end with stay outside."""
    ending = b"\r\n" if b"\r\n" in ours + theirs else b"\n"
    own, other = split(ours), split(theirs)
    start, end, _, other_end = _trim(own, other, LineChange(0, len(own), 0, len(other)))
    parts = [
        *(f"<<<<<<< {labels[0]}".encode(), *own[start:end], b"======="),
        *(*other[start:other_end], f">>>>>>> {labels[1]}".encode()),
    ]
    marked = (part if part.endswith(b"\n") else part + ending for part in parts)
    return b"".join([*own[:start], *marked, *own[end:]])
