"""The records in which files travel to and from the host. `workarea/wire.py` is the other end."""

import io
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from llmfun_worker.runtime.operations import Call

FILE, EXECUTABLE, LINK, REMOVED = b"f", b"x", b"l", b"-"
LEFT_OUT, NO_LONGER_LEFT_OUT, QUESTION = b"!", b"~", b"?"
IGNORED, WANTED, REFUSED = range(3)  # The answers to a question.
CHUNK_BYTES = 1 << 20
_HEAD = struct.Struct(">c?HI32s")
_BATCH_BYTES = 256 << 10


class Record(NamedTuple):
    kind: bytes
    path: str
    data: bytes
    more: bool  # The next record continues this file.
    digest: bytes


class Records:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._input: io.BufferedReader[_Input] | None = None
        self._output = bytearray()

    def __iter__(self) -> Iterator[Record]:
        while head := self.read(_HEAD.size):
            kind, more, path_bytes, data_bytes, digest = _HEAD.unpack(head)
            yield Record(kind, os.fsdecode(self.read(path_bytes)), self.read(data_bytes), more, digest)

    def read(self, size: int) -> bytes:
        self._input = self._input or io.BufferedReader(_Input(self._call), _BATCH_BYTES)
        return self._input.read(size)

    def send(self, kind: bytes, path: str, data: bytes = b"", *, more: bool = False) -> None:
        name = os.fsencode(path)
        self._output += _HEAD.pack(kind, more, len(name), len(data), b"") + name
        self._output += data
        if len(self._output) >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._output:
            self._call.write(bytes(self._output))
            self._output.clear()


class _Input(io.RawIOBase):
    def __init__(self, call: Call) -> None:
        self._call = call
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._call.read())
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
