"""Receives files from a worker, which is untrusted: every record is checked, and the total is bounded."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

from llmfun.changes.blobs import CHUNK_BYTES, Contents
from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, Entry
from llmfun.changes.storage import store_errors
from llmfun.config.sections.workarea import MEGABYTE, WorkareaConfig
from llmfun.project.paths import flaw, shown
from llmfun.workarea.wire import LEFT_OUT, REMOVED, Nonsense, Record

_MAX_LINK_BYTES = 4096
_REASONS = {
    b"special": "it is a special file",
    b"unreadable": "it cannot be read",
    b"large": "it is over workareaConfig.maxFileMb",
    b"no room": "one step wrote more than workareaConfig.maxProjectMb",
}


class _Spooled(NamedTuple):
    kind: str
    start: int
    size: int


@dataclass(frozen=True)
class Limits:
    files: int
    file_bytes: int
    total_bytes: int

    @classmethod
    def of(cls, config: WorkareaConfig) -> "Limits":
        return cls(config.max_files, config.max_file_mb * MEGABYTE, config.max_project_mb * MEGABYTE)


class Arrivals:
    """Contents wait in a spool, so that a slow worker never holds the content store's lock."""

    def __init__(self, store_dir: Path, limits: Limits) -> None:
        self.removed: set[str] = set()
        self.left_out: dict[str, str] = {}
        self.links: dict[str, str] = {}
        self._store_dir = store_dir
        self._limits = limits
        self._files: dict[str, _Spooled] = {}
        self._unfinished: str | None = None
        self._spool = SpooledTemporaryFile(8 * CHUNK_BYTES, dir=str(store_dir))  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def __len__(self) -> int:
        return len(self._files) + len(self.removed) + len(self.left_out)

    @property
    def paths(self) -> list[str]:
        return list(self._files)

    def take(self, record: Record) -> None:
        kind, path = record.kind, record.path
        if self._unfinished not in (None, path):
            raise Nonsense("part of a file")
        if problem := flaw(path) if (kind, path) != (LEFT_OUT, ".") else None:
            raise Nonsense(f"the path {shown(path[:200])} ({problem})")
        # As many may be removed as added.
        if len(self) > 2 * self._limits.files:
            raise Nonsense("more paths than workareaConfig.maxFiles allows")
        if kind in (FILE, EXECUTABLE, LINK):
            self._take_contents(record)
            return
        self.drop(path)
        if kind == REMOVED:
            self.removed.add(path)
        elif kind == LEFT_OUT and record.data in _REASONS:
            self.left_out[path] = _REASONS[record.data]
        else:
            raise Nonsense("a record of an unknown kind")

    def drop(self, path: str) -> None:
        self._files.pop(path, None)
        self.links.pop(path, None)
        self._unfinished = None

    def end(self) -> None:
        if self._unfinished is not None:
            raise Nonsense("part of a file")

    def store(self, contents: Contents) -> dict[str, Entry]:
        if not self._files:
            return {}
        with contents.writing() as writer:
            return {
                p: Entry(file.kind, writer.add_chunks(self._chunks(file))) for p, file in self._files.items()
            }

    def _take_contents(self, record: Record) -> None:
        kind, path, data, more = record
        if not self._unfinished:
            self.drop(path)
        file = self._files.get(path, _Spooled(kind, self._spool.tell(), 0))
        file = self._files[path] = file._replace(size=file.size + len(data))
        if file.size > self._limits.file_bytes or file.start + file.size > self._limits.total_bytes:
            raise Nonsense("more bytes than workareaConfig.maxFileMb or maxProjectMb allows")
        if kind != file.kind or (kind == LINK and (more or len(data) > _MAX_LINK_BYTES)):
            raise Nonsense("a malformed link")
        if kind == LINK:
            self.links[path] = os.fsdecode(data)
        with store_errors(self._store_dir):
            self._spool.write(data)
        self._unfinished = path if more else None

    def _chunks(self, file: _Spooled) -> Iterator[bytes]:
        self._spool.seek(file.start)
        for done in range(0, file.size, CHUNK_BYTES):
            yield self._spool.read(min(CHUNK_BYTES, file.size - done))
