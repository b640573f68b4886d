"""The project's blob store: every version of every file, once, in one append-only pack.

The pack is rewritten only to give space back. The index only says where things are, and is rebuilt
from the pack when it is wrong.
"""

import fcntl
import hashlib
import mmap
import os
import struct
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO
from weakref import finalize

from llmfun import logs
from llmfun.changes.snapshot import TreeEntry
from llmfun.changes.storage import Damaged, FileFormat, flush_to_disk, store_errors
from llmfun.errors import StoreError
from llmfun.project.paths import shown
from llmfun.safefs import locked, set_aside, write_atomically

_MARK = b"\xf7blob\x00\x9c\x1e"  # Lets a rebuild find the next record after a damaged one.
_HEAD = struct.Struct(">8s32sQ")

Spans = dict[bytes, int]  # By digest: offset * `_SPAN_BASE` + size. A pair would take thrice the memory.
_SPAN_BASE = 1 << 64

CHUNK_BYTES = 1 << 20
_PACK = FileFormat("contents", 1)
_INDEX = FileFormat("content-index", 1)
_INDEX_ROW = struct.Struct(">32sQQ")


class PackWriter:
    """Appends blobs that are not yet in `stored` to the pack. Each `add` method returns the digest."""

    def __init__(self, pack: BinaryIO, stored: Spans) -> None:
        self._pack = pack
        self._stored = stored
        self.end = pack.seek(0, os.SEEK_END)
        self.added: Spans = {}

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
        self._pack.seek(self.end)
        if digest in self._stored or digest in self.added:
            self._pack.truncate()
        else:
            self._pack.write(_HEAD.pack(_MARK, digest, size))
            self._note(digest, size)
            self._pack.seek(self.end)
        return digest

    def _note(self, digest: bytes, size: int) -> None:
        self.added[digest] = (self.end + _HEAD.size) * _SPAN_BASE + size
        self.end += _HEAD.size + size


def intact_records(pack: mmap.mmap) -> Iterator[tuple[bytes, int]]:
    position = 0
    while 0 <= (position := pack.find(_MARK, position)) <= len(pack) - _HEAD.size:
        _, digest, size = _HEAD.unpack_from(pack, position)
        start = position + _HEAD.size
        with memoryview(pack)[start : start + size] as data:
            intact = len(data) == size and hashlib.sha256(data).digest() == digest
        if intact:
            yield digest, start * _SPAN_BASE + size
        position = start + size if intact else position + 1


class LostBlob(StoreError):
    """The store no longer has these bytes."""


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the file's path to a `LostBlob` error, since the store knows only hashes."""
    try:
        yield
    except LostBlob as error:
        raise LostBlob(f"{shown(path)}: {error}") from error


def data_of(read: Callable[[bytes], bytes], path: str, entry: TreeEntry | None) -> bytes:
    """Returns an entry's bytes, or b"" if there is none. A `LostBlob` error names the path."""
    with naming(path):
        return read(entry.digest) if entry else b""


class BlobStore:
    """Stores bytes by SHA-256. It is safe across threads and processes."""

    def __init__(self, store_dir: Path) -> None:
        self._folder = store_dir / "contents"
        self._pack, self._index = self._folder / "pack", self._folder / "index"
        self._spans: Spans = {}
        self._index_read = (0, 0)  # The index's inode, and how many bytes of it were read.
        self._threads = threading.RLock()
        self._exclusive = False
        self._descriptor = -1
        self._held = ExitStack()
        self.close = finalize(self, self._held.close)
        self._writes = 0
        self._pins: list[None] = []
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._users = os.open(self._folder / "users.lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._held.callback(os.close, self._users)
        fcntl.flock(self._users, fcntl.LOCK_SH)

    @property
    def pack_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self._pack.stat().st_size
        return 0

    def __contains__(self, digest: bytes) -> bool:
        """Returns True if the store had the blob at the last `refresh`."""
        return digest in self._spans

    def refresh(self) -> None:
        with self._locked():
            self._catch_up()

    def size(self, digest: bytes) -> int:
        return self._span(digest)[1]

    def read(self, digest: bytes) -> bytes:
        try:
            return b"".join(self.chunks(digest))
        except LostBlob:
            # The failure rebuilt the index, which may have found the bytes elsewhere.
            if digest not in self._spans:
                raise
            return b"".join(self.chunks(digest))

    def is_intact(self, digest: bytes) -> bool:
        try:
            return sum(map(len, self.chunks(digest))) == self.size(digest)
        except LostBlob:
            return False

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Yields a blob in chunks. If the hash does not match, raises `LostBlob` instead of the last one."""
        offset, size = self._span(digest)
        found = hashlib.sha256()
        for start in range(0, size or 1, CHUNK_BYTES):
            chunk = os.pread(self._descriptor, min(CHUNK_BYTES, size - start), offset + start)
            found.update(chunk)
            if start + CHUNK_BYTES >= size and found.digest() != digest:
                with self._locked():
                    self._rebuild_index("stored contents did not match their hash")
                raise self._lost()
            yield chunk

    def add(self, data: bytes) -> bytes:
        with self.writing() as writer:
            return writer.add(data)

    @contextmanager
    def writing(self) -> Iterator[PackWriter]:
        """Opens the pack for appending. What is added can be read once the block has ended."""
        with self._locked():
            self._catch_up()
            end, self._writes = self._pack.stat().st_size, self._writes + 1
            try:
                with open(self._pack, "r+b", buffering=CHUNK_BYTES) as pack:
                    writer = PackWriter(pack, self._spans)
                    yield writer
            except BaseException:
                os.truncate(self._pack, end)
                raise
            if writer.added:
                self._append_to_index(writer.added)

    def flush(self) -> None:
        flush_to_disk(self._pack)

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """Keeps every blob for the length of the block, for a writer whose blobs are not yet in a log."""
        self._pins.append(None)
        try:
            yield
        finally:
            self._pins.pop()

    def compact(self, wanted: Callable[[], Collection[bytes]], least: int = 1) -> int | None:
        """Rewrites the pack with only the `wanted` blobs, if that frees at least `least` bytes.

        Returns the bytes freed, or None if the store is in use. `wanted` runs with other processes shut out.
        """
        with self._alone() as is_alone:
            writes = self._writes
            if not is_alone or self._pins:
                return None
            digests = wanted()
            with self._locked():
                if self._pins or writes != self._writes:
                    return None
                self._catch_up()
                if any(digest not in self._spans for digest in digests):
                    self._rebuild_index()  # After a crash, the index may lack the last records.
                kept = [digest for digest in self._spans if digest in digests]
                freed = (
                    self.pack_bytes - len(_PACK.header) - sum(_HEAD.size + self.size(each) for each in kept)
                )
                if freed < least:
                    return 0
                self._rewrite(kept)
                return freed

    def known_size(self, digest: bytes) -> int:
        """Returns a blob's size, or 0 if the store did not have it at the last `refresh`."""
        return self._spans.get(digest, 0) % _SPAN_BASE

    @contextmanager
    def _alone(self) -> Iterator[bool]:
        """Shuts other users out, if there are none. Yields True if so."""
        # Changing a lock drops it for a moment, which is safe only while nobody else can change theirs.
        with self._locked():
            try:
                fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_alone = True
            except BlockingIOError:
                fcntl.flock(self._users, fcntl.LOCK_SH)
                is_alone = False
        try:
            yield is_alone
        finally:
            with self._locked():
                fcntl.flock(self._users, fcntl.LOCK_SH)

    def _rewrite(self, kept: list[bytes]) -> None:
        smaller = self._pack.with_name("pack.new")
        try:
            with open(smaller, "wb", buffering=CHUNK_BYTES) as pack:
                pack.write(_PACK.header)
                writer = PackWriter(pack, {})
                for digest in kept:
                    try:
                        writer.add_chunks(self.chunks(digest))
                    except LostBlob:  # Damaged bytes are dropped, so that they can be stored again.
                        pack.truncate(pack.seek(writer.end))
            flush_to_disk(smaller)
            self._index.unlink()
            smaller.replace(self._pack)
        finally:
            smaller.unlink(missing_ok=True)
        with open(self._pack, "rb") as rewritten:  # Under the same number, as other threads may be reading.
            os.dup2(rewritten.fileno(), self._descriptor, inheritable=False)
        self._write_index(writer.added)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._threads, ExitStack() as stack:
            if not self._exclusive:
                stack.enter_context(store_errors(self._pack))
                stack.enter_context(locked(self._folder / "write.lock"))
                stack.callback(setattr, self, "_exclusive", False)
                self._exclusive = True
                self._open_pack()
            yield

    def _open_pack(self) -> None:
        if self._descriptor >= 0:
            return
        try:
            with open(self._pack, "rb") as pack:
                _PACK.check(self._pack, pack.read(64))
        except FileNotFoundError:
            write_atomically(self._pack, _PACK.header, durable=False)
        except Damaged:
            # Each record has its own marker and hash, so a damaged first line loses none of them.
            logs.warning(f"The first line of {self._pack} was damaged, and is repaired.")
            with open(self._pack, "r+b") as pack:
                pack.write(_PACK.header)
            self._index.unlink(missing_ok=True)
        self._descriptor = os.open(self._pack, os.O_RDONLY)
        self._held.callback(os.close, self._descriptor)

    def _span(self, digest: bytes) -> tuple[int, int]:
        """Returns a blob's offset and size."""
        if span := self._spans.get(digest):
            return divmod(span, _SPAN_BASE)
        with self._locked():
            self._catch_up()
            if digest not in self._spans:
                self._rebuild_index()
            if digest not in self._spans:
                raise self._lost()
            return divmod(self._spans[digest], _SPAN_BASE)

    def _catch_up(self) -> None:
        try:
            self._read_index()
        except FileNotFoundError:
            self._rebuild_index()
        except Damaged as damage:
            set_aside(self._index, damage)
            self._rebuild_index()

    def _read_index(self) -> None:
        status = self._index.stat()
        if (status.st_ino, status.st_size) == self._index_read:
            return
        inode, start = self._index_read
        with open(self._index, "rb") as index:
            if inode != status.st_ino or start > status.st_size:
                _INDEX.check(self._index, index.read(64))
                self._spans, start = {}, len(_INDEX.header)
            index.seek(start)
            data = index.read((status.st_size - start) // _INDEX_ROW.size * _INDEX_ROW.size)
        spans = {}
        pack_bytes = os.fstat(self._descriptor).st_size
        for digest, offset, size in _INDEX_ROW.iter_unpack(data):
            if offset + size > pack_bytes:
                raise Damaged("it points past the end of the pack")
            spans[digest] = offset * _SPAN_BASE + size
        self._spans.update(spans)
        self._index_read = (status.st_ino, start + len(data))

    def _append_to_index(self, added: Spans) -> None:
        inode, end = self._index_read
        with open(self._index, "r+b") as index:
            index.seek(end)
            end += index.write(_encode(added))
        self._spans.update(added)
        self._index_read = (inode, end)

    def _rebuild_index(self, reason: str = "") -> None:
        if reason:
            logs.warning(f"{self._pack} was checked and indexed anew, because {reason}.")
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as pack:
            self._write_index(dict(intact_records(pack)))

    def _write_index(self, spans: Spans) -> None:
        self._spans = spans
        write_atomically(self._index, _INDEX.header + _encode(self._spans), durable=False)
        status = self._index.stat()
        self._index_read = (status.st_ino, status.st_size)

    def _lost(self) -> LostBlob:
        return LostBlob(
            f"Its stored contents in {self._pack} are damaged or missing. Try again, which restores "
            "what the project or a workarea still holds. Else `llmfun discard PATH` drops the change."
        )


def file_chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")


def _encode(spans: Spans) -> bytes:
    rows = bytearray()
    for digest, span in spans.items():
        rows += _INDEX_ROW.pack(digest, *divmod(span, _SPAN_BASE))
    return bytes(rows)
