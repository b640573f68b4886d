"""Packs chosen git objects for a workarea.

Objects are sent as stored, with a prebuilt index, since compressing and indexing are the slow parts.
"""

import hashlib
import os
import stat
import struct
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import (
    BLOB,
    NAMED_DELTA,
    OFFSET_DELTA,
    GitPack,
    MissingObject,
    ObjectReader,
    damage_as,
    open_regular,
)

MAX_PACKED_OBJECTS = 2_000_000  # In the repository, reached or not.
_NUMBER_BITS = MAX_PACKED_OBJECTS.bit_length()
_NUMBER = (1 << _NUMBER_BITS) - 1
_MAX_UNDELTAED_BYTES = 64 << 20
_FEW_LOOSE = 1000  # Each costs the workarea a file, so more than these are packed where that is cheap.
_CHUNK_BYTES = 1 << 18
_PACK_HEADER = struct.Struct(">4sII")
_PLACE = struct.Struct(">IQ")  # An entry's checksum and offset.
_LARGE_OFFSET = 1 << 31


class SpooledFile(NamedTuple):
    path: str  # Below `.git`.
    start: int
    end: int


class HistoryTooLarge(UnreadableGit):
    def __init__(self, setting: str = "maxHistoryMb") -> None:
        super().__init__(f"it is over workareaConfig.{setting}")


class ObjectBudget:
    """The bytes that objects may take. Those that count share one limit, and the rest another."""

    def __init__(self, counts: Callable[[bytes], bool], limit: int, others_limit: int) -> None:
        self._counts, self._room, self._others_room = counts, limit, others_limit

    def spend(self, name: bytes, size: int) -> None:
        if self._counts(name):
            self._room -= size
        else:
            self._others_room -= size
        if self._room < 0 or self._others_room < 0:
            raise HistoryTooLarge("maxHistoryMb" if self._room < 0 else "maxProjectMb")


class ObjectPacker:
    """Writes objects into `spool`, as one pack with its index, and loose files. Missing ones are left out."""

    def __init__(self, reader: ObjectReader, spool: BinaryIO, root: Path, paths: Mapping[bytes, str]) -> None:
        """`paths` gives for a blob the file under `root` that is likely to have the same contents."""
        self._reader, self._spool, self._root, self._paths = reader, spool, root, paths
        self._rows: list[bytearray] = []  # Each entry's id and `_PLACE`, grouped by the id's first byte.
        self._end = 0
        self._is_unlinked = cache(partial(_is_unlinked, str(root)))
        self.lacks_some = False

    def pack(self, names: Iterable[bytes], budget: ObjectBudget) -> list[SpooledFile]:
        """Replaces the spool's contents. Raises `HistoryTooLarge` if the objects are over the budget."""
        self._reader.release_cache()  # It is full of trees, and the copying is when memory is at its peak.
        self._spool.seek(0)
        self._spool.truncate()
        self._rows = [bytearray() for _ in range(256)]
        self._end, self.lacks_some = self._spool.write(bytes(_PACK_HEADER.size)), False
        with damage_as("one of its packs is damaged"):
            places, loose = self._locate(names)
            for pack, wanted in places.items():
                undone = self._copy(pack, wanted, budget)
                pack.release_index()  # Whole objects are about to need the memory.
                for name, offset in undone.items():
                    if not self._add_from_file(name, budget):
                        self._add(name, *self._reader.read_at(pack, offset, _MAX_UNDELTAED_BYTES), 1, budget)
        if len(loose) > _FEW_LOOSE:
            loose = [name for name in loose if not self._add_from_file(name, budget)]
        files = self._finish() if any(self._rows) else []
        return files + [file for name in loose if (file := self._add_loose(name, budget))]

    def _locate(self, names: Iterable[bytes]) -> tuple[dict[GitPack, Sequence[int]], list[bytes]]:
        """Returns the places of each pack's objects, in order, and the objects that are in no pack.

        A place is an offset, followed by `_NUMBER_BITS` for the position in the pack's index.
        """
        places, loose = {pack: array("Q") for pack in self._reader.packs}, []
        for name in names:
            self._reader.deadline.check()
            for pack, found in places.items():
                if (number := pack.number(name)) >= 0:
                    found.append(pack.offset(number) << _NUMBER_BITS | number)
                    break
            else:
                loose.append(name)
        return {pack: array("Q", sorted(found)) for pack, found in places.items() if found}, loose

    def _copy(self, pack: GitPack, places: Sequence[int], budget: ObjectBudget) -> dict[bytes, int]:
        """Copies entries, and makes each delta name its base by id.

        Returns the offsets of the deltas that it left out, because their base is not sent.
        """
        starts, ends, undone = pack.boundaries, array("Q"), {}
        for place in places:  # First, so that a history which is over the budget costs no copying.
            ends.append(end := starts[bisect_right(starts, offset := place >> _NUMBER_BITS)])
            budget.spend(pack.name(place & _NUMBER), end - offset)
        for place, end in zip(places, ends, strict=True):
            self._reader.deadline.check()
            offset, name = place >> _NUMBER_BITS, pack.name(number := place & _NUMBER)
            if not offset < end <= pack.size:
                raise ValueError("entries out of order")
            stored = pack.read(offset, min(end - offset, _CHUNK_BYTES))
            rest = range(offset + _CHUNK_BYTES, end, _CHUNK_BYTES)
            found = checksum = zlib.crc32(stored)
            if is_delta := stored[0] >> 4 & 7 >= OFFSET_DELTA:
                entry = pack.entry(offset)
                base = places[bisect_left(places, entry.base << _NUMBER_BITS, hi=len(places) - 1)]
                if base >> _NUMBER_BITS != entry.base:
                    undone[name] = offset
                    budget.spend(name, offset - end)
                    continue
                header = _entry_header(NAMED_DELTA, entry.size) + pack.name(base & _NUMBER)
                checksum = zlib.crc32(stored := header + stored[entry.body - offset :])
            size = self._spool.write(stored)
            for start in rest:
                self._reader.deadline.check()
                size += self._spool.write(chunk := pack.read(start, min(end - start, _CHUNK_BYTES)))
                found = zlib.crc32(chunk, found)
                checksum = zlib.crc32(chunk, checksum) if is_delta else found
            if found != pack.checksum(number):  # A wrong reverse index would let the next entry in.
                raise ValueError("a wrong checksum")
            self._record(name, checksum, size)
        return undone

    def _add_from_file(self, name: bytes, budget: ObjectBudget) -> bool:
        """Adds a blob from the checkout's file, if that has its hash. Inflating it is far slower."""
        self._reader.deadline.check()
        if not (path := self._paths.get(name)) or not self._is_unlinked(path.rpartition("/")[0]):
            return False
        if (data := _small_file(f"{self._root}/{path}")) is None:
            return False
        if is_same := self._hash([b"blob %d\0" % len(data), data]) == name:
            self._add(name, BLOB, data, 0, budget)
        return is_same

    def _add(self, name: bytes, kind: int, data: bytes, level: int, budget: ObjectBudget) -> None:
        size, checksum = self._spool.write(header := _entry_header(kind, len(data))), zlib.crc32(header)
        for chunk in _deflated(data, level):
            budget.spend(name, len(chunk))
            size, checksum = size + self._spool.write(chunk), zlib.crc32(chunk, checksum)
        self._record(name, checksum, size)

    def _record(self, name: bytes, checksum: int, size: int) -> None:
        self._rows[name[0]] += name + _PLACE.pack(checksum, self._end)
        self._end += size

    def _add_loose(self, name: bytes, budget: ObjectBudget) -> SpooledFile | None:
        self._reader.deadline.check()
        with suppress(MissingObject), open(self._reader.open_loose(name), "rb", buffering=0) as file:
            start = self._spool.tell()
            for chunk in _chunks(file):
                budget.spend(name, self._spool.write(chunk))
            return SpooledFile(f"objects/{name[:1].hex()}/{name[1:].hex()}", start, self._spool.tell())
        self.lacks_some = True
        return None

    def _finish(self) -> list[SpooledFile]:
        """Gives the pack its header and checksum, and adds its index."""
        spool = self._spool
        spool.seek(0)
        spool.write(
            _PACK_HEADER.pack(b"PACK", 2, sum(map(len, self._rows)) // (self._reader.id_bytes + _PLACE.size))
        )
        spool.seek(0)
        end = self._end + spool.write(checksum := self._hash(_chunks(spool)))
        name, size = f"objects/pack/pack-{checksum.hex()}", spool.write(self._index(checksum))
        return [SpooledFile(f"{name}.pack", 0, end), SpooledFile(f"{name}.idx", end, end + size)]

    def _index(self, checksum: bytes) -> bytearray:
        """Returns the pack's index, in version 2."""
        row = struct.Struct(f">{self._reader.id_bytes}s4sQ")
        fan_out = accumulate(len(rows) // row.size for rows in self._rows)
        data = bytearray(struct.pack(">4s257I", b"\xfftOc", 2, *fan_out))
        checksums, offsets, large = bytearray(), bytearray(), bytearray()
        for rows in self._rows:
            for name, own_checksum, offset in sorted(row.iter_unpack(rows)):
                data += name
                checksums += own_checksum
                offsets += (offset if offset < _LARGE_OFFSET else 1 << 31 | len(large) // 8).to_bytes(4)
                if offset >= _LARGE_OFFSET:
                    large += offset.to_bytes(8)
        self._rows = []
        for part in (checksums, offsets, large, checksum):
            data += part
        data += self._hash([data])
        return data

    def _hash(self, chunks: Iterable[bytes | bytearray]) -> bytes:
        digest = hashlib.new(self._reader.hash_name, usedforsecurity=False)
        for chunk in chunks:
            digest.update(chunk)
        return digest.digest()


def _deflated(data: bytes, level: int) -> Iterator[bytes]:
    stream = zlib.compressobj(level)
    for start in range(0, len(data), _CHUNK_BYTES):
        yield stream.compress(data[start : start + _CHUNK_BYTES])
    yield stream.flush()


def _is_unlinked(root: str, folder: str) -> bool:
    """Returns False for a folder behind a link, by which an index could test guesses at a host's file."""
    path = root
    return not any(os.path.islink(path := f"{path}/{name}") for name in folder.split("/"))


def _small_file(path: str) -> bytes | None:
    """Reads a regular file. Nothing else is opened, since even opening a device may have an effect."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_size <= _MAX_UNDELTAED_BYTES:
            descriptor = open_regular(path)
            try:
                return os.read(descriptor, status.st_size)
            finally:
                os.close(descriptor)
    return None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def _entry_header(kind: int, size: int) -> bytes:
    header, size = bytearray([kind << 4 | size & 15]), size >> 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)
