"""Lays the agent's commits over the project as it is now, as the series that `apply --branch` would write."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from llmfun.changes.blobs import BlobStore, LostBlob
from llmfun.changes.commits import AgentCommit
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.diffing.lines import has_markers, is_text, merge_text
from llmfun.changes.snapshot import LINK, Edit, Edits, Snapshot, TreeEntry
from llmfun.errors import ApplyRefused
from llmfun.project.paths import listed

_NO_PATH = ""  # Stands for the commits that change no file.


@dataclass(frozen=True)
class SeriesCommit:
    place: int  # In the record, where it stays when other commits are dropped.
    message: str
    edits: Edits  # From the commit before, or from the project.
    interim: tuple[FileDiff, ...]  # The edits whose result is neither in the project nor in the changes.


@dataclass(frozen=True)
class Series:
    commits: tuple[SeriesCommit, ...] = ()

    @property
    def paths(self) -> set[str]:
        return {path for commit in self.commits for path in commit.edits}

    def only(self, select: Callable[[Iterable[str]], list[str]]) -> "Series":
        """Returns the part that concerns the selected paths. A commit with no file needs all selected."""
        paths = set(select([*self.paths, _NO_PATH]))
        kept = []
        for commit in self.commits:
            if not paths.isdisjoint(commit.edits or [_NO_PATH]):
                edits = {path: edit for path, edit in commit.edits.items() if path in paths}
                interim = tuple(file for file in commit.interim if file.path in paths)
                kept.append(SeriesCommit(commit.place, commit.message, edits, interim))
        return Series(tuple(kept))

    def fingerprints(self) -> dict[str, str]:
        """Returns, for each path, a hash of the messages, order and versions of its commits."""
        found: dict[str, str] = {}
        for commit in self.commits:
            message = hashlib.sha256(commit.message.encode()).hexdigest()
            for path in commit.edits or [_NO_PATH]:
                facts = found.get(path), commit.place, message, commit.edits.get(path)
                found[path] = hashlib.sha256(repr(facts).encode()).hexdigest()
        return found

    def check_shown(self, shown: dict[str, str]) -> None:
        """Raises `ApplyRefused` unless the fingerprints that `diff` noted are those of this series."""
        now = self.fingerprints()
        if differing := sorted(path for path in {*now, *shown} if now.get(path) != shown.get(path)):
            about = f" to {listed(named)}" if (named := list(filter(None, differing))) else ""
            raise ApplyRefused(
                f"Nothing was written: the last diff did not show the agent's commits{about} as they "
                "are now. Run `llmfun diff` again, then apply."
            )


def build_series(
    standing: Mapping[int, AgentCommit], base: Snapshot, changes: Edits, blobs: BlobStore
) -> Series:
    """Returns the commits as steps from the project to `changes`, which are all the edits that `diff` shows.

    A version that conflicts with the user's later edits is skipped, so its change falls to a later commit.
    """
    if not (changes and standing):
        return Series()
    blobs.refresh()
    commits, versions = list(standing.values()), _Versions(base, changes, blobs)
    moved = [{path: versions.on_project(path, edit) for path, edit in c.edits.items()} for c in commits]
    delivered = _delivered(commits, moved)
    current: dict[str, TreeEntry | None] = {}
    series = []
    for place, commit, step in list(zip(standing, commits, moved, strict=True))[delivered:]:
        edits = {
            path: Edit(old, edit.new)
            for path, edit in sorted(step.items())
            if edit and (old := current.get(path, edit.old)) != edit.new
        }
        current.update({path: edit.new for path, edit in edits.items()})
        if edits or commit.is_marker:
            interim = [
                FileDiff(p, edit, blobs.read) for p, edit in edits.items() if versions.is_interim(p, edit)
            ]
            series.append(SeriesCommit(place, commit.message, edits, tuple(interim)))
    return Series(tuple(series))


def same_but_for_crlf(in_git: TreeEntry | None, on_disk: TreeEntry | None, blobs: BlobStore) -> bool:
    """Returns True if the first version is the second, or what git makes of it by converting line ends."""
    if in_git == on_disk or not (in_git and on_disk) or in_git.kind != on_disk.kind:
        return in_git == on_disk
    if not blobs.size(in_git.digest) < blobs.size(on_disk.digest) <= 2 * blobs.size(in_git.digest):
        return False
    data = blobs.read(on_disk.digest)
    return b"\0" not in data and hashlib.sha256(data.replace(b"\r\n", b"\n")).digest() == in_git.digest


class _Versions:
    def __init__(self, base: Snapshot, changes: Edits, blobs: BlobStore) -> None:
        self._base, self._changes, self._blobs = base, changes, blobs

    def ends(self, path: str) -> Edit:
        """Returns the project's version of a path, and the one that the changes leave."""
        return self._changes.get(path) or Edit(self._base.get(path), self._base.get(path))

    def on_project(self, path: str, edit: Edit) -> Edit | None:
        """Returns the edit as it applies to the project's version, or None if it cannot be used."""
        ours, final = self.ends(path)
        if edit.old == edit.new:
            return Edit(ours, ours)
        if edit.new and edit.new.digest not in self._blobs:
            return None
        try:
            moved = Edit(ours, edit.new) if ours == edit.old else self._merged(ours, edit)
            if moved and moved.new and moved.new not in (ours, final) and self._is_marked(moved.new):
                return moved if any(self._is_marked(end) for end in (ours, final) if end) else None
        except LostBlob:  # The store has warned. The changes themselves do not need this version.
            return None
        return moved

    def is_interim(self, path: str, edit: Edit) -> bool:
        return bool(edit.new) and not any(
            same_but_for_crlf(edit.new, e, self._blobs) for e in self.ends(path)
        )

    def _is_marked(self, entry: TreeEntry) -> bool:
        return has_markers(self._blobs.read(entry.digest))

    def _merged(self, ours: TreeEntry | None, edit: Edit) -> Edit | None:
        old, new = edit
        if same_but_for_crlf(new, ours, self._blobs):
            return Edit(ours, ours)
        if not (old and ours and new) or LINK in (old.kind, ours.kind, new.kind):
            return None
        ancestor, own, theirs = texts = [self._blobs.read(entry.digest) for entry in (old, ours, new)]
        if not all(map(is_text, texts)):
            return None
        if b"\r\n" in ancestor and b"\r" not in theirs:  # The workarea's git converted the committed version.
            theirs = theirs.replace(b"\n", b"\r\n")
        text, clean = merge_text(ancestor, own, theirs, labels=("project", "agent"))
        kind = new.kind if ours.kind == old.kind else ours.kind
        return Edit(ours, TreeEntry(kind, self._blobs.add(text))) if clean else None


def _delivered(commits: Sequence[AgentCommit], moved: Sequence[dict[str, Edit | None]]) -> int:
    """Returns how many of the first commits the project has taken in, as when their branch was merged.

    That is so once, taken together, they change something, and have nothing left to give to any such path.
    """
    count = 0
    taken: dict[str, bool] = {}
    for number, (commit, step) in enumerate(zip(commits, moved, strict=True), 1):
        for path, edit in commit.edits.items():
            if edit.old == edit.new:
                taken.pop(path, None)
            else:
                taken[path] = not (now := step[path]) or now.old == now.new
        if taken and all(taken.values()):
            count = number
    return count
