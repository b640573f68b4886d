"""The three-way merge that is used for the user's edits, checkpoints, undo and subagents."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from llmfun.changes.blobs import naming
from llmfun.changes.diffing.lines import is_text, merge_text
from llmfun.changes.snapshot import LINK, Delta, Edit, Edits, Snapshot, TreeEntry, clashes
from llmfun.changes.work import FileVersion
from llmfun.project.paths import folders_of

Read = Callable[[bytes], bytes]
MergeText = Callable[[bytes, bytes, bytes, tuple[str, str]], tuple[bytes, bool]]


class Sides(NamedTuple):
    """Labels for conflict markers. If files cannot be merged, `theirs_stays` picks which keeps the path."""

    ours: str
    theirs: str
    theirs_stays: bool = False


FLOW_IN = Sides("agent", "project", theirs_stays=True)
CHECKPOINT = Sides("project", "agent")
UNDO = Sides("current", "before the turn")
SUBAGENT = Sides("agent", "subagent")
REPLAY = Sides("agent", "agent, later")

_LABELS = {label for sides in (FLOW_IN, CHECKPOINT, UNDO, SUBAGENT, REPLAY) for label in sides[:2]}
_MARKER = re.compile(rf"^(?:<{{7}}|>{{7}}) (?:{'|'.join(sorted(map(str, _LABELS)))})\r?$".encode(), re.M)


@dataclass
class MergeResult:
    delta: dict[str, TreeEntry | None] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)  # With the path of the other version, if any.


class Merger:
    """Merges files. It holds the new contents in `texts`, and stores nothing."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.texts: dict[bytes, bytes] = {}  # By digest.

    def read(self, entry: TreeEntry | None) -> bytes:
        if not entry:
            return b""
        return self.texts[entry.digest] if entry.digest in self.texts else self._read(entry.digest)

    def markers(self, entry: TreeEntry | None) -> int:
        """Counts the marker lines that our merges write. Git's have other labels, and are plain text here."""
        return len(_MARKER.findall(self.read(entry)))

    def tree(
        self, ours: Snapshot, edits: Edits, sides: Sides, folders: Callable[[], Set[str]] | None = None
    ) -> MergeResult:
        """Merges `edits`, which lead from the ancestor to theirs, into `ours`.

        Taking edits instead of two more snapshots keeps the cost in line with what changed.
        """
        versions = {}
        for path, edit in edits.items():
            with naming(path):
                versions[path] = self.file(ours.get(path), edit, sides)
        return place(ours, versions, folders=folders)

    def file(
        self, own: TreeEntry | None, edit: Edit, sides: Sides, by_line: MergeText = merge_text
    ) -> FileVersion:
        old, new = edit
        if own in (old, new):
            return FileVersion(new)
        if old == new:
            return FileVersion(own)
        if own is None or new is None:
            return FileVersion(own or new, conflict=True)
        kind = new.kind if old and own.kind == old.kind else own.kind
        is_link = {entry.kind == LINK for entry in (own, new, old or own)}
        if len(is_link) == 1 and (digest := _one_sided(old, own, new)):
            return FileVersion(TreeEntry(kind, digest))
        if is_link == {False}:
            texts = self.read(old), self.read(own), self.read(new)
            if all(map(is_text, texts)):
                text, clean = by_line(*texts, (sides.ours, sides.theirs))
                digest = hashlib.sha256(text).digest()
                self.texts[digest] = text
                return FileVersion(TreeEntry(kind, digest), conflict=not clean)
        return FileVersion(new, True, own) if sides.theirs_stays else FileVersion(own, True, new)

    def resolved(
        self, conflicts: Mapping[str, str], base: Snapshot, head: Snapshot, delta: Delta
    ) -> set[str]:
        """Returns the conflicts that end when head takes `delta`, which holds only real changes."""

        def ends(path: str, beside: str) -> bool:
            if any(each in delta and not delta[each] for each in (path, beside)):
                return True
            if beside or path not in delta:
                return False
            own = self.markers(base.get(path))
            if self.markers(head.get(path)) > own:
                return self.markers(delta[path]) <= own
            # An edit against a deletion has no markers. Editing the file again is the decision to keep it.
            return base.get(path) in (None, head.get(path))

        return {path for path, beside in conflicts.items() if ends(path, beside)}


def place(
    ours: Snapshot,
    versions: Mapping[str, FileVersion],
    reserved: Iterable[str] = (),
    folders: Callable[[], Set[str]] | None = None,
) -> MergeResult:
    """Lays files over `ours`. A conflict's other version, or a file in a folder's way, goes beside its path.

    Such a file never takes a name in `reserved`. `folders` is as for `clashes`.
    """
    merged = MergeResult({path: version.entry for path, version in versions.items()})
    merged.conflicts = {path: "" for path, version in versions.items() if version.conflict}
    displaced = [(path, version.other) for path, version in versions.items() if version.other]
    for path in sorted(clashes(ours, merged.delta, folders)):
        displaced.append((path, merged.delta.get(path) or ours[path]))
        merged.delta[path] = None
    if not displaced:
        return merged
    taken = set(chain(ours, merged.delta, reserved))
    taken |= folders_of(taken)
    tries: Counter[str] = Counter()
    for path, entry in displaced:
        folder, slash, name = path.rpartition("/")
        beside = stem = f"{folder}{slash}{name[:60]}.conflict"
        while beside in taken:
            tries[stem] += 1
            beside = f"{stem}{tries[stem] + 1}"
        taken.add(beside)
        merged.delta[beside], merged.conflicts[path] = entry, beside
    return merged


def _one_sided(old: TreeEntry | None, own: TreeEntry, new: TreeEntry) -> bytes | None:
    """Returns the digest to keep if at most one side changed the contents, else None."""
    if own.digest == new.digest or (old and old.digest == new.digest):
        return own.digest
    return new.digest if old and old.digest == own.digest else None
