"""Finds the git objects that some commits reach, and no others: stashes and other branches stay on the host.

A long history keeps all its commits, which `git log` and `git describe` need, and only its recent files.
"""

import heapq
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from os import fsdecode

from llmfun.project.git.commits import FOLDER, GITLINK, read_commit, split_entry, tree_entries, tree_of
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.index import MAX_PATH, MAX_PATH_BYTES
from llmfun.project.git.store import MissingObject, ObjectReader

MAX_COMMITS = 100_000  # Older ones are cut off, as in a shallow clone.
MAX_OLD_OBJECTS = 400_000  # Trees and blobs that only earlier commits hold.
MAX_TREE_ENTRIES = 1_000_000

_MERGE_BASES = 5


class HiddenHistory(Exception):
    """The history holds a file that a setting hides."""


@dataclass
class History:
    tips: tuple[bytes, ...] = ()
    objects: set[bytes] = field(default_factory=set)  # A tree in here comes with all that it holds.
    shallow: set[bytes] = field(default_factory=set)  # The commits whose parents are left out.
    is_partial: bool = False  # Some commits come without their files.


class HistoryWalk:
    """Collects a `History`. Raises `UnreadableGit` if a commit or a tip's tree is damaged or missing."""

    def __init__(
        self,
        reader: ObjectReader,
        shallow: Collection[bytes],
        hides: Callable[[str], bool] | None,
        max_commits: int = MAX_COMMITS,
    ) -> None:
        """`hides` is given each path in the history, a folder's with a trailing slash."""
        self._reader, self._shallow, self._hides = reader, shallow, hides
        self._max_commits = max_commits
        self._history = History()
        self._entries: set[bytes] = set()
        self._room = MAX_PATH_BYTES
        self._found: list[bytes] = []  # The commits that this walk found, newest first.
        self._needed: list[bytes] = []  # The commits whose files a diff between the tips reads.

    def commits(self, tips: Sequence[bytes], earlier: History | None = None) -> bool:
        """Finds the commits, up to those of `earlier`. Returns False if the tips do not reach them all."""
        known = earlier or History()
        self._history = History(tuple(tips), set(known.objects), set(known.shallow), known.is_partial)
        met: set[bytes] = set()
        for tip in tips:
            older = self._commits_of(tip)
            met.update(older)
            self._needed += [tip, *older[:_MERGE_BASES]]
        return met.issuperset(known.tips)

    def without_files(self) -> History:
        return self._history

    def with_files(self, recent: int) -> History:
        """Returns the history with the files of the tips, and of `recent` commits within the limit."""
        found = self._history
        history = History(found.tips, set(found.objects), found.shallow, found.is_partial)
        self._entries, self._room = set(), MAX_PATH_BYTES
        for commit in dict.fromkeys(self._needed):
            self._add_tree(tree_of(self._reader, commit), history.objects)
        enough = len(history.objects) + MAX_OLD_OBJECTS
        for number, commit in enumerate(self._found):
            tree = tree_of(self._reader, commit)
            if number >= recent or len(history.objects) > enough:
                if tree in history.objects:
                    continue
                history.is_partial = True
                break
            try:
                self._add_tree(tree, history.objects)
            except MissingObject:  # A partial clone has not fetched it.
                history.is_partial, recent = True, 0
        self._entries = set()
        return history

    def _commits_of(self, tip: bytes) -> list[bytes]:
        """Adds the commits that `tip` reaches. Returns those, already known, at which it stopped."""
        history = self._history
        if tip in history.objects:
            return [tip]
        met, own, pending = {}, {tip}, [self._queued(tip)]
        while pending:
            _, commit, parents = heapq.heappop(pending)
            self._found.append(commit)
            if commit in self._shallow or (parents and len(self._found) > self._max_commits):
                history.shallow.add(commit)
                continue
            for parent in parents:
                if parent in history.objects:
                    met[parent] = True
                elif parent not in own:
                    own.add(parent)
                    heapq.heappush(pending, self._queued(parent))
            if len(pending) > MAX_COMMITS:
                raise UnreadableGit("its history has too many lines of work")
        history.objects |= own
        return list(met)

    def _queued(self, name: bytes) -> tuple[int, bytes, list[bytes]]:
        """Returns a commit's negated time, so that the newest sorts first, its id and its parents."""
        time, _, parents = read_commit(self._reader, name)
        return -time, name, parents

    def _add_tree(self, root: bytes, objects: set[bytes]) -> None:
        """Adds a tree and all that it holds, or nothing if part of it is missing."""
        if root in objects and not self._hides:
            return
        width, added, pending = self._reader.id_bytes, {root}, [(b"", root)]
        while pending:
            folder, tree = pending.pop()
            entries = tree_entries(self._reader, tree)
            # With `hides`, a tree that was seen under another name must be looked at again.
            new = (set(map(folder.__add__, entries)) if self._hides else set(entries)) - self._entries
            self._entries |= new
            self._room -= sum(map(len, new))
            if len(self._entries) > MAX_TREE_ENTRIES or self._room < 0:
                raise UnreadableGit(
                    f"its history has more than {MAX_TREE_ENTRIES:,} files, or very long paths"
                )
            for entry in new:
                mode, name, inner = split_entry(entry[len(folder) :], width)
                path = self._checked(folder + name + b"/" * (mode == FOLDER), mode) if self._hides else b""
                if mode == FOLDER and (self._hides or inner not in objects):
                    pending.append((path, inner))
                if mode != GITLINK:
                    added.add(inner)
        objects |= added

    def _checked(self, path: bytes, mode: int) -> bytes:
        self._reader.deadline.check()
        if len(path) > MAX_PATH:
            raise UnreadableGit(f"its history has a path of over {MAX_PATH:,} bytes")
        if self._hides and self._hides(fsdecode(path) + "/" * (mode == GITLINK)):
            raise HiddenHistory
        return path
