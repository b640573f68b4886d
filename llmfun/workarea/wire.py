"""The records in which files travel to and from the worker. Its `tree_records.py` is the other end."""

import asyncio
import os
import struct
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from llmfun.changes.blobs import CHUNK_BYTES, BlobStore, naming
from llmfun.changes.snapshot import Delta
from llmfun.chat import Json
from llmfun.errors import WorkerLost
from llmfun.sandbox.base import Channel, ReplyT, Sandbox

REMOVED, LEFT_OUT, NO_LONGER_LEFT_OUT, QUESTION = "-", "!", "~", "?"
IGNORED, WANTED, REFUSED = range(3)  # The answers to a question.
_DEADLINE_SECONDS = 900
_HEAD = struct.Struct(">c?HI32s")


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True, strict=True)


class ProtocolViolation(WorkerLost):
    """The worker sent what no honest worker would."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The worker sent {what}, so nothing that it sent was kept.")


class FileRecord(NamedTuple):
    kind: str
    path: str
    data: bytes
    more: bool  # The next record continues this file.


@asynccontextmanager
async def opened(sandbox: Sandbox, operation: str, arguments: Json) -> AsyncIterator[Channel]:
    try:
        async with sandbox.open(operation, arguments) as channel, asyncio.timeout(_DEADLINE_SECONDS):
            yield channel
    except TimeoutError as error:
        raise WorkerLost(f"The worker did not finish {operation} in {_DEADLINE_SECONDS} seconds.") from error


async def upload(
    sandbox: Sandbox, operation: str, arguments: Json, pieces: Iterator[bytes], shape: type[ReplyT]
) -> ReplyT:
    """Runs an operation on a stream. The pieces are made on a thread, as making them may read the disk."""
    async with opened(sandbox, operation, arguments) as channel:
        while batch := await asyncio.to_thread(_batch, pieces):
            await channel.send(batch)
        await channel.end_input()
        return await channel.reply(shape)


def _batch(pieces: Iterator[bytes]) -> bytes:
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + len(piece)) >= CHUNK_BYTES:
            break
    return b"".join(taken)


def file_records(kind: str, path: str, chunks: Iterable[bytes] = (), digest: bytes = b"") -> Iterator[bytes]:
    name, rest = os.fsencode(path), iter(chunks)
    chunk: bytes | None = next(rest, b"")
    while chunk is not None:
        following = next(rest, None)
        yield _HEAD.pack(kind.encode(), following is not None, len(name), len(chunk), digest) + name
        yield chunk
        chunk = following


def delta_records(delta: Delta, blobs: BlobStore) -> Iterator[bytes]:
    """Yields a delta's records. Removals come first, as they may make room for a folder."""
    for path in [path for path, entry in delta.items() if not entry]:
        yield from file_records(REMOVED, path)
    for path, entry in delta.items():
        if entry:
            with naming(path):
                yield from file_records(entry.kind, path, blobs.chunks(entry.digest), entry.digest)


async def read_records(channel: Channel) -> AsyncIterator[FileRecord]:
    buffer = bytearray()
    async for piece in channel:
        buffer += piece
        while len(buffer) >= _HEAD.size:
            kind, more, path_bytes, data_bytes, _ = _HEAD.unpack_from(buffer)
            if data_bytes > CHUNK_BYTES:
                raise ProtocolViolation("an oversized record")
            data = _HEAD.size + path_bytes
            if len(buffer) < data + data_bytes:
                break
            path = os.fsdecode(bytes(buffer[_HEAD.size : data]))
            yield FileRecord(kind.decode("latin-1"), path, bytes(buffer[data : data + data_bytes]), more)
            del buffer[: data + data_bytes]
    if buffer:
        raise ProtocolViolation("half a record")
