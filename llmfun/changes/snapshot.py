"""A snapshot maps each path to a kind and a hash. Deltas and edits say how two snapshots differ."""

import os
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from itertools import repeat
from typing import NamedTuple, cast

from llmfun.project.paths import folders_of, parents

FILE, EXECUTABLE, LINK = "f", "x", "l"
_ABSENT = "-"
_COUNT = struct.Struct(">II")


class TreeEntry(NamedTuple):
    kind: str
    digest: bytes  # SHA-256 of the file's bytes, or of the link's target.


class Edit(NamedTuple):
    old: TreeEntry | None
    new: TreeEntry | None


Snapshot = Mapping[str, TreeEntry]
Delta = Mapping[str, TreeEntry | None]  # None removes the path.
Edits = Mapping[str, Edit]


def delta_between(old: Snapshot, new: Snapshot) -> dict[str, TreeEntry | None]:
    delta: dict[str, TreeEntry | None] = {
        path: entry for path, entry in new.items() if old.get(path) != entry
    }
    delta.update({path: None for path in old if path not in new})
    return delta


def edits_to(old: Snapshot, delta: Delta) -> dict[str, Edit]:
    return {path: Edit(old.get(path), new) for path, new in delta.items() if old.get(path) != new}


def update(snapshot: dict[str, TreeEntry], delta: Delta) -> None:
    if all(delta.values()):
        snapshot.update(cast(Snapshot, delta))
        return
    for path, entry in delta.items():
        if entry:
            snapshot[path] = entry
        else:
            snapshot.pop(path, None)


def clashes(snapshot: Snapshot, delta: Delta, folders: Callable[[], Set[str]] | None = None) -> set[str]:
    """Returns the files that would also have to be folders after the delta.

    `folders` gives at least all the snapshot's folders, which mostly spares a pass over its paths.
    """
    added = {path for path, entry in delta.items() if entry and path not in snapshot}
    if not added:
        return set()
    suspects = folders_of(added)
    if not folders or not folders().isdisjoint(added):
        suspects |= added & folders_of(path for path in snapshot if delta.get(path, True))
    return {path for path in suspects if delta.get(path, snapshot.get(path))}


def selected(paths: Iterable[str], names: Collection[str]) -> list[str]:
    """Returns those of `paths` that are among `names` or lie below one."""
    wanted = set(names)
    return [path for path in paths if path in wanted or not wanted.isdisjoint(parents(path))]


def entry_text(entry: TreeEntry | None) -> str:
    """Returns an entry as stored JSON holds it: its kind, then its digest in hex. None is empty."""
    return entry.kind + entry.digest.hex() if entry else ""


def parse_entry(text: str | None) -> TreeEntry | None:
    return TreeEntry(text[0], bytes.fromhex(text[1:])) if text else None


def encode(delta: Delta) -> bytes:
    names = os.fsencode("\0".join(delta))
    kinds = "".join(entry.kind if entry else _ABSENT for entry in delta.values()).encode()
    data = bytearray(_COUNT.pack(len(delta), len(names)) + names + kinds)
    for entry in delta.values():
        data += entry.digest if entry else bytes(32)
    return bytes(data)


def decode(data: bytes, start: int = 0) -> tuple[dict[str, TreeEntry | None], int]:
    """Returns the delta that is encoded at `start`, and where it ends."""
    count, name_bytes = _COUNT.unpack_from(data, start)
    names = start + _COUNT.size
    kinds = names + name_bytes
    digests = kinds + count
    end = digests + 32 * count
    letters = data[kinds:digests].decode()
    pairs = zip(letters, [data[offset : offset + 32] for offset in range(digests, end, 32)], strict=True)
    # A named tuple's own constructor runs in Python, and takes three times as long.
    entries: Iterable[TreeEntry | None] = map(tuple.__new__, repeat(TreeEntry), pairs)
    if _ABSENT in letters:
        entries = [None if kind == _ABSENT else entry for kind, entry in zip(letters, entries, strict=True)]
    paths = os.fsdecode(data[names:kinds]).split("\0") if count else []
    return dict(zip(paths, entries, strict=True)), end
