"""Sends files to the host as records, and reads the records that it sends."""

import hashlib
import math
import os
import stat
from collections.abc import Iterator

from llmfun_worker.protocol import (
    EXECUTABLE,
    FILE,
    LINK,
    MAX_RECORD_DATA,
    QUESTION,
    FileRecord,
    FileRecordReader,
    record_header,
)
from llmfun_worker.runtime.calls import Call

PATHS_AT_ONCE = 128  # A path is at most 4 KiB, so this many fit in one record.
_BATCH_BYTES = 256 << 10


def received_records(call: Call) -> Iterator[FileRecord]:
    reader = FileRecordReader(max_data=math.inf)
    while piece := call.read():
        yield from reader.feed(piece)
    reader.end()


class RecordSender:
    """Sends records in batches. Call `flush` after the last one."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._batch = bytearray()

    def send(self, kind: str, path: str, data: bytes = b"", *, more: bool = False) -> None:
        self._batch += record_header(kind, path, len(data), more)
        self._batch += data
        if len(self._batch) >= _BATCH_BYTES:
            self.flush()

    def send_file(self, kind: str, name: str, chunks: Iterator[bytes]) -> bytes:
        """Sends a file as records, and returns its identity."""
        chunk, digest = next(chunks, b""), hashlib.sha256()
        for following in chunks:
            self.send(kind, name, chunk, more=True)
            digest.update(chunk)
            chunk = following
        self.send(kind, name, chunk)
        digest.update(chunk)
        return kind.encode() + digest.digest()

    def flush(self) -> None:
        self._call.write(bytes(self._batch))
        self._batch.clear()

    def ask(self, paths: list[str]) -> bytes:
        """Asks the host whether to track each new path. Returns one answer byte per path."""
        self.send(QUESTION, "", os.fsencode("\0".join(paths)))
        self.flush()
        answers = b""
        while len(answers) < len(paths) and (piece := self._call.read()):
            answers += piece
        return answers


def chunks_of(path: str, found: os.stat_result) -> Iterator[bytes]:
    """Yields a file's bytes or a link's target. It stops at the size in `found`, even if the file grew."""
    if stat.S_ISLNK(found.st_mode):
        yield os.fsencode(os.readlink(path))
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        remaining = found.st_size
        while remaining and (chunk := os.read(descriptor, min(remaining, MAX_RECORD_DATA))):
            remaining -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def kind_of(found: os.stat_result) -> str | None:
    if stat.S_ISREG(found.st_mode):
        return EXECUTABLE if found.st_mode & stat.S_IXUSR else FILE
    return LINK if stat.S_ISLNK(found.st_mode) else None
