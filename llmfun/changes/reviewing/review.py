"""What `diff` shows, and a record of it, so that `apply` writes only what the user reviewed."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.diffing.renames import with_renames
from llmfun.changes.reviewing.callouts import call_out
from llmfun.changes.reviewing.changed_tests import changed_tests
from llmfun.changes.series import Series
from llmfun.changes.snapshot import Edit, Edits, entry_text, selected
from llmfun.changes.state import ChangeState
from llmfun.changes.storage import FileFormat
from llmfun.errors import ApplyRefused, UsageError
from llmfun.project.paths import is_under, listed, parents, shown

_FORMAT = FileFormat("shown", 1)
_REVIEWED = FileFormat("reviewed", 1)
Select = Callable[[Iterable[str]], list[str]]


@dataclass(frozen=True)
class Diff:
    files: tuple[FileDiff, ...]
    conflicts: Mapping[str, str]  # With the path of the other version, if any.
    left_out: Mapping[str, str]  # In the workarea, but never to be applied; with the reason.
    withheld: Mapping[str, str]  # In the project, but never copied in; with the reason.
    in_place: bool  # The project already holds these changes.
    series: Series = field(default_factory=Series)  # The agent's commits.

    @classmethod
    def of(cls, state: ChangeState, edits: Edits, select: Select, read: Callable[[bytes], bytes]) -> "Diff":
        def chosen(reasons: Mapping[str, str]) -> dict[str, str]:
            return {path: reasons[path] for path in select(reasons)}

        noted = chosen(state.conflicts), chosen(state.left_out), chosen(state.withheld)
        tests = changed_tests(state.base, edits, read)
        return cls(file_diffs(edits, read, tests), *noted, state.in_place)

    def patch(self, *, markers: bool = False) -> bytes:
        """Returns the patch. Only with `markers` does it hold the files that conflict."""
        return b"".join(patch_of(self.files, {} if markers else self.conflicts))


def patch_of(files: Iterable[FileDiff], conflicts: Mapping[str, str]) -> Iterator[bytes]:
    """Yields a patch in pieces. A conflict's files are left out, and a comment at the top names it."""
    for path in sorted(conflicts):
        yield f"# Left out, as it has a conflict: {shown(path)}\n".encode()
    names = {*conflicts, *conflicts.values()}
    whole = [file for file in files if not names or names.isdisjoint((file.path, *parents(file.path)))]
    yield from (file.patch() for file in with_renames(whole))


def file_diffs(
    edits: Edits, read: Callable[[bytes], bytes], test_changes: Mapping[str, str] | None = None
) -> tuple[FileDiff, ...]:
    tests = test_changes or {}
    return tuple(
        FileDiff(path, edit, read, call_out(path, edit, read), test_change=tests.get(path))
        for path, edit in edits.items()
    )


def selector(state: ChangeState, paths: Sequence[str], committed: Collection[str] = ()) -> Select:
    """Returns a filter for the paths that the user named. Either file of a conflict selects both.

    `committed` are the paths in the agent's commits, which head may no longer have.
    """
    names = {"" if path == "." else path.rstrip("/") for path in paths}
    if not names or "" in names:
        return sorted
    known = (*state.changed, *state.conflicts, *state.left_out, *state.withheld, *state.head, *state.work)
    known += tuple(committed)
    if unknown := sorted(name for name in names if not any(is_under(path, name) for path in known)):
        raise UsageError(f"No file matches {listed(unknown)}. `llmfun diff --stat` lists the changes.")
    names |= {state.conflicts[path] for path in selected(state.conflicts, names)} - {""}
    names |= {path for path, beside in state.conflicts.items() if beside in names}
    return partial(selected, names=names)


def named_call_outs(files: Sequence[FileDiff]) -> list[str]:
    return [f"{shown(file.path)} ({file.call_out})" for file in files if file.call_out]


class ReviewedDiff:
    """The changes that the user last saw in this project. Use it under the project's lock."""

    def __init__(self, store_dir: Path, state_dir: Path) -> None:
        self._path = store_dir / "shown.record"
        self._owner = os.path.relpath(state_dir, store_dir)
        self._reviewed = state_dir / "reviewed"  # It exists once this chat session has had a diff.

    @property
    def is_on_record(self) -> bool:
        return self._path.exists()

    @property
    def was_ever_shown(self) -> bool:
        """True once this chat session has had a diff."""
        return self._reviewed.exists()

    def conflicts(self) -> set[str]:
        """Returns the paths that were in conflict when a diff last showed them."""
        return set(json.loads(_REVIEWED.load(self._reviewed) or b"[]"))

    def note(self, edits: Edits, conflicts: Iterable[str], select: Select) -> None:
        """Records what a diff showed of the selected paths. The record of other paths is kept."""
        owner, seen = self._load()
        seen = seen if owner == self._owner else {}
        for path in select(seen):
            del seen[path]
        in_conflict = self.conflicts().difference(edits).union(select(conflicts))
        _REVIEWED.save(self._reviewed, json.dumps(sorted(in_conflict)).encode())
        self._save(seen | {path: _fingerprint(edit) for path, edit in edits.items()})

    def check(self, files: Sequence[FileDiff], select: Select) -> None:
        """Raises `ApplyRefused` if the changes differ from the last diff.

        With no diff on record all pass, except called-out files in a chat session that has had a diff.
        """
        owner, seen = self._load()
        if owner is None:
            if self._reviewed.exists() and (called_out := named_call_outs(files)):
                raise ApplyRefused(
                    f"Nothing was written: no diff has shown the changes to {listed(called_out)}. "
                    "Run `llmfun diff`, then apply."
                )
            return
        if owner != self._owner:
            raise ApplyRefused(
                "Nothing was written: the last diff showed another chat session. Run `llmfun diff` for this "
                "one, or name the other with --session."
            )
        if differing := [file.path for file in files if _fingerprint(file.edit) != seen.get(file.path)]:
            raise ApplyRefused(
                f"Nothing was written: the last diff did not show these changes to {listed(differing)}. "
                "Run `llmfun diff` again, then apply."
            )
        if gone := select(seen.keys() - {file.path for file in files}):
            raise ApplyRefused(
                f"Nothing was written: the last diff also showed changes to {listed(gone)}, which are gone. "
                "Run `llmfun diff` again, then apply."
            )

    def forget(self, paths: Iterable[str], *, none_left: bool) -> None:
        owner, seen = self._load()
        if owner == self._owner and none_left:
            _REVIEWED.save(self._reviewed, b"")
            self._path.unlink()
        elif owner == self._owner:
            self._save({path: seen[path] for path in seen.keys() - paths})

    def _load(self) -> tuple[str | None, dict[str, str]]:
        existed = self._path.exists()
        if data := _FORMAT.load(self._path):
            owner, seen = json.loads(data)
            return owner, seen
        if existed:
            # The record was damaged. An empty one makes `apply` wait for a new diff.
            self._save({})
        return self._owner if existed else None, {}

    def _save(self, seen: Mapping[str, str]) -> None:
        _FORMAT.save(self._path, json.dumps([self._owner, seen]).encode())


def _fingerprint(edit: Edit) -> str:
    return " ".join(entry_text(entry) or "-" for entry in edit)
