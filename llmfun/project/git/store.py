"""Reads objects from a repository's packs and loose files, within limits on memory and time.

dulwich inflates an object whole before its size can be checked, and follows links and alternates.
"""

import errno
import os
import re
import stat
import struct
import sys
import time
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from llmfun.cancellation import stop_if_cancelled
from llmfun.project.git.files import UnreadableGit, read_git_file

COMMIT, TREE, BLOB, TAG, OFFSET_DELTA, NAMED_DELTA = 1, 2, 3, 4, 6, 7
KIND_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}
MAX_OBJECT_BYTES = 16 << 20
MAX_PACKS = 200
MAX_INDEX_BYTES = 256 << 20  # Of all packs' indexes together.

_KINDS = {name: kind for kind, name in KIND_NAMES.items()}
_MAX_CHAIN = 5000  # Git makes none longer than 4095.
_CACHE_BYTES = 4 << 20
_WINDOW_BYTES = 16 << 10
_NEAR = 80  # Ids are spread so evenly that one is rarely further than this from where it is expected.
_FAN_OUT = struct.Struct(">256I")
_WORD = struct.Struct(">I")
_NAMES_START = 8 + _FAN_OUT.size
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DAMAGE = (OSError, ValueError, LookupError, OverflowError, struct.error, zlib.error)


class MissingObject(UnreadableGit):
    def __init__(self, name: bytes) -> None:
        super().__init__(f"it lacks the object {name.hex()[:12]}")


class ObjectTooLarge(UnreadableGit):
    def __init__(self, limit: int) -> None:
        super().__init__(f"one of its objects is damaged, or is over the limit of {limit >> 20 or 1} MB")


class GitObject(NamedTuple):
    kind: int
    data: bytes


class PackEntry(NamedTuple):
    kind: int
    size: int  # Once inflated.
    body: int  # The offset of its compressed data.
    base: int  # The offset of a delta's base, else 0.


class Deadline:
    """Ends long work on a thread when its time is up, or when the task that waits for it is cancelled."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, time.monotonic() + seconds

    def check(self) -> None:
        stop_if_cancelled()
        if time.monotonic() > self._end:
            raise UnreadableGit(f"reading it takes more than {self._seconds:g} seconds")


class GitPack:
    def __init__(self, path: Path, index: bytes, id_bytes: int) -> None:
        if index[:8] != b"\xfftOc\0\0\0\2":
            raise ValueError("unknown index format")
        self._path, self._index, self._id_bytes = path, index, id_bytes
        self._index_bytes = len(index)
        self._fan_out = (0, *_FAN_OUT.unpack_from(index, 8))
        self.count = self._fan_out[-1]
        self._checksums_start = _NAMES_START + self.count * id_bytes
        self._offsets_start = self._checksums_start + 4 * self.count
        if self._offsets_start + 4 * self.count > len(index):
            raise ValueError("short index")
        self._window, self._window_start = b"", 0
        self.descriptor = open_regular(path)
        self.size = os.fstat(self.descriptor).st_size

    @cached_property
    def _index(self) -> bytes:
        if not (index := read_git_file(self._path.parent, f"{self._path.stem}.idx", self._index_bytes)):
            raise UnreadableGit("one of its packs was removed while it was read")
        return index

    def release_index(self) -> None:
        """Frees the index's memory. It is read again if it is needed."""
        for name in ("_index", "boundaries"):
            vars(self).pop(name, None)

    def number(self, name: bytes) -> int:
        """Returns an object's position in the index, or -1 if it is not in this pack."""
        index, width = self._index, self._id_bytes
        low, high = self._fan_out[name[0]], self._fan_out[name[0] + 1]
        if high - low > 2 * _NEAR:
            start = _NAMES_START + max(low, low + ((high - low) * name[1] >> 8) - _NEAR) * width
            if 0 <= (found := index.find(name, start, start + 2 * _NEAR * width)) < self._checksums_start:
                return (found - _NAMES_START) // width
        while high - low > 2 * _NEAR:
            middle = (low + high) // 2
            start = _NAMES_START + middle * width
            low, high = (middle, high) if index[start : start + width] <= name else (low, middle)
        found = index.find(name, _NAMES_START + low * width, _NAMES_START + high * width)
        return (found - _NAMES_START) // width if 0 <= found < self._checksums_start else -1

    def find(self, name: bytes) -> int:
        """Returns the offset of an object, or 0 if it is not in this pack."""
        return self.offset(number) if (number := self.number(name)) >= 0 else 0

    def starting_with(self, digits: str) -> Iterator[bytes]:
        """Yields the ids that start with two or more hexadecimal digits."""
        first = int(digits[:2], 16)
        for name in map(self.name, range(self._fan_out[first], min(self._fan_out[first + 1], self.count))):
            if name.hex().startswith(digits):
                yield name

    def name(self, number: int) -> bytes:
        return self._index[(start := _NAMES_START + number * self._id_bytes) : start + self._id_bytes]

    def offset(self, number: int) -> int:
        offset: int = _WORD.unpack_from(self._index, self._offsets_start + 4 * number)[0]
        if offset >> 31:
            start = self._offsets_start + 4 * self.count + 8 * (offset & 0x7FFFFFFF)
            offset = int.from_bytes(self._index[start : start + 8])
        return offset

    def checksum(self, number: int) -> int:
        """Returns the CRC-32 that the index has for an entry's stored bytes."""
        checksum: int = _WORD.unpack_from(self._index, self._checksums_start + 4 * number)[0]
        return checksum

    @cached_property
    def boundaries(self) -> "array[int]":
        """Where each entry starts, in order, and where the last one ends.

        The order comes from git's reverse index if there is one, so check an entry against its `checksum`.
        """
        offsets = _words(memoryview(self._index)[self._offsets_start :][: 4 * self.count])
        if self.size >> 31:
            offsets = array("Q", map(self.offset, range(self.count)))
        order = self._stored_order()
        starts = array(offsets.typecode, map(offsets.__getitem__, order) if order else sorted(offsets))
        starts.append(self.size - self._id_bytes)
        return starts

    def _stored_order(self) -> "array[int] | None":
        end = 12 + 4 * self.count
        with suppress(UnreadableGit):
            data = read_git_file(self._path.parent, f"{self._path.stem}.rev", end + 2 * self._id_bytes)
            if data.startswith(b"RIDX\0\0\0\1") and len(data) > end:
                return _words(memoryview(data)[12:end])
        return None

    def read(self, offset: int, size: int) -> bytes:
        """Reads stored bytes. It reads ahead, as the next entry that is wanted often lies close by."""
        start = offset - self._window_start
        if start < 0 or start + size > len(self._window):
            if size > _WINDOW_BYTES:
                return os.pread(self.descriptor, size, offset)
            self._window, self._window_start, start = (
                os.pread(self.descriptor, _WINDOW_BYTES, offset),
                offset,
                0,
            )
        return self._window[start : start + size]

    def small_commit(self, offset: int) -> bytes | None:
        """Returns a commit of under 2 KB that is stored whole, as most are. Returns None for all else."""
        stored = self.read(offset, 2200)
        if stored[0] >> 4 != 8 | COMMIT or stored[1] >> 7:
            return None
        stream = zlib.decompressobj()
        data = stream.decompress(stored[2:], 2048)
        return data if stream.eof else None

    def entry(self, offset: int) -> PackEntry:
        head = self.read(offset, 48)
        kind, size, end = head[0] >> 4 & 7, head[0] & 15, 1
        if head[0] & 0x80:
            more, end = _size(head, 1)
            size |= more << 4
        body, base = end, 0
        if kind == OFFSET_DELTA:
            distance, body = offset_number(head, end)
            base = offset - distance
        elif kind == NAMED_DELTA:
            body = end + self._id_bytes
            base = self.find(head[end:body])
        if kind not in KIND_NAMES and base <= 0:
            raise ValueError("an entry of unknown kind, or a delta without its base")
        return PackEntry(kind, size, offset + body, base)


class ObjectReader:
    """Reads objects by their raw id. It follows no link and no alternate, which could name any repository.

    It raises `UnreadableGit` for whatever is damaged, missing or over a limit. Use it in a `with` block.
    """

    def __init__(self, common_dir: Path, id_bytes: int = 20, deadline: Deadline | None = None) -> None:
        self.id_bytes, self.deadline = id_bytes, deadline or Deadline(60)
        self.hash_name = "sha1" if id_bytes == 20 else "sha256"
        self._folder = common_dir / "objects"
        self._opened: list[GitPack] = []
        self._cache = OrderedDict[tuple[GitPack, int], GitObject]()
        self.cache_bytes, self._cached_bytes = _CACHE_BYTES, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._opened:
            os.close(self._opened.pop().descriptor)

    @cached_property
    def packs(self) -> list[GitPack]:
        folder, left = self._folder / "pack", MAX_INDEX_BYTES
        with damage_as("one of its packs is damaged, or is not a regular file"):
            names = [name[:-5] for name in self._listed("pack") if name.endswith(".pack")]
            if len(names) > MAX_PACKS:
                raise UnreadableGit(f"it has more than {MAX_PACKS} packs (`git gc` joins them)")
            for name in names:
                if index := read_git_file(folder, f"{name}.idx", left):
                    left -= len(index)
                    self._opened.append(GitPack(folder / f"{name}.pack", index, self.id_bytes))
        return sorted(self._opened, key=lambda pack: -pack.count)

    def locate(self, name: bytes) -> tuple[GitPack, int] | None:
        """Returns the pack and offset of an object, or None if it is loose or missing."""
        for pack in self.packs:
            if offset := pack.find(name):
                return pack, offset
        return None

    def __contains__(self, name: bytes) -> bool:
        return bool(self.locate(name)) or os.path.lexists(self._loose_path(name))

    def starting_with(self, digits: str) -> set[bytes]:
        """Returns the ids that start with two or more hexadecimal digits."""
        loose = (digits[:2] + rest for rest in self._listed(digits[:2]) if rest.startswith(digits[2:]))
        whole = re.compile(f"[0-9a-f]{{{2 * self.id_bytes}}}")
        found = {bytes.fromhex(name) for name in loose if whole.fullmatch(name)}
        return found.union(*(pack.starting_with(digits) for pack in self.packs))

    def read(self, name: bytes, limit: int = MAX_OBJECT_BYTES) -> GitObject:
        """Returns an object of at most `limit` bytes. Its hash is not checked."""
        self.deadline.check()
        try:
            place = self.locate(name)
            return self.read_at(*place, limit) if place else self._loose(name, limit)
        except _DAMAGE as error:
            raise _damaged(name) from error

    def read_commit(self, name: bytes) -> GitObject:
        """Does what `read` does, in half the time if the object is a commit."""
        self.deadline.check()
        try:
            if (place := self.locate(name)) and (data := place[0].small_commit(place[1])):
                return GitObject(COMMIT, data)
        except _DAMAGE as error:
            raise _damaged(name) from error
        return self.read(name)

    def open_loose(self, name: bytes) -> int:
        """Returns a descriptor for a loose object's file."""
        try:
            if name.hex()[:2] in self._loose_folders:
                return open_regular(self._loose_path(name))
        except FileNotFoundError:
            pass
        except OSError as error:
            raise UnreadableGit("its objects include a link or a special file") from error
        raise MissingObject(name)

    def _loose_path(self, name: bytes) -> str:
        digits = name.hex()
        return f"{self._folder}/{digits[:2]}/{digits[2:]}"

    @cached_property
    def _loose_folders(self) -> set[str]:
        return {name for name in self._listed("") if not os.path.islink(self._folder / name)}

    def _listed(self, name: str) -> list[str]:
        folder = self._folder / name
        if os.path.islink(self._folder) or os.path.islink(folder):
            raise UnreadableGit("its objects include a link or a special file")
        with damage_as("its objects cannot be listed"):
            return os.listdir(folder) if os.path.isdir(folder) else []

    def _loose(self, name: bytes, limit: int) -> GitObject:
        descriptor = self.open_loose(name)
        try:
            header, _, data = self._inflate(descriptor, 0, limit + 32, 4096).partition(b"\0")
        finally:
            os.close(descriptor)
        _check_size(len(data), limit)
        return GitObject(_KINDS[header.partition(b" ")[0]], data)

    def read_at(self, pack: GitPack, offset: int, limit: int) -> GitObject:
        """Returns the object at a place in a pack. Call it under `damage_as`."""
        chain: list[tuple[int, PackEntry]] = []
        while not (found := self._cache.get((pack, offset))):
            entry = pack.entry(offset)
            _check_size(entry.size, limit)
            if not entry.base:
                found = self._keep(pack, offset, GitObject(entry.kind, self._body(pack, entry)))
                break
            chain.append((offset, entry))
            offset = entry.base
            if len(chain) > _MAX_CHAIN:
                raise ValueError("deltas in a circle")
        self._cache.move_to_end((pack, offset))
        for offset, entry in reversed(chain):
            data = self._patched(found.data, self._body(pack, entry), limit)
            found = self._keep(pack, offset, GitObject(found.kind, data))
        _check_size(len(found.data), limit)
        return found

    def release_cache(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def _body(self, pack: GitPack, entry: PackEntry) -> bytes:
        return self._inflate(pack.descriptor, entry.body, entry.size, min(entry.size + 64, 1 << 20))

    def _keep(self, pack: GitPack, offset: int, found: GitObject) -> GitObject:
        self._cached_bytes += len(found.data) + 200
        while self._cache and self._cached_bytes > self.cache_bytes:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1].data) + 200
        self._cache[pack, offset] = found
        return found

    def _inflate(self, descriptor: int, offset: int, limit: int, step: int) -> bytes:
        stream, parts, size = zlib.decompressobj(), [], 0
        while not stream.eof:
            self.deadline.check()
            if not (piece := os.pread(descriptor, step, offset)):
                raise ValueError("cut short")
            parts.append(stream.decompress(piece, limit + 1 - size))
            size, offset, step = size + len(parts[-1]), offset + len(piece), 1 << 16
            _check_size(size, limit)
        return b"".join(parts)

    def _patched(self, base: bytes, delta: bytes, limit: int) -> bytes:
        """Applies a delta, whose instructions either copy a range of the base or insert their own bytes."""
        size, at = _size(delta, _size(delta, 0)[1])
        _check_size(size, limit)
        made, end, checked = bytearray(), len(delta), 0
        while at < end and len(made) <= size:
            code, at = delta[at], at + 1
            if code & 0x80:
                fields = 0
                for shift in _FIELD_SHIFTS[code & 0x7F]:
                    fields, at = fields | delta[at] << shift, at + 1
                start = fields & 0xFFFFFFFF
                made += base[start : start + (fields >> 32 or 0x10000)]
            else:
                made += delta[at : at + code]
                at += code
            if at > checked + 0x10000:
                checked = at
                self.deadline.check()
        if len(made) != size:
            raise ValueError("a delta of the wrong size")
        return bytes(made)


# Each of a copy instruction's seven flags says that one byte of its start or length follows.
_FIELD_SHIFTS = [tuple(8 * bit for bit in range(7) if code >> bit & 1) for code in range(128)]


@contextmanager
def damage_as(reason: str) -> Iterator[None]:
    """Turns what reading damaged bytes raises into `UnreadableGit`."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in _NO_SPACE:  # The fault is where the bytes go.
            raise
        raise UnreadableGit(reason) from error


def offset_number(data: bytes, position: int) -> tuple[int, int]:
    """Reads git's big-endian number of variable length. Returns it, and the position after it."""
    value = -1
    for offset in range(position, position + 10):
        value = (value + 1) << 7 | data[offset] & 0x7F
        if data[offset] < 0x80:
            return value, offset + 1
    raise ValueError("a number is too long")


def _size(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count in range(9):
        value |= (data[position + count] & 0x7F) << 7 * count
        if data[position + count] < 0x80:
            return value, position + count + 1
    raise ValueError("a number is too long")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ObjectTooLarge(limit)


def _damaged(name: bytes) -> UnreadableGit:
    return UnreadableGit(f"its object {name.hex()[:12]} is damaged")


def _words(data: memoryview) -> "array[int]":
    words = array("I")
    words.frombytes(data)
    if sys.byteorder == "little":
        words.byteswap()
    return words


def open_regular(path: str | Path) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{path} is not a regular file")
    return descriptor
