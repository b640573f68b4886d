"""Decides how much of a file's change a person can read, and finds the part that differs."""

import codecs
from typing import NamedTuple

from llmfun.changes.diffing.lines import MAX_TEXT_BYTES

_CONTROLS = bytes({*range(32), 127} - set(b"\t\n\f\r\x1b"))
_LONG_LINE = 100_000
_EXCERPT_CONTEXT = 80
_STEP = 1 << 16


class Readable(NamedTuple):
    """Both versions as text to compare. With a `note`, they are not the files' own bytes."""

    old: bytes
    new: bytes
    note: str = ""


def readable(old: bytes, new: bytes) -> Readable | None:
    """Returns None if the new version is binary, or if too much has changed to show."""
    before, after = as_text(old), as_text(new)
    if after is None or (before is None and not new):
        return None
    notes = []
    if before is None:
        before = b""
        notes.append(f"The old version was {len(old):,} binary bytes.")
    elif before is not old or after is not new:
        which = "The old version" if after is new else "The new version" if before is old else "The file"
        notes.append(f"{which} is in UTF-16.")
    if before and after and (_is_unwieldy(before) or _is_unwieldy(after)):
        head, tail = (max(length - _EXCERPT_CONTEXT, 0) for length in common_ends(before, after))
        before, after = before[head : len(before) - tail], after[head : len(after) - tail]
        notes += [f"The first {head:,} and last {tail:,} bytes are unchanged."] if head or tail else []
    fits = max(len(before), len(after)) <= MAX_TEXT_BYTES
    return Readable(before, after, " ".join(notes)) if fits else None


def is_utf16(data: bytes) -> bool:
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def as_text(data: bytes) -> bytes | None:
    """Returns the data if it is text, marked UTF-16 as UTF-8, or None. A few NULs do not make text binary."""
    if is_utf16(data):
        try:
            return data.decode("utf-16").encode()
        except UnicodeError:
            return None
    if b"\0" not in data:
        return data
    # One random byte in nine is a control code.
    return data if (len(data) - len(data.translate(None, _CONTROLS))) * 16 <= len(data) else None


def common_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Returns how many bytes both begin with, and how many of the rest both end with."""
    head = _common_start(old, new)
    return head, _common_start(old[head:][::-1], new[head:][::-1])


def _common_start(old: bytes, new: bytes) -> int:
    length, most, step = 0, min(len(old), len(new)), _STEP
    while step:
        while length + step <= most and old[length : length + step] == new[length : length + step]:
            length += step
        step //= 2
    return length


def _is_unwieldy(text: bytes) -> bool:
    return len(text) > MAX_TEXT_BYTES or len(text) > _LONG_LINE * (text.count(b"\n") + 1)
