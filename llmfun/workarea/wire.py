"""Streams files to and from the worker, as the records that its protocol defines."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager

from llmfun.changes.blobs import CHUNK_BYTES, BlobStore, naming
from llmfun.changes.snapshot import Delta
from llmfun.errors import WorkerLost
from llmfun.sandbox.base import Channel, Sandbox
from llmfun_worker.protocol import (
    REMOVED,
    FileRecord,
    FileRecordReader,
    ProtocolError,
    ReplyT,
    WorkerReply,
    WorkerRequest,
    record_header,
)

_DEADLINE_SECONDS = 900


class ProtocolViolation(WorkerLost):
    """The worker sent something that the protocol does not allow."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The worker sent {what}, so nothing that it sent was kept.")


@asynccontextmanager
async def opened(sandbox: Sandbox, request: WorkerRequest[ReplyT]) -> AsyncIterator[Channel[ReplyT]]:
    try:
        async with sandbox.open(request) as channel, asyncio.timeout(_DEADLINE_SECONDS):
            yield channel
    except TimeoutError as error:
        text = f"The worker did not finish {request.operation} in {_DEADLINE_SECONDS} seconds."
        raise WorkerLost(text) from error


async def upload(sandbox: Sandbox, request: WorkerRequest[ReplyT], pieces: Iterator[bytes]) -> ReplyT:
    """Streams `pieces` to a worker operation. They are produced on a thread, as that may read the disk."""
    async with opened(sandbox, request) as channel:
        while batch := await asyncio.to_thread(_batch, pieces):
            await channel.send(batch)
        await channel.end_input()
        return await channel.reply()


def _batch(pieces: Iterator[bytes]) -> bytes:
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + len(piece)) >= CHUNK_BYTES:
            break
    return b"".join(taken)


def file_records(
    kind: str, path: str, chunks: Iterable[bytes] = (), digest: bytes = b"", modified_ns: int = 0
) -> Iterator[bytes]:
    rest = iter(chunks)
    chunk: bytes | None = next(rest, b"")
    while chunk is not None:
        following = next(rest, None)
        yield record_header(kind, path, len(chunk), following is not None, digest, modified_ns)
        yield chunk
        chunk = following


def delta_records(delta: Delta, blobs: BlobStore, times: Mapping[str, int]) -> Iterator[bytes]:
    """Yields a delta's records. Removals come first, as they may make room for a folder."""
    for path in [path for path, entry in delta.items() if not entry]:
        yield from file_records(REMOVED, path)
    for path, entry in delta.items():
        if entry:
            with naming(path):
                yield from file_records(
                    entry.kind, path, blobs.chunks(entry.digest), entry.digest, times[path]
                )


async def read_records(channel: Channel[WorkerReply]) -> AsyncIterator[FileRecord]:
    reader = FileRecordReader()
    try:
        async for piece in channel:
            for record in reader.feed(piece):
                yield record
        reader.end()
    except ProtocolError as error:
        raise ProtocolViolation(str(error)) from error
