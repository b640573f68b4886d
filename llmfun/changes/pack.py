"""The records in the content store's pack: each is a mark, a SHA-256, a size, and then the bytes."""

import hashlib
import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

_MARK = b"\xf7blob\x00\x9c\x1e"  # Lets a rebuild find the next record after a damaged one.
_HEAD = struct.Struct(">8s32sQ")
RECORD_OVERHEAD = _HEAD.size

Places = dict[bytes, tuple[int, int]]  # Offset and size, by digest.


class Writer:
    """Appends the contents that `stored` lacks. Each method returns the digest."""

    def __init__(self, pack: BinaryIO, stored: Places) -> None:
        self._pack = pack
        self._stored = stored
        self._end = pack.seek(0, os.SEEK_END)
        self.added: Places = {}

    def add(self, data: bytes) -> bytes:
        digest = hashlib.sha256(data).digest()
        if digest not in self._stored and digest not in self.added:
            self._pack.write(_HEAD.pack(_MARK, digest, len(data)))
            self._pack.write(data)
            self._note(digest, len(data))
        return digest

    def add_chunks(self, chunks: Iterator[bytes]) -> bytes:
        first, second = next(chunks, b""), next(chunks, None)
        return self.add(first) if second is None else self._add_large(chain((first, second), chunks))

    def _add_large(self, chunks: Iterable[bytes]) -> bytes:
        found, size = hashlib.sha256(), 0
        self._pack.write(bytes(_HEAD.size))
        for chunk in chunks:
            found.update(chunk)
            size += self._pack.write(chunk)
        digest = found.digest()
        self._pack.seek(self._end)
        if digest in self._stored or digest in self.added:
            self._pack.truncate()
        else:
            self._pack.write(_HEAD.pack(_MARK, digest, size))
            self._note(digest, size)
            self._pack.seek(self._end)
        return digest

    def _note(self, digest: bytes, size: int) -> None:
        self.added[digest] = (self._end + _HEAD.size, size)
        self._end += _HEAD.size + size


def intact_records(pack: mmap.mmap) -> Iterator[tuple[bytes, tuple[int, int]]]:
    position = 0
    while 0 <= (position := pack.find(_MARK, position)) <= len(pack) - _HEAD.size:
        _, digest, size = _HEAD.unpack_from(pack, position)
        start = position + _HEAD.size
        with memoryview(pack)[start : start + size] as data:
            intact = len(data) == size and hashlib.sha256(data).digest() == digest
        if intact:
            yield digest, (start, size)
        position = start + size if intact else position + 1
