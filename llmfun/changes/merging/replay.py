"""Repeats an edit of the agent's on another version of its own text, after the user took something back."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from llmfun.changes.diffing.lines import Lines, compare, merge_text, split

_WORD = re.compile(rb"\w+|\S")


class _Splice(NamedTuple):
    start: int
    end: int
    text: bytes


class _Marked(NamedTuple):
    """A conflict's lines, markers included. The agent's side ends at `divider`."""

    start: int
    divider: int
    end: int


def replay_text(seen: bytes, current: bytes, left: bytes, labels: tuple[str, str]) -> tuple[bytes, bool]:
    """Makes in `current` the edit that led from `seen` to `left`. Returns what `merge_text` does.

    Unlike a merge it lets changes touch, since the lines next to the edit may be just those that the user
    took back. It also drops the resolution of a conflict that `current` does not have.
    """
    old = split(seen)
    edit = _splices(old, split(left))
    for marked in _conflicts(old):
        if b"".join(old[marked.start : marked.end]) not in current:
            edit = list(_without_resolution(edit, marked, old))
    # The sort is stable, so at one place the lines that were there come before the new ones.
    both = sorted(dict.fromkeys([*_splices(old, split(current)), *edit]), key=lambda each: each[:2])
    pieces: list[bytes] = []
    done = 0
    for start, end, text in both:
        if start < done:
            return merge_text(seen, current, left, labels)
        pieces += [*old[done:start], text] if text else old[done:start]
        done = end
    pieces += old[done:]
    if all(piece.endswith(b"\n") for piece in pieces[:-1]):
        return b"".join(pieces), True
    return merge_text(seen, current, left, labels)


def _splices(old: Lines, new: Lines) -> list[_Splice]:
    return [_Splice(start, end, b"".join(new[first:last])) for start, end, first, last in compare(old, new)]


def _conflicts(lines: Lines) -> Iterator[_Marked]:
    start = divider = -1
    for number, line in enumerate(map(bytes.rstrip, lines)):
        if line == b"<<<<<<< agent":
            start = number
        elif line == b"=======" and divider <= start:
            divider = number
        elif line == b">>>>>>> project" and 0 <= start < divider:
            yield _Marked(start, divider, number + 1)
            start = -1


def _without_resolution(edit: list[_Splice], marked: _Marked, old: Lines) -> Iterator[_Splice]:
    """Drops what only chooses among a conflict's words. New work in or around the conflict stays."""
    inside = [each for each in edit if marked.start <= each.start and each.end <= marked.end]
    if not any(each.start == marked.start < each.end for each in inside):
        yield from edit  # The markers are still there.
        return
    words = set(_WORD.findall(b"".join(old[marked.start : marked.end])))
    is_new = {each: not words.issuperset(_WORD.findall(each.text)) for each in inside}
    for each in edit:
        if each not in is_new or each.start == marked.end or each.end == marked.start:
            yield each
        elif is_new[each] and each.start >= marked.divider:
            yield _Splice(marked.end, marked.end, each.text)
        elif is_new[each] and each.end <= marked.start + 1:
            yield _Splice(marked.start, marked.start, each.text)
        elif is_new[each]:
            yield each
