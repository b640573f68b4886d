"""What travels on the stream between the host and a worker: its settings, frames, and file records."""

import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct(">BII")  # A frame's kind, channel and length. Its payload follows.
CREDIT = struct.Struct(">I")
WINDOW_SIZE = struct.Struct(">HH")  # A terminal's rows and columns.

MAX_DATA = 256 << 10  # A write up to this size is sent as one frame.
MAX_MESSAGE = 32 << 20
WINDOW = 2 << 20  # What one side may send on a channel before the other has consumed any of it.
CONTROL = 0  # The channel for the heartbeat and the worker's greeting.

# The first byte of each piece on a command's or a terminal's channel.
STDOUT, STDERR, KEYS, RESIZE = b"o", b"e", b"k", b"r"

TOOLBOX = "/.llmfun"
TOOLBOX_LOADER = (f"{TOOLBOX}/lib/ld.so", "--library-path", f"{TOOLBOX}/lib")

# The kinds of file record.
FILE, EXECUTABLE, LINK, REMOVED = "f", "x", "l", "-"
LEFT_OUT, NO_LONGER_LEFT_OUT, QUESTION, IGNORED_PATHS = "!", "~", "?", "i"
# Why a file is left out.
SPECIAL, UNREADABLE, TOO_LARGE, NO_ROOM = b"special", b"unreadable", b"large", b"no room"
MAX_IGNORED_PATHS = 100_000  # In one scan.
COMMIT = "c"  # Its path is a key and its data a message. The commit's files follow.
IGNORED, WANTED, REFUSED = range(3)  # The host's answers to a question, one byte for each path in it.
# What a file's status says of it, next to its entry in the host's git index.
GIT_CLEAN, GIT_UNSURE, GIT_MODIFIED = "c", "u", "m"
MAX_RECORD_DATA = 1 << 20  # In a record from the worker.
_RECORD_HEADER = struct.Struct(">c?HI32sq")


class Kind(IntEnum):
    OPEN = 1  # To the worker: JSON with `operation` and `arguments`.
    DATA = 2
    CREDIT = 3
    END = 4  # To the worker: the channel's input is over.
    CANCEL = 5  # To the worker.
    PING = 6  # To the worker.
    REPLY = 7  # To the host: JSON. It ends the channel.
    REFUSAL = 8  # To the host: text. It ends the channel.


_LIMITS: dict[int, int] = {
    Kind.OPEN: MAX_MESSAGE,
    Kind.DATA: MAX_DATA,
    Kind.CREDIT: CREDIT.size,
    Kind.END: 0,
    Kind.CANCEL: 0,
    Kind.PING: 0,
    Kind.REPLY: MAX_MESSAGE,
    Kind.REFUSAL: MAX_DATA,
}


class ProtocolError(Exception):
    """The other side sent something that this protocol does not allow."""


class WorkerSettings(NamedTuple):
    """What a worker is started with. It goes over the stream, so that `docker inspect` shows none of it."""

    root: str
    home: str
    variables: dict[str, str]
    secrets: dict[str, str]  # Each value to mask, and what to show instead.
    limited_folders: tuple[str, ...]
    disk_limit: int
    heartbeat: float
    marker: str | None = None  # A file that is in the workarea if the right folder was mounted.


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes


def encode(kind: Kind, channel: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, channel, len(payload)) + payload


def cost(payload: bytes) -> int:
    """Returns a data frame's flow-control cost. The fixed overhead limits how many tiny frames queue up."""
    return len(payload) + 64


def pieces(data: bytes) -> list[bytes]:
    return [data[start : start + MAX_DATA] for start in range(0, len(data), MAX_DATA)]


class FrameReader:
    """Cuts a byte stream into frames. A bad header is refused before any of its payload is kept."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> list[Frame]:
        self._buffer += data
        frames, start = [], 0
        with memoryview(self._buffer) as view:
            while len(view) - start >= HEADER.size:
                kind, channel, length = HEADER.unpack_from(view, start)
                if kind not in _LIMITS:
                    raise ProtocolError(f"a frame of unknown kind {kind}")
                if length > _LIMITS[kind]:
                    raise ProtocolError(f"an oversized frame of {length:,} bytes")
                end = start + HEADER.size + length
                if end > len(view):
                    break
                frames.append(Frame(kind, channel, bytes(view[end - length : end])))
                start = end
        del self._buffer[:start]
        return frames


class FileRecord(NamedTuple):
    kind: str
    path: str
    data: bytes
    more: bool  # The next record continues this file.
    digest: bytes  # The SHA-256 of the whole file. Only the host fills it in.
    modified_ns: int = 0  # The time to give the file, if any. Below zero, it counts back from now.


def record_header(
    kind: str, path: str, size: int, more: bool = False, digest: bytes = b"", modified_ns: int = 0
) -> bytes:
    """Returns a file record's header and path. The caller appends `size` bytes of data."""
    name = os.fsencode(path)
    return _RECORD_HEADER.pack(kind.encode(), more, len(name), size, digest, modified_ns) + name


class FileRecordReader:
    """Cuts a channel's bytes into file records, and refuses one with more than `max_data` bytes."""

    def __init__(self, max_data: float = MAX_RECORD_DATA) -> None:
        self._max_data = max_data
        self._buffer = bytearray()

    def feed(self, piece: bytes) -> Iterator[FileRecord]:
        buffer = self._buffer
        buffer += piece
        while len(buffer) >= _RECORD_HEADER.size:
            kind, more, path_bytes, data_bytes, digest, modified_ns = _RECORD_HEADER.unpack_from(buffer)
            if data_bytes > self._max_data:
                raise ProtocolError("an oversized record")
            start = _RECORD_HEADER.size + path_bytes
            if len(buffer) < (end := start + data_bytes):
                return
            path, data = os.fsdecode(bytes(buffer[_RECORD_HEADER.size : start])), bytes(buffer[start:end])
            del buffer[:end]
            yield FileRecord(kind.decode("latin-1"), path, data, more, digest, modified_ns)

    def end(self) -> None:
        if self._buffer:
            raise ProtocolError("half a record")
