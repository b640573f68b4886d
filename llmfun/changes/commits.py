"""The commits that the agent made in its workareas, kept on the host as messages and file versions.

They are notes on how head came about. Head alone says what the changes are, so losing them loses no file.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from llmfun.changes.snapshot import Edit, Edits, Snapshot, entry_text, parse_entry
from llmfun.changes.storage import FileFormat

COMMITS_NAME = "commits.record"
MAX_COMMITS = 1000
_MAX_KEPT = 4 * MAX_COMMITS  # With those that were amended or reset away, which undo can bring back.
_MAX_REPOSITORIES = 32
_FORMAT = FileFormat("commits", 1)
_NO_TURN = -1  # For what happened in `llmfun shell`, which undo never reverses.


@dataclass(frozen=True)
class AgentCommit:
    key: str  # The worker's name for it, which a rebase keeps if the message and the edits stay the same.
    message: str
    edits: Edits  # From base, as it was then, to the commit's version. Equal sides take a change back.
    is_marker: bool = False  # It never changed a file, like a merge or an `--allow-empty` commit.
    repository: str = ""  # The scratch `.git` that it was made in.
    made: int = _NO_TURN  # A turn.
    removed: int | None = None  # The turn in which it left that repository's branch.
    dropped: Sequence[str] = ()  # The paths that were applied or discarded since.
    is_discarded: bool = False  # It was `discard` that left nothing of it.

    def stands(self, undone: Collection[int]) -> bool:
        is_there = self.made not in undone and (self.removed is None or self.removed in undone)
        return is_there and bool(self.edits or self.is_marker)

    def without(self, paths: Collection[str]) -> "AgentCommit":
        edits = {path: edit for path, edit in self.edits.items() if path not in paths}
        return replace(self, edits=edits, dropped=[*self.dropped, *sorted(self.edits.keys() - edits.keys())])


@dataclass
class CommitRecord:
    """One chat session's commits, oldest first. Load, change and save it under the change log's lock."""

    path: Path
    commits: list[AgentCommit] = field(default_factory=list)
    branches: dict[str, list[str]] = field(default_factory=dict)  # The keys last seen in each repository.
    shown: dict[str, str] = field(default_factory=dict)  # What `diff` showed of the commits, by path.

    @classmethod
    def load(cls, state_dir: Path) -> "CommitRecord":
        path = state_dir / COMMITS_NAME
        if not (data := _FORMAT.load(path)):
            return cls(path)
        facts = json.loads(data)
        commits = [AgentCommit(**{**each, "edits": _decoded(each["edits"])}) for each in facts["commits"]]
        return cls(path, commits, facts["branches"], facts["shown"])

    def save(self) -> None:
        if self.commits:
            commits = [{**vars(commit), "edits": _encoded(commit.edits)} for commit in self.commits]
            facts = {"commits": commits, "branches": self.branches, "shown": self.shown}
            _FORMAT.save(self.path, json.dumps(facts).encode())

    def standing(self, undone: Collection[int]) -> dict[int, AgentCommit]:
        """Returns the commits that count, by their place in the record."""
        return {place: commit for place, commit in enumerate(self.commits) if commit.stands(undone)}

    def unwanted(self, undone: Collection[int]) -> set[str]:
        """Returns the keys of the commits that the user has taken back, by undo or discard."""
        wanted = {c.key for c in self.commits if not (c.is_discarded or c.made in undone)}
        return {commit.key for commit in self.commits} - wanted

    @property
    def paths(self) -> set[str]:
        return {path for commit in self.commits for path in commit.edits}

    def digests(self) -> Iterator[bytes]:
        """Yields the blobs that the commits need."""
        edits = (edit for commit in self.commits for edit in commit.edits.values())
        return (entry.digest for edit in edits for entry in edit if entry)

    def follow(
        self,
        repository: str,
        keys: Sequence[str],
        arrived: Mapping[str, AgentCommit],
        turn: int | None,
        undone: Collection[int],
    ) -> None:
        """Records that a repository's branch now has the commits `keys`. Those not known are in `arrived`.

        Other repositories' commits stay, such as another image's, or those of a volume that was rebuilt.
        """
        turn = _NO_TURN if turn is None else turn
        before = self.branches.pop(repository, [])
        self.branches = dict([*self.branches.items(), (repository, list(keys))][-_MAX_REPOSITORIES:])
        shared = next((n for n, (a, b) in enumerate(zip(before, keys, strict=False)) if a != b), None)
        shared = min(len(before), len(keys)) if shared is None else shared
        # A commit that undo brought back is on neither list, so it stays.
        replaced, known = {*before[shared:], *keys[shared:]}, {commit.key: commit for commit in self.commits}
        # A version that was seen before keeps the base that it was made from, however base has moved since.
        origins = {(path, edit.new): edit for commit in self.commits for path, edit in commit.edits.items()}
        self.commits = [
            replace(commit, removed=turn)
            if commit.repository == repository and commit.key in replaced and commit.stands(undone)
            else commit
            for commit in self.commits
        ]
        for key in keys[shared:]:
            if commit := known.get(key):
                made = commit.made if commit.made in undone else turn
                self.commits.append(replace(commit, repository=repository, made=made, removed=None))
            elif commit := arrived.get(key):
                edits = {
                    path: edit if edit.old == edit.new else origins.get((path, edit.new), edit)
                    for path, edit in commit.edits.items()
                }
                self.commits.append(replace(commit, edits=edits, repository=repository, made=turn))
        self._trim(undone)

    def adopt(self, fork: "CommitRecord", base: Snapshot, turn: int | None, undone: Collection[int]) -> None:
        """Takes over a fork's commits. Their edits start at its base, and are made to start at `base`."""
        arrived = {
            commit.key: replace(commit, edits={p: Edit(base.get(p), e.new) for p, e in commit.edits.items()})
            for commit in fork.commits
        }
        for repository, keys in fork.branches.items():
            self.follow(repository, keys, arrived, turn, undone)

    def carried_over(self, commit: AgentCommit, base: Snapshot, head: Snapshot) -> AgentCommit:
        """Adds what is known of the commit that a new one rewrites, as a move onto the user's commits does.

        Such a move omits the edits that the user has taken in, which are the sign that it was delivered.
        """
        for old in reversed(self.commits):
            is_like = old.message == commit.message and commit.edits.keys() & {*old.edits, *old.dropped}
            if is_like and any(old.key in keys for keys in self.branches.values()):
                taken = {path: edit for path, edit in old.edits.items() if base.get(path) != edit.old}
                dropped = set(old.dropped)
                stale = {p for p, edit in commit.edits.items() if p in dropped and edit.new != head.get(p)}
                return replace(commit, edits={**taken, **commit.edits}).without(stale)
        return commit

    def note_shown(self, selected: Collection[str], fingerprints: Mapping[str, str]) -> None:
        """Records what a diff showed of the `selected` paths. The record of other paths is kept."""
        self.shown = {path: self.shown[path] for path in self.shown.keys() - selected} | dict(fingerprints)

    def forget(self, paths: Iterable[str] | None, *, discarded: bool = False) -> None:
        """Takes applied or discarded paths out of every commit. None stands for all paths.

        An emptied commit stays on record, as a workarea that still has it would send it again.
        """
        gone = None if paths is None else set(paths)
        for place, old in enumerate(self.commits):
            new = replace(old.without(old.edits), is_marker=False) if gone is None else old.without(gone)
            is_emptied = new != old and not (new.edits or new.is_marker)
            self.commits[place] = replace(new, is_discarded=discarded) if is_emptied else new
        self.shown = {} if gone is None else {p: mark for p, mark in self.shown.items() if p not in gone}

    def _trim(self, undone: Collection[int]) -> None:
        """Drops the oldest commits past the limit, those that no longer stand first."""
        numbers = sorted(range(len(self.commits)), key=lambda number: self.commits[number].stands(undone))
        self.commits = [self.commits[number] for number in sorted(numbers[-_MAX_KEPT:])]


def _encoded(edits: Edits) -> dict[str, list[str | None]]:
    return {path: [entry_text(e) or None for e in edit] for path, edit in edits.items()}


def _decoded(edits: Mapping[str, Sequence[str | None]]) -> Edits:
    return {path: Edit(*map(parse_entry, pair)) for path, pair in edits.items()}
