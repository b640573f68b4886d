"""Copies the git objects that HEAD reaches, and no others: stashes and other branches stay on the host.

Objects are sent as stored, with a prebuilt index, since compressing and indexing are the slow parts.
"""

import hashlib
import io
import os
import stat
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

from dulwich.object_store import BaseObjectStore, DiskObjectStore
from dulwich.objects import S_IFGITLINK, ObjectID, object_header, parse_tree
from dulwich.pack import OFS_DELTA, REF_DELTA, Pack, write_pack_index_v2

from llmfun.changes.blobs import file_chunks
from llmfun.changes.storage import FileFormat
from llmfun.project.git import Checkout

_MAX_OBJECTS = 60_000
_ID_BYTES = 20
_COMMIT, _TREE = 1, 2
_PACK_HEADER = struct.Struct(">4sII")
_SHA1 = partial(hashlib.sha1, usedforsecurity=False)
_REACHED = FileFormat("git-objects", 1)

ObjectFile = tuple[str, Iterable[bytes]]  # A path below `.git/objects`, and its chunks.


class NoHistory(Exception):
    """The history is too large, incomplete or unusual, so a single baseline commit is used instead."""


class _OwnObjects(DiskObjectStore):
    @property
    def alternates(self) -> list[BaseObjectStore]:
        """Ignores alternates, as a project could name any repository on this machine as one."""
        return []


def object_files(checkout: Checkout, head: str, limit: int, store_dir: Path) -> Iterator[ObjectFile]:
    """Yields the files for `.git/objects`. Read each file's chunks before asking for the next file."""
    folder = checkout.common_dir / "objects"
    try:
        _check_folder(folder, limit)
        with closing(_OwnObjects(folder)) as store:
            if sum(map(len, store.packs)) > 2 * _MAX_OBJECTS:
                raise NoHistory(f"it has more than {_MAX_OBJECTS:,} objects")
            missing = _reached(store, checkout, head, store_dir)
            with tempfile.TemporaryFile(dir=store_dir) as spool:
                yield from _packed(store.packs, missing, spool)
            yield from _loose(store, missing, limit)
    except NoHistory:
        raise
    except Exception as error:  # dulwich has no common base for what a damaged repository makes it raise.
        raise NoHistory(f"it is incomplete or cannot be read ({type(error).__name__})") from error


def _check_folder(folder: Path, limit: int) -> None:
    """Refuses a folder that is too large, or has a link or a pipe: dulwich would follow it or wait on it."""
    pending, size = [str(folder)], 0
    while pending:
        status = os.lstat(path := pending.pop())
        if stat.S_ISDIR(status.st_mode):
            pending += [f"{path}/{name}" for name in os.listdir(path)]
        elif not stat.S_ISREG(status.st_mode):
            raise NoHistory("its objects include a link or a special file")
        elif (size := size + status.st_size) > limit:
            raise NoHistory("it is over workareaConfig.maxHistoryMb")


def _reached(store: DiskObjectStore, checkout: Checkout, head: str, store_dir: Path) -> set[bytes]:
    """Returns the ids that `head` reaches. The walk is slow, so its result is cached for that commit."""
    shallow = {commit.encode() for commit in checkout.shallow()}
    cache = store_dir / f"git-objects-{hashlib.sha256(bytes(checkout.root)).hexdigest()[:12]}.cache"
    key = b" ".join([head.encode(), *sorted(shallow)])
    cached_key, _, ids = (_REACHED.load(cache) or b"").partition(b"\n")
    if cached_key != key:
        ids = bytes.fromhex(b"".join(_walk(store, head.encode(), shallow)).decode())
        _REACHED.save(cache, key + b"\n" + ids)
    return {ids[start : start + _ID_BYTES] for start in range(0, len(ids), _ID_BYTES)}


def _walk(store: DiskObjectStore, head: bytes, shallow: set[bytes]) -> set[bytes]:
    seen, pending = {head}, [head]
    while pending:
        kind, data = store.get_raw(ObjectID(name := pending.pop()))
        if kind == _COMMIT:
            fields = (line.partition(b" ") for line in data.partition(b"\n\n")[0].split(b"\n"))
            inner = {
                value
                for key, _, value in fields
                if key == b"tree" or (key == b"parent" and name not in shallow)
            }
        elif kind == _TREE:
            new = [(mode, sha) for _, mode, sha in parse_tree(data, _ID_BYTES) if sha not in seen]
            inner = {sha for mode, sha in new if stat.S_ISDIR(mode)}
            seen.update(sha for mode, sha in new if mode != S_IFGITLINK and sha not in inner)
        else:
            raise NoHistory("it is damaged")
        pending += inner - seen
        seen |= inner
        if len(seen) > _MAX_OBJECTS:
            raise NoHistory(f"it has more than {_MAX_OBJECTS:,} objects")
    return seen


def _packed(packs: Iterable[Pack], missing: set[bytes], spool: io.BufferedRandom) -> Iterator[ObjectFile]:
    """Yields a pack and index of the `missing` objects found in `packs`, and removes them from the set.

    dulwich's own pack writer is several times slower.
    """
    entries = []
    spool.write(bytes(_PACK_HEADER.size))
    for sha, entry in (copied for pack in packs for copied in _copied(pack, missing)):
        entries.append((sha, spool.tell(), zlib.crc32(entry)))
        spool.write(entry)
    if not entries:
        return
    spool.seek(0)
    spool.write(_PACK_HEADER.pack(b"PACK", 2, len(entries)))
    spool.seek(0)
    checksum, index = hashlib.file_digest(spool, _SHA1).digest(), io.BytesIO()
    spool.write(checksum)
    spool.seek(0)
    write_pack_index_v2(index, sorted(entries), checksum)
    index.seek(0)
    yield f"pack/pack-{checksum.hex()}.pack", file_chunks(spool)
    yield f"pack/pack-{checksum.hex()}.idx", file_chunks(index)


def _copied(pack: Pack, missing: set[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yields the pack's entries for missing objects. A delta is copied only if its base already was."""
    names: dict[int, bytes] = {offset: sha for sha, offset, _ in pack.index.iterentries()}
    sent: set[bytes] = set()
    with open(pack.data.path, "rb") as file:
        for start, end in pairwise([*sorted(names), os.fstat(file.fileno()).st_size - _ID_BYTES]):
            if names[start] not in missing:
                continue
            if entry := _standalone(os.pread(file.fileno(), end - start, start), start, names, sent):
                missing.remove(names[start])
                sent.add(names[start])
                yield names[start], entry


def _standalone(entry: bytes, offset: int, names: dict[int, bytes], sent: set[bytes]) -> bytes | None:
    """Rewrites a delta to name its base by hash, not by position. Returns None if the base was not sent."""
    kind, body = entry[0] >> 4 & 7, _number_end(entry, 0)
    if kind == REF_DELTA:
        return entry if entry[body : body + _ID_BYTES] in sent else None
    if kind != OFS_DELTA:
        return entry
    distance, rest = -1, _number_end(entry, body)
    for byte in entry[body:rest]:
        distance = (distance + 1) << 7 | byte & 0x7F
    if (base := names[offset - distance]) not in sent:
        return None
    return bytes([entry[0] & 0x8F | REF_DELTA << 4]) + entry[1:body] + base + entry[rest:]


def _number_end(entry: bytes, start: int) -> int:
    return next(position + 1 for position in range(start, start + 10) if entry[position] < 0x80)


def _loose(store: DiskObjectStore, missing: set[bytes], limit: int) -> Iterator[ObjectFile]:
    for name in sorted(sha.hex() for sha in missing):
        path = f"{name[:2]}/{name[2:]}"
        try:
            data = Path(store.path, path).read_bytes()
        except FileNotFoundError:
            kind, raw = store.get_raw(ObjectID(name.encode()))
            data = zlib.compress(object_header(kind, len(raw)) + raw, 1)
        if (limit := limit - len(data)) < 0:
            raise NoHistory("it is over workareaConfig.maxHistoryMb")
        yield path, file_chunks(io.BytesIO(data))
