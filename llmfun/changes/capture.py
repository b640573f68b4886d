"""Takes a snapshot of the project, reading only the files whose status has changed since the last one."""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from llmfun.changes.blobs import CHUNK_BYTES, BlobStore, PackWriter
from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, Delta, Snapshot, TreeEntry
from llmfun.changes.storage import FileFormat
from llmfun.errors import UnsafeFile
from llmfun.project.listing import SECRET, FileStatus, Listing
from llmfun.project.root import Project
from llmfun.safefs import read_regular

_CACHE = FileFormat("file-status", 1)
_STATUS = struct.Struct(">IQqqQ")
_ROW = struct.Struct(f">{_STATUS.size}s32s")
_SECOND = 1_000_000_000
_TICK = _SECOND // 20


def capture(
    project: Project, listing: Listing, blobs: BlobStore, base: Snapshot, written: Delta
) -> dict[str, TreeEntry]:
    """Stores the listed files, and empties `listing.files` as it goes, to keep the peak of memory down.

    A file that cannot be read joins `listing.withheld`. `written` holds the agent's changes.
    """
    cache_path = project.store_dir / "file-status.cache"
    rows = _CACHE.load(cache_path) or b""
    cached = dict(_ROW.iter_unpack(rows))
    settled, snapshot = bytearray(), {path: base[path] for path in listing.assumed}
    with blobs.writing() as writer:
        for path in list(listing.files):
            status = listing.files.pop(path)
            key = _STATUS.pack(*status)
            digest = cached.pop(key, None) if status.inode else None
            if not (digest and digest in blobs):
                digest = _store(project.root, path, status, listing, writer)
            if digest:
                entry = TreeEntry(kind_of(status.mode), digest)
                snapshot[path] = base[path] if base.get(path) == entry else entry
                listing.captured[path] = key + digest
                if is_settled(status.changed_ns, listing.began_ns):
                    settled += key + digest
    listing.files.clear()  # A dictionary keeps its table however many keys are popped.
    if settled != rows and not listing.assumed:
        _CACHE.save(cache_path, bytes(settled))
    # A file with a secret-like name is included if the agent has already seen or written the same bytes.
    for path in [path for path, reason in listing.withheld.items() if reason == SECRET]:
        known = filter(None, (base.get(path), written.get(path)))
        if same := next((each for each in known if _is_unchanged(project.root / path, each)), None):
            snapshot[path] = same
            del listing.withheld[path]
    return snapshot


def captured_status(listing: Listing, path: str) -> FileStatus | None:
    """Returns the status that a file had when it was stored, or None if it was not."""
    return FileStatus._make(_STATUS.unpack_from(row)) if (row := listing.captured.get(path)) else None


def captured_entry(listing: Listing, path: str) -> TreeEntry | None:
    row = listing.captured.get(path)
    return TreeEntry(kind_of(int.from_bytes(row[:4])), row[_STATUS.size :]) if row else None


def kind_of(mode: int) -> str:
    return LINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else FILE


def disk_chunks(file: str | Path, mode: int) -> Iterator[bytes]:
    """Returns a file's chunks, or a link's target. The file is opened eagerly, so errors are raised here."""
    if stat.S_ISLNK(mode):
        return iter([os.fsencode(os.readlink(file))])
    return _drain(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))


def digest_on_disk(file: str | Path, mode: int) -> bytes:
    """Returns the digest that the blob store would give a file or a link."""
    digest = hashlib.sha256()
    for chunk in disk_chunks(file, mode):
        digest.update(chunk)
    return digest.digest()


def _drain(descriptor: int) -> Iterator[bytes]:
    try:
        status = os.fstat(descriptor)
        remaining = status.st_size if stat.S_ISREG(status.st_mode) else 0
        while remaining and (chunk := os.read(descriptor, min(remaining, CHUNK_BYTES))):
            remaining -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def _store(root: Path, path: str, status: FileStatus, listing: Listing, writer: PackWriter) -> bytes | None:
    try:
        chunks = disk_chunks(f"{root}/{path}", status.mode)
    except OSError as error:
        listing.withheld[path] = f"it cannot be read ({error.strerror})"
        return None
    return writer.add_chunks(chunks)


def _is_unchanged(file: Path, entry: TreeEntry) -> bool:
    try:
        return hashlib.sha256(read_regular(file)).digest() == entry.digest
    except (OSError, UnsafeFile):
        return False


def is_settled(changed_ns: int, listed_ns: int) -> bool:
    """Returns False if the file is so new that another write could leave its timestamp the same."""
    tick = _TICK if changed_ns % (_SECOND // 100) else 2 * _SECOND
    return changed_ns + tick < listed_ns
