"""Reads git's index, in versions 2 to 4 and split in two files. dulwich cannot read a split index."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from llmfun.project.git.files import UnreadableGit, read_git_file
from llmfun.project.git.store import offset_number

MAX_ENTRIES = 1_000_000
MAX_BYTES = 128 << 20
MAX_PATH = 4096
MAX_PATH_BYTES = 64 << 20  # Of all paths together. Version 4 stores only how each differs from the last.
ASSUME_UNCHANGED, EXTENDED, STAGE = 0x8000_0000, 0x4000_0000, 0x3000_0000
SKIP_WORKTREE, INTENT_TO_ADD = 0x4000, 0x2000
KEPT_FLAGS = ASSUME_UNCHANGED | STAGE | SKIP_WORKTREE | INTENT_TO_ADD  # The others describe the encoding.

_STAT = struct.Struct(">10I")
_BITMAP = struct.Struct(">II")


class IndexStat(NamedTuple):
    """A file's status when git last found it equal to its entry. Each number is cut to 32 bits."""

    changed_s: int
    changed_ns: int
    modified_s: int
    modified_ns: int
    device: int
    inode: int
    mode: int
    user: int
    group: int
    size: int


class IndexEntry(NamedTuple):
    """An entry, whose fields are unpacked on demand, since most readers want only the path."""

    path: str  # It ends in a slash if a sparse index holds a whole folder as one entry.
    packed: bytes  # The status, the object's id, and four bytes of flags.

    @classmethod
    def of(cls, path: str, mode: int, object_id: bytes, flags: int) -> "IndexEntry":
        return cls(path, _STAT.pack(0, 0, 0, 0, 0, 0, mode, 0, 0, 0) + object_id + flags.to_bytes(4))

    @property
    def stat(self) -> IndexStat:
        return IndexStat._make(_STAT.unpack_from(self.packed))

    @property
    def mode(self) -> int:
        return int.from_bytes(self.packed[24:28])

    @property
    def id(self) -> bytes:
        return self.packed[_STAT.size : -4]

    @property
    def flags(self) -> int:
        return int.from_bytes(self.packed[-4:]) & KEPT_FLAGS

    @property
    def stage(self) -> int:
        return (self.flags & STAGE) >> 28


def read_index(git_dir: Path, id_bytes: int) -> list[IndexEntry]:
    """Returns the entries in git's order. Raises `UnreadableGit` if the index is damaged or too large."""
    if not (data := read_git_file(git_dir, "index", MAX_BYTES)):
        return []
    try:
        entries, end = parse_index(data, id_bytes)
        shared_id = data[end + 8 : end + 8 + id_bytes] if data.startswith(b"link", end) else b""
        if not any(shared_id):
            return entries
        shared, _ = parse_index(read_git_file(git_dir, f"sharedindex.{shared_id.hex()}", MAX_BYTES), id_bytes)
        return _joined(shared, entries, data, end + 8 + id_bytes)
    except (ValueError, IndexError, struct.error) as error:
        raise UnreadableGit("its index is damaged") from error


def parse_index(data: bytes, id_bytes: int) -> tuple[list[IndexEntry], int]:
    """Returns the entries of one index file, and the offset of its extensions."""
    mark, version, count = struct.unpack_from(">4sII", data)
    if mark != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("unknown format")
    if count > MAX_ENTRIES:
        raise UnreadableGit(f"its index has more than {MAX_ENTRIES:,} entries")
    entries, name, entry, room = [], b"", 12, MAX_PATH_BYTES
    for _ in range(count):
        start = entry + _STAT.size + id_bytes + 2
        if data[start - 2] << 24 & EXTENDED:
            start += 2
            packed = data[entry:start]
        else:
            packed = data[entry:start] + b"\0\0"
        dropped, start = offset_number(data, start) if version == 4 else (len(name), start)
        end = data.index(0, start, start + MAX_PATH + 1)
        name = name[: len(name) - dropped] + data[start:end]
        # Readers work out the folders above each path, which costs its depth times its length.
        room -= len(name) * (1 + name.count(b"/") // 16)
        if len(name) > MAX_PATH or room < 0:
            raise UnreadableGit(
                f"its index has paths of over {MAX_PATH:,} bytes, or {MAX_PATH_BYTES >> 20} MB in all"
            )
        entry = end + 1 if version == 4 else entry + (end - entry + 8 & ~7)
        entries.append(IndexEntry(os.fsdecode(name), packed))
    return entries, entry


def _joined(shared: list[IndexEntry], own: list[IndexEntry], data: bytes, start: int) -> list[IndexEntry]:
    """Joins a split index. Two bitmaps say which shared entries are deleted, and which are replaced."""
    deleted = set(_set_bits(data, start, len(shared)))
    second = start + _BITMAP.size + 8 * _BITMAP.unpack_from(data, start)[1] + 4
    replaced = list(_set_bits(data, second, len(shared)))
    for position, entry in zip(replaced, own[: len(replaced)], strict=True):
        shared[position] = IndexEntry(shared[position].path, entry.packed)
    kept = (entry for position, entry in enumerate(shared) if position not in deleted)
    joined = {(os.fsencode(entry.path), entry.stage): entry for entry in (*kept, *own[len(replaced) :])}
    return [joined[key] for key in sorted(joined)]


def _set_bits(data: bytes, start: int, limit: int) -> Iterator[int]:
    """Reads an EWAH bitmap. Each marker word gives a run of equal words, and a count of literal ones."""
    count, position = _BITMAP.unpack_from(data, start)[1], 0
    if count > limit // 32 + 4:
        raise ValueError("a bitmap is too long")
    words = iter(struct.unpack_from(f">{count}Q", data, start + _BITMAP.size))
    for marker in words:
        run = 64 * (marker >> 1 & 0xFFFFFFFF)
        if position + run > limit + 64:
            raise ValueError("a bitmap is too long")
        yield from range(position, position + run * (marker & 1))
        position += run
        for _, word in zip(range(marker >> 33), words, strict=False):
            yield from (position + bit for bit in range(64) if word >> bit & 1)
            position += 64
