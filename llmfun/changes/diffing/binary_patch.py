"""Writes git's binary patch format, which can carry any change in printable characters."""

import base64
import struct
import zlib
from collections.abc import Iterator

from llmfun.changes.diffing.readable import common_ends

_HEADING = b"GIT binary patch\n"
_LINE_BYTES = 52
_LENGTHS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_MIN_SHARED = 1024  # A delta that saves less is not worth its instructions.
_MAX_COPY, _MAX_INSERT = 0xFFFFFF, 0x7F


def binary_patch(old: bytes, new: bytes) -> bytes:
    """Returns the change and then its reverse, which `git apply -R` needs."""
    head, tail = common_ends(old, new)
    if head + tail < _MIN_SHARED:
        hunks = [_hunk(b"literal", new), _hunk(b"literal", old)]
    else:
        hunks = [_hunk(b"delta", b"".join(_delta(*pair, head, tail))) for pair in ((old, new), (new, old))]
    return b"".join([_HEADING, *hunks])


def has_binary_part(patch: bytes) -> bool:
    """Returns True if the patch packs a file's contents, so that a search of its text would miss them."""
    return b"\n" + _HEADING in patch


def _delta(source: bytes, target: bytes, head: int, tail: int) -> Iterator[bytes]:
    """Yields instructions that copy the source's two ends, and insert what the target has between them."""
    yield from (_size(len(source)), _size(len(target)))
    yield from _copies(0, head)
    between = target[head : len(target) - tail]
    for start in range(0, len(between), _MAX_INSERT):
        piece = between[start : start + _MAX_INSERT]
        yield bytes([len(piece)]) + piece
    yield from _copies(len(source) - tail, len(source))


def _copies(start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, _MAX_COPY):
        yield struct.pack("<BII", 0xFF, offset, min(end - offset, _MAX_COPY))[:-1]


def _size(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _size(number >> 7)


def _hunk(kind: bytes, data: bytes) -> bytes:
    packed = zlib.compress(data, 1)
    pieces = (packed[start : start + _LINE_BYTES] for start in range(0, len(packed), _LINE_BYTES))
    lines = (b"%c%s\n" % (_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"%s %d\n%s\n" % (kind, len(data), b"".join(lines))
