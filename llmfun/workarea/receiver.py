"""Takes in the files that a worker sends, for a scan, a commit or a copy."""

import os
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

from llmfun.changes.blobs import CHUNK_BYTES, BlobStore
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, TreeEntry
from llmfun.changes.storage import store_errors
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.project.paths import flaw, shown
from llmfun.workarea.wire import ProtocolViolation
from llmfun_worker.protocol import (
    LEFT_OUT,
    NO_ROOM,
    REMOVED,
    SPECIAL,
    TOO_LARGE,
    UNREADABLE,
    FileRecord,
)

_MAX_LINK_BYTES = 4096
_REASONS = {
    SPECIAL: "it is a special file",
    UNREADABLE: "it cannot be read",
    TOO_LARGE: "it is over workareaConfig.maxFileMb",
    NO_ROOM: "one step wrote more than workareaConfig.maxProjectMb, or the content store is full",
}


class _Spooled(NamedTuple):
    kind: str
    start: int
    size: int


class FileReceiver:
    """Receives files from an untrusted worker, validating them and limiting their size and number.

    They are buffered in a temporary file, so that a slow worker never holds the blob store's lock.
    """

    def __init__(self, changes: ChangeSet) -> None:
        limits = changes.config.workarea_config
        self.max_file_bytes, self.max_bytes = limits.max_file_mb * MEGABYTE, limits.max_project_mb * MEGABYTE
        self.removed: set[str] = set()
        self.left_out: dict[str, str] = {}
        self.links: dict[str, str] = {}
        self._store_dir, self._max_files = changes.project.store_dir, limits.max_files
        self._files: dict[str, _Spooled] = {}
        self._unfinished: str | None = None
        self._spool = SpooledTemporaryFile(8 * CHUNK_BYTES, dir=str(self._store_dir))  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def __len__(self) -> int:
        return len(self._files) + len(self.removed) + len(self.left_out)

    @property
    def paths(self) -> list[str]:
        return list(self._files)

    def take(self, record: FileRecord) -> None:
        kind, path = record.kind, record.path
        if self._unfinished not in (None, path):
            raise ProtocolViolation("part of a file")
        if problem := flaw(path) if (kind, path) != (LEFT_OUT, ".") else None:
            raise ProtocolViolation(f"the path {shown(path[:200])} ({problem})")
        # The limit is doubled, since a scan may remove as many files as it adds.
        if len(self) > 2 * self._max_files:
            raise ProtocolViolation("more paths than workareaConfig.maxFiles allows")
        if kind in (FILE, EXECUTABLE, LINK):
            self._take_contents(record)
            return
        self.drop(path)
        if kind == REMOVED:
            self.removed.add(path)
        elif kind == LEFT_OUT and record.data in _REASONS:
            self.left_out[path] = _REASONS[record.data]
        else:
            raise ProtocolViolation("a record of an unknown kind")

    def drop(self, path: str) -> None:
        self._files.pop(path, None)
        self.links.pop(path, None)
        self._unfinished = None

    def end(self) -> None:
        if self._unfinished is not None:
            raise ProtocolViolation("part of a file")

    def store(self, blobs: BlobStore) -> dict[str, TreeEntry]:
        if not self._files:
            return {}
        with blobs.writing() as writer:
            return {
                p: TreeEntry(file.kind, writer.add_chunks(self._chunks(file)))
                for p, file in self._files.items()
            }

    def _take_contents(self, record: FileRecord) -> None:
        kind, path, data, more, *_ = record
        if not self._unfinished:
            self.drop(path)
        file = self._files.get(path, _Spooled(kind, self._spool.tell(), 0))
        file = self._files[path] = file._replace(size=file.size + len(data))
        if file.size > self.max_file_bytes or file.start + file.size > self.max_bytes:
            raise ProtocolViolation("more bytes than workareaConfig.maxFileMb or maxProjectMb allows")
        if kind != file.kind or (kind == LINK and (more or len(data) > _MAX_LINK_BYTES)):
            raise ProtocolViolation("a malformed link")
        if kind == LINK:
            self.links[path] = os.fsdecode(data)
        with store_errors(self._store_dir):
            self._spool.write(data)
        self._unfinished = path if more else None

    def _chunks(self, file: _Spooled) -> Iterator[bytes]:
        self._spool.seek(file.start)
        for done in range(0, file.size, CHUNK_BYTES):
            yield self._spool.read(min(CHUNK_BYTES, file.size - done))
