"""Reads a repository's refs, whether they are loose files, packed, or in reftables."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from llmfun.project.git.files import UnreadableGit, read_git_file, read_line
from llmfun.project.git.store import offset_number

MAX_REFS = 200_000  # In one listing, or in all reftables together.
MAX_BYTES = 64 << 20
SYMBOLIC = "ref: "

_MAX_NAME = 1000
_MAX_TABLES = 100
_OBJECT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_BAD_NAME = re.compile(r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|\Z)|[./]\Z")


def is_ref_name(name: str) -> bool:
    """Returns True if git accepts this as a ref's full name."""
    return name.startswith("refs/") and len(name) <= _MAX_NAME and not _BAD_NAME.search(name)


class Refs:
    """The refs as they are when first read. Raises `UnreadableGit` if they are damaged or over a limit."""

    def __init__(self, git_dir: Path, common_dir: Path) -> None:
        self._git_dir, self._common_dir = git_dir, common_dir
        self.is_reftable = os.path.exists(common_dir / "reftable/tables.list")

    def target(self, name: str) -> str | None:
        """Returns the name that a symbolic ref points to, or None for any other ref."""
        value = self._value(name)
        target = value.removeprefix(SYMBOLIC)
        return target if target != value and is_ref_name(target) else None

    def resolve(self, name: str) -> str | None:
        """Returns the id that HEAD or a ref's full name leads to, or None if there is none."""
        for _ in range(5):
            if _OBJECT_ID.fullmatch(value := self._value(name)):
                return value
            if not is_ref_name(name := value.removeprefix(SYMBOLIC)):
                break
        return None

    def under(self, prefix: str) -> dict[str, str]:
        """Returns the id of each ref below a prefix such as "refs/tags/". Symbolic refs are left out."""
        refs = dict(islice(self._listed(prefix), MAX_REFS + 1))
        if len(refs) > MAX_REFS:
            raise UnreadableGit(f"it has more than {MAX_REFS:,} refs")
        return {
            name: value for name, value in refs.items() if _OBJECT_ID.fullmatch(value) and is_ref_name(name)
        }

    def _listed(self, prefix: str) -> Iterator[tuple[str, str]]:
        if self.is_reftable:
            yield from (item for item in self._tables.items() if item[0].startswith(prefix))
            return
        line = rb"(?m)^([0-9a-f]{40,64}) (%s.*)$" % re.escape(os.fsencode(prefix))
        yield from ((os.fsdecode(found[2]), found[1].decode()) for found in re.finditer(line, self._packed))
        folders = [prefix]
        while folders:
            folder = self._common_dir / (above := folders.pop())
            if len(above) > _MAX_NAME or os.path.realpath(folder) != str(folder) or not os.path.isdir(folder):
                continue
            try:
                entries = list(islice(os.scandir(folder), MAX_REFS + 1))
            except OSError as error:
                raise UnreadableGit(f"its refs cannot be read ({error.strerror})") from error
            for entry in entries:
                folders += [f"{above}{entry.name}/"] * entry.is_dir(follow_symlinks=False)
                yield above + entry.name, read_line(folder, entry.name)[:100]

    def _value(self, name: str) -> str:
        is_shared = name.startswith("refs/")
        if self.is_reftable:
            own = is_shared or self._git_dir == self._common_dir
            return (self._tables if own else _read_tables(self._git_dir)).get(name, "")
        if loose := read_line(self._common_dir if is_shared else self._git_dir, name):
            return loose
        end = self._packed.find(b" %s\n" % os.fsencode(name)) if is_shared else -1
        return os.fsdecode(self._packed[max(end - 65, 0) : end].rpartition(b"\n")[2]) if end > 0 else ""

    @cached_property
    def _packed(self) -> bytes:
        return read_git_file(self._common_dir, "packed-refs", MAX_BYTES)

    @cached_property
    def _tables(self) -> dict[str, str]:
        return _read_tables(self._common_dir)


def _read_tables(git_dir: Path) -> dict[str, str]:
    """Reads a stack of reftables, oldest first. A deleted ref has the value ""."""
    refs: dict[str, str] = {}
    names, room, left = read_line(git_dir, "reftable/tables.list").split(), MAX_BYTES, MAX_REFS
    try:
        for name in names[:_MAX_TABLES]:
            data = read_git_file(git_dir, f"reftable/{name}", room)
            records = list(islice(parse_reftable(data), left + 1))
            room, left = room - len(data), left - len(records)
            if left < 0 or len(names) > _MAX_TABLES:
                raise UnreadableGit(f"it has more than {MAX_REFS:,} refs or {_MAX_TABLES} reftables")
            refs.update(records)
    except (ValueError, IndexError) as error:
        raise UnreadableGit("one of its reftables is damaged") from error
    return refs


def parse_reftable(data: bytes) -> Iterator[tuple[str, str]]:
    """Yields each ref's name, and its value as a loose ref's file would hold it."""
    if data[:5] not in (b"REFT\1", b"REFT\2"):
        raise ValueError("unknown format")
    id_bytes = 32 if data[4] == 2 and data[24:28] == b"s256" else 20
    block_size, block, at = int.from_bytes(data[5:8]), 0, 24 if data[4] == 1 else 28
    while data[at : at + 1] == b"r":
        end = block + int.from_bytes(data[at + 1 : at + 4])
        records_end = end - 2 - 3 * int.from_bytes(data[end - 2 : end])
        if not at + 4 < records_end < end <= len(data):
            raise ValueError("a block of the wrong size")
        yield from _records(data, at + 4, records_end, id_bytes)
        is_padded = data[end] == 0
        block = at = max(block + block_size, end) if is_padded else end


def _records(data: bytes, at: int, end: int, id_bytes: int) -> Iterator[tuple[str, str]]:
    name = b""
    while at < end:
        kept, at = offset_number(data, at)
        added, at = offset_number(data, at)
        added, kind = added >> 3, added & 7
        name = name[:kept] + data[at : at + added]
        _, at = offset_number(data, at + added)
        size, at = offset_number(data, at) if kind == 3 else (kind * id_bytes, at)
        if max(len(name), size) > _MAX_NAME or kind > 3:
            raise ValueError("a record of the wrong size or kind")
        value, at = data[at : at + size], at + size
        yield os.fsdecode(name), SYMBOLIC + os.fsdecode(value) if kind == 3 else value[:id_bytes].hex()
