"""Packs chosen git objects for a workarea.

Objects are sent as stored, with a prebuilt index, since compressing and indexing are the slow parts.
"""

import hashlib
import os
import stat
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from llmfun.project.git_files import UnreadableGit
from llmfun.project.git_store import (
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
_MAX_UNDELTAED_BYTES = 64 << 20
_FEW_LOOSE = 1000  # Each costs the workarea a file, so more than these are packed where that is cheap.
_CHUNK_BYTES = 1 << 20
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
    """The bytes that objects may take. Those that are `counted` share one limit, and the rest another."""

    def __init__(self, counted: Collection[bytes], limit: int, others_limit: int) -> None:
        self._counted, self._room, self._others_room = counted, limit, others_limit

    def spend(self, name: bytes, size: int) -> None:
        if name in self._counted:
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
        self._boundaries = cache(GitPack.boundaries)
        self._rows: list[bytes] = []  # Each entry's id and `_PLACE`.
        self._end = 0
        self.lacks_some = False

    def pack(self, names: Iterable[bytes], budget: ObjectBudget) -> list[SpooledFile]:
        """Replaces the spool's contents. Raises `HistoryTooLarge` if the objects are over the budget."""
        self._spool.seek(0)
        self._spool.truncate()
        self._rows, self._end, self.lacks_some = [], self._spool.write(bytes(_PACK_HEADER.size)), False
        with damage_as("one of its packs is damaged"):
            numbers, loose = self._locate(names)
            for pack, wanted in numbers.items():
                self._copy(pack, wanted, budget)
        if len(loose) > _FEW_LOOSE:
            loose = [name for name in loose if not self._add_from_file(name, budget)]
        files = self._finish() if self._rows else []
        return files + [file for name in loose if (file := self._add_loose(name, budget))]

    def _locate(self, names: Iterable[bytes]) -> tuple[dict[GitPack, dict[int, bytes]], list[bytes]]:
        """Returns each pack's objects by their position in its index, and the objects that are in no pack."""
        numbers, loose = defaultdict[GitPack, dict[int, bytes]](dict), []
        for name in names:
            self._reader.deadline.check()
            for pack in self._reader.packs:
                if (number := pack.number(name)) >= 0:
                    numbers[pack][number] = name
                    break
            else:
                loose.append(name)
        return numbers, loose

    def _copy(self, pack: GitPack, wanted: dict[int, bytes], budget: ObjectBudget) -> None:
        """Copies entries. A delta is made to name its base by id, or is undone if its base is not sent."""
        starts, numbers = self._boundaries(pack), dict(zip(map(pack.offset, wanted), wanted, strict=True))
        undone = []
        for offset in sorted(numbers):
            self._reader.deadline.check()
            name, end = wanted[number := numbers[offset]], starts[bisect_right(starts, offset)]
            if end <= offset:
                raise ValueError("entries out of order")
            stored = pack.read(offset, min(end - offset, _CHUNK_BYTES))
            rest = range(offset + _CHUNK_BYTES, end, _CHUNK_BYTES)
            found = checksum = zlib.crc32(stored)
            if is_delta := stored[0] >> 4 & 7 >= OFFSET_DELTA:
                entry = pack.entry(offset)
                if entry.base not in numbers:
                    undone.append(name)
                    continue
                header = _entry_header(NAMED_DELTA, entry.size) + wanted[numbers[entry.base]]
                checksum = zlib.crc32(stored := header + stored[entry.body - offset :])
            budget.spend(name, end - offset)
            size = self._spool.write(stored)
            for start in rest:
                self._reader.deadline.check()
                size += self._spool.write(chunk := pack.read(start, min(end - start, _CHUNK_BYTES)))
                found = zlib.crc32(chunk, found)
                checksum = zlib.crc32(chunk, checksum) if is_delta else found
            if found != pack.checksum(number):  # So no byte of another entry can go in with this one.
                raise ValueError("a wrong checksum")
            self._record(name, checksum, size)
        for name in undone:
            if not self._add_from_file(name, budget):
                self._add(name, *self._reader.read(name, _MAX_UNDELTAED_BYTES), 1, budget)

    def _add_from_file(self, name: bytes, budget: ObjectBudget) -> bool:
        """Adds a blob from the checkout's file, if that has its hash. Inflating it is far slower."""
        self._reader.deadline.check()
        if name not in self._paths or (data := _small_file(f"{self._root}/{self._paths[name]}")) is None:
            return False
        if is_same := self._hash([b"blob %d\0" % len(data), data]) == name:
            self._add(name, BLOB, data, 0, budget)
        return is_same

    def _add(self, name: bytes, kind: int, data: bytes, level: int, budget: ObjectBudget) -> None:
        header, body = _entry_header(kind, len(data)), zlib.compress(data, level)
        budget.spend(name, len(body))
        size = self._spool.write(header) + self._spool.write(body)
        self._record(name, zlib.crc32(body, zlib.crc32(header)), size)

    def _record(self, name: bytes, checksum: int, size: int) -> None:
        self._rows.append(name + _PLACE.pack(checksum, self._end))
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
        spool.write(_PACK_HEADER.pack(b"PACK", 2, len(self._rows)))
        spool.seek(0)
        end = self._end + spool.write(checksum := self._hash(_chunks(spool)))
        name, size = f"objects/pack/pack-{checksum.hex()}", spool.write(self._index(checksum))
        return [SpooledFile(f"{name}.pack", 0, end), SpooledFile(f"{name}.idx", end, end + size)]

    def _index(self, checksum: bytes) -> bytes:
        """Returns the pack's index, in version 2."""
        rows, width, large = sorted(self._rows), self._reader.id_bytes, list[bytes]()
        fan_out = [*(bisect_left(rows, bytes([byte])) for byte in range(1, 256)), len(rows)]
        data = bytearray(struct.pack(">4s257I", b"\xfftOc", 2, *fan_out))
        for start, end in ((0, width), (width, width + 4)):
            data += b"".join([row[start:end] for row in rows])
        for row in rows:
            if self._end > _LARGE_OFFSET and int.from_bytes(row[-8:]) >= _LARGE_OFFSET:
                data += (1 << 31 | len(large)).to_bytes(4)
                large.append(row[-8:])
            else:
                data += row[-4:]
        data += b"".join(large) + checksum
        return bytes(data + self._hash([data]))

    def _hash(self, chunks: Iterable[bytes | bytearray]) -> bytes:
        digest = hashlib.new(self._reader.hash_name, usedforsecurity=False)
        for chunk in chunks:
            digest.update(chunk)
        return digest.digest()


def _small_file(path: str) -> bytes | None:
    """Reads a regular file. Nothing else is opened, since a linked folder may lead to a device."""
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
