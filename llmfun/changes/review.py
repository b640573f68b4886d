"""What `diff` shows, and the record of it that holds `apply` to exactly that."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from llmfun.changes.callouts import call_out
from llmfun.changes.diff import FileDiff
from llmfun.changes.snapshot import Edit, Edits
from llmfun.changes.storage import FileFormat
from llmfun.errors import ApplyRefused
from llmfun.project.paths import listed

_FORMAT = FileFormat("shown", 1)
Select = Callable[[Iterable[str]], list[str]]


@dataclass(frozen=True)
class Diff:
    files: tuple[FileDiff, ...]
    conflicts: Mapping[str, str]  # With the path of the other version, if any.
    left_out: Mapping[str, str]  # In the workarea, but never to be applied; with the reason.
    withheld: Mapping[str, str]  # In the project, but never copied in; with the reason.
    in_place: bool  # The project already holds these changes.

    def patch(self) -> bytes:
        return b"".join(file.patch() for file in self.files)


def file_diffs(edits: Edits, read: Callable[[bytes], bytes]) -> tuple[FileDiff, ...]:
    return tuple(FileDiff(path, edit, read, call_out(path, edit, read)) for path, edit in edits.items())


class ReviewedDiff:
    """The changes that the user last saw in this project. Use it under the project's lock."""

    def __init__(self, store_dir: Path, state_dir: Path) -> None:
        self._path = store_dir / "shown.record"
        self._owner = os.path.relpath(state_dir, store_dir)

    def note(self, edits: Edits, select: Select) -> None:
        """`select` picks the paths that were asked about. What earlier diffs showed of others stands."""
        owner, seen = self._load()
        seen = seen if owner == self._owner else {}
        for path in select(seen):
            del seen[path]
        self._save(seen | {path: _fingerprint(edit) for path, edit in edits.items()})

    def check(self, edits: Edits, select: Select) -> None:
        """With no diff on record, the user has chosen not to look, and there is nothing to differ from."""
        owner, seen = self._load()
        if owner is None:
            return
        if owner != self._owner:
            raise ApplyRefused(
                "Nothing was written: the last diff showed another chat session. Run `llmfun diff` for this "
                "one, or name the other with --session."
            )
        now = {path: _fingerprint(edit) for path, edit in edits.items()}
        if differing := sorted(path for path in {*now, *select(seen)} if now.get(path) != seen.get(path)):
            raise ApplyRefused(
                f"Nothing was written: the last diff did not show these changes to {listed(differing)}. "
                "Run `llmfun diff` again, then apply."
            )

    def forget(self, paths: Iterable[str], *, none_left: bool) -> None:
        owner, seen = self._load()
        if owner == self._owner and none_left:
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
    return " ".join(entry.kind + entry.digest.hex() if entry else "-" for entry in edit)
