"""The wire protocol, and the only module that the host shares with the worker.

A frame is a header (kind, channel, length) and a payload. The host opens one channel per operation.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct(">BII")
CREDIT = struct.Struct(">I")
WINDOW_SIZE = struct.Struct(">HH")  # A terminal's rows and columns.

MAX_DATA = 256 << 10  # A write up to this size arrives as one piece.
MAX_MESSAGE = 32 << 20
WINDOW = 2 << 20  # What one side may send on a channel before the other has consumed any of it.
CONTROL = 0  # The channel of the heartbeat, and of the reply with which the worker greets the host.

# The first byte of each piece on a command's or a terminal's channel.
STDOUT, STDERR, KEYS, RESIZE = b"o", b"e", b"k", b"r"

TOOLBOX = "/.llmfun"
TOOLBOX_LOADER = (f"{TOOLBOX}/lib/ld.so", "--library-path", f"{TOOLBOX}/lib")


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


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes


def encode(kind: Kind, channel: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, channel, len(payload)) + payload


def cost(payload: bytes) -> int:
    """The credit that a data frame uses. The surcharge bounds the memory that tiny frames can pin."""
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
                _check(kind, length)
                end = start + HEADER.size + length
                if end > len(view):
                    break
                frames.append(Frame(kind, channel, bytes(view[end - length : end])))
                start = end
        del self._buffer[:start]
        return frames


def _check(kind: int, length: int) -> None:
    if kind not in _LIMITS:
        raise ProtocolError(f"a frame of unknown kind {kind}")
    if length > _LIMITS[kind]:
        raise ProtocolError(f"an oversized frame of {length:,} bytes")
