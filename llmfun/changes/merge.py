"""The three-way merge that is used for the user's edits, checkpoints, undo and subagents."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from llmfun.changes.blobs import naming
from llmfun.changes.lines import has_markers, is_text, merge_text
from llmfun.changes.snapshot import LINK, Delta, Edit, Edits, Snapshot, TreeEntry, clashes

Read = Callable[[bytes], bytes]


class Sides(NamedTuple):
    """Labels for conflict markers. If files cannot be merged, `theirs_stays` picks which keeps the path."""

    ours: str
    theirs: str
    theirs_stays: bool = False


@dataclass
class MergeResult:
    delta: dict[str, TreeEntry | None] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)  # With the path of the other version, if any.
    texts: list[bytes] = field(default_factory=list)  # New contents that the delta names.


def merge(ours: Snapshot, edits: Edits, read: Read, sides: Sides) -> MergeResult:
    """Merges `edits`, which lead from the ancestor to theirs, into `ours`. It stores nothing.

    Taking edits instead of two more snapshots keeps the cost in line with what changed.
    """
    merged = MergeResult()
    for path, edit in edits.items():
        own = ours.get(path)
        if own == edit.old:
            merged.delta[path] = edit.new
        elif own != edit.new:
            with naming(path):
                _merge_path(path, own, edit, read, sides, merged, ours)
    for path in sorted(clashes(ours, merged.delta)):
        entry, merged.delta[path] = merged.delta.get(path) or ours[path], None
        _put_beside(path, entry, merged, ours)
    return merged


def resolved(conflicts: Mapping[str, str], ours: Snapshot, delta: Delta, read: Read) -> Iterator[str]:
    """Yields the conflicts that a delta resolves, by removing the markers or the `.conflict` file."""
    for path, beside in conflicts.items():
        old, new = ours.get(path), delta.get(path)
        if beside:
            if beside in delta and not delta[beside]:
                yield path
        elif old and new and has_markers(read(old.digest)) and not has_markers(read(new.digest)):
            yield path


def _merge_path(
    path: str,
    own: TreeEntry | None,
    edit: Edit,
    read: Read,
    sides: Sides,
    merged: MergeResult,
    ours: Snapshot,
) -> None:
    old, new = edit
    if own is None or new is None:
        merged.delta[path], merged.conflicts[path] = own or new, ""
        return
    kind = new.kind if old and own.kind == old.kind else own.kind
    is_link = {entry.kind == LINK for entry in (own, new, old or own)}
    if len(is_link) == 1 and (digest := _one_sided(old, own, new)):
        merged.delta[path] = TreeEntry(kind, digest)
    elif is_link == {False} and (texts := _texts(old, own, new, read)):
        text, clean = merge_text(*texts, labels=(sides.ours, sides.theirs))
        merged.texts.append(text)
        merged.delta[path] = TreeEntry(kind, hashlib.sha256(text).digest())
        if not clean:
            merged.conflicts[path] = ""
    else:
        merged.delta[path], other = (new, own) if sides.theirs_stays else (own, new)
        _put_beside(path, other, merged, ours)


def _one_sided(old: TreeEntry | None, own: TreeEntry, new: TreeEntry) -> bytes | None:
    """Returns the digest to keep if at most one side changed the contents, else None."""
    if own.digest == new.digest or (old and old.digest == new.digest):
        return own.digest
    return new.digest if old and old.digest == own.digest else None


def _texts(
    old: TreeEntry | None, own: TreeEntry, new: TreeEntry, read: Read
) -> tuple[bytes, bytes, bytes] | None:
    texts = (read(old.digest) if old else b"", read(own.digest), read(new.digest))
    return texts if all(map(is_text, texts)) else None


def _put_beside(path: str, entry: TreeEntry, merged: MergeResult, ours: Snapshot) -> None:
    folder, slash, name = path.rpartition("/")
    stem = f"{folder}{slash}{name[:60]}.conflict"
    beside, number = stem, 1
    while _is_taken(beside, entry, ours, merged.delta):
        number += 1
        beside = f"{stem}{number}"
    merged.delta[beside], merged.conflicts[path] = entry, beside


def _is_taken(path: str, entry: TreeEntry, ours: Snapshot, delta: Delta) -> bool:
    return path in ours or path in delta or path in clashes(ours, {**delta, path: entry})
