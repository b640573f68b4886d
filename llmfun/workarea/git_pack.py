"""Packs the git objects that HEAD reaches, and no others: stashes and other branches stay on the host."""

import hashlib
import mmap
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from dulwich.object_store import BaseObjectStore, DiskObjectStore
from dulwich.objects import S_ISGITLINK, Commit, ObjectID, RawObjectID, Tree
from dulwich.pack import OFS_DELTA, REF_DELTA, Pack

from llmfun.workarea.checkout import Checkout

_MAX_OBJECTS = 200_000
_CHECKSUM_BYTES = 20


class NoHistory(Exception):
    """The history is too large, incomplete or odd, so a baseline commit must do."""


class _OwnObjects(DiskObjectStore):
    @property
    def alternates(self) -> list[BaseObjectStore]:
        """A project could name any repository on this machine as an alternate."""
        return []


def write_pack(checkout: Checkout, head: str, limit: int, output: BinaryIO) -> None:
    folder = checkout.common_dir / "objects"
    _check_folder(folder, limit)
    try:
        with closing(_OwnObjects(folder)) as store:
            wanted = _reachable(store, ObjectID(head.encode()), checkout.shallow())
            checksum, size = hashlib.sha1(usedforsecurity=False), 0
            for piece in _pack(store, wanted):
                checksum.update(piece)
                if (size := size + output.write(piece)) > 2 * limit:
                    raise NoHistory("it is over workareaConfig.maxHistoryMb")
            output.write(checksum.digest())
    except (NoHistory, OSError):
        raise
    except Exception as error:  # dulwich has no common base for what a damaged repository makes it raise.
        raise NoHistory(f"it is incomplete or damaged ({type(error).__name__})") from error


def _check_folder(folder: Path, limit: int) -> None:
    """dulwich would follow a link out of the repository, and wait on a pipe."""
    pending, size = [folder], 0
    while pending:
        status = (path := pending.pop()).lstat()
        if stat.S_ISDIR(status.st_mode):
            pending += path.iterdir()
        elif not stat.S_ISREG(status.st_mode):
            raise NoHistory("its objects include a link or a special file")
        elif (size := size + status.st_size) > limit:
            raise NoHistory("it is over workareaConfig.maxHistoryMb")


def _reachable(store: DiskObjectStore, head: ObjectID, shallow: frozenset[str]) -> set[ObjectID]:
    seen, pending = {head}, [head]
    while pending:
        found, inner = store[pending.pop()], []
        if isinstance(found, Commit):
            inner = [found.tree, *([] if found.id.decode() in shallow else found.parents)]
        elif isinstance(found, Tree):
            for _, mode, sha in found.iteritems(name_order=True):
                if stat.S_ISDIR(mode):
                    inner.append(sha)
                elif not S_ISGITLINK(mode):
                    seen.add(sha)
        pending += set(inner) - seen
        seen.update(inner)
        if len(seen) > _MAX_OBJECTS:
            raise NoHistory(f"it has more than {_MAX_OBJECTS:,} objects")
    return seen


def _pack(store: DiskObjectStore, wanted: set[ObjectID]) -> Iterator[bytes]:
    yield struct.pack(">4sII", b"PACK", 2, len(wanted))
    missing = {bytes.fromhex(sha.decode()) for sha in wanted}
    for pack in store.packs:
        yield from _copied(pack, missing)
    for sha in missing:
        kind, data = store.get_raw(RawObjectID(sha))
        yield _entry_header(kind, len(data)) + zlib.compress(data, 1)


def _copied(pack: Pack, missing: set[bytes]) -> Iterator[bytes]:
    """Entries as they are stored, since compressing them anew takes most of the time.

    A delta is copied only after its base, which rules out both cycles and bases that must stay behind.
    """
    names = {offset: sha for sha, offset, _ in pack.index.iterentries()}
    sent: set[bytes] = set()
    with open(pack.data.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for start, end in pairwise([*sorted(names), os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES]):
            if names[start] in missing and (entry := _standalone(data[start:end], start, names, sent)):
                missing.remove(names[start])
                sent.add(names[start])
                yield entry


def _standalone(entry: bytes, offset: int, names: dict[int, RawObjectID], sent: set[bytes]) -> bytes | None:
    """The entry with its base named by hash, not by position. None if that base was not sent."""
    kind, body = entry[0] >> 4 & 7, _number_end(entry, 0)
    if kind == REF_DELTA:
        return entry if entry[body : body + _CHECKSUM_BYTES] in sent else None
    if kind != OFS_DELTA:
        return entry
    distance, rest = -1, _number_end(entry, body)
    for byte in entry[body:rest]:
        distance = (distance + 1) << 7 | byte & 0x7F
    base = names[offset - distance]
    return (
        bytes([entry[0] & 0x8F | REF_DELTA << 4]) + entry[1:body] + base + entry[rest:]
        if base in sent
        else None
    )


def _number_end(entry: bytes, start: int) -> int:
    return next(position + 1 for position in range(start, start + 10) if entry[position] < 0x80)


def _entry_header(kind: int, size: int) -> bytes:
    header, size = [kind << 4 | size & 0x0F], size >> 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)
