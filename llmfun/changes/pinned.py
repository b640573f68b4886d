"""A chat session's changes as a program was given them, which it may check and apply while they last."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.commits import CommitRecord
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.reviewing.review import ReviewedDiff, Select, patch_of
from llmfun.changes.snapshot import Edits
from llmfun.changes.state import ChangeState, LogRecord
from llmfun.config.schema import Config
from llmfun.errors import ApplyRefused
from llmfun.project.paths import listed
from llmfun.project.root import Project

_INSTEAD = "Use the latest turn's result, or `llmfun diff` and `llmfun apply`."


@dataclass(frozen=True)
class Pin:
    """What the change log held at one moment. The user's own edits alter none of it until they flow in."""

    edits: Edits
    conflicts: frozenset[str]
    commits: tuple[str, ...]  # Their keys.

    @classmethod
    def of(cls, changes: ChangeSet) -> Self:
        """Waits for a lock."""
        with changes.state() as state:
            commits = CommitRecord.load(changes.state_dir).standing(state.undone).values()
            return cls(state.edits(), _in_conflict(state), tuple(commit.key for commit in commits))


class LazyPatch:
    """A patch that is built on first use, which is slow for large files. It outlives the blob store."""

    def __init__(self, changes: ChangeSet) -> None:
        """Copies both versions of each changed file. Waits for a lock."""
        with changes.state() as state:
            self._edits, self._conflicts = state.edits(), dict(state.conflicts)
        digests = {entry.digest for edit in self._edits.values() for entry in edit if entry}
        self._held: dict[bytes, bytes] | bytes = {digest: changes.blobs.read(digest) for digest in digests}

    def __bytes__(self) -> bytes:
        if isinstance(held := self._held, dict):
            files = [FileDiff(*item, held.__getitem__) for item in self._edits.items()]
            held = self._held = b"".join(patch_of(files, self._conflicts))
        return held


class PinnedChanges(ChangeSet):
    """Raises `ApplyRefused` instead of giving or writing other changes than those that were pinned.

    The pin takes the place of the last diff, whose record belongs to the user.
    """

    def __init__(self, project: Project, state_dir: Path, config: Config, pin: Pin) -> None:
        super().__init__(project, state_dir, config)
        self._pin = pin
        self._reviewed = _NoDiffNeeded(project.store_dir, self.state_dir)

    @contextmanager
    def _previewing(self, *, whole: bool = False) -> Iterator[tuple[ChangeState, LogRecord | None]]:
        with super()._previewing(whole=whole) as (state, flow_in):
            if Pin.of(self) != self._pin:
                raise ApplyRefused(
                    "This result is out of date: since its turn, the chat session's changes were applied, "
                    f"discarded, undone or added to. {_INSTEAD}"
                )
            # Work that the project hid, as by a stash, or that conflicted with it, was not in the patch.
            in_patch = self._pin.edits.keys() - self._pin.conflicts
            if unseen := sorted(state.changed - in_patch - _in_conflict(state)):
                raise ApplyRefused(
                    f"This result is out of date: on the project as it is now, the changes reach "
                    f"{listed(unseen)} too, which its patch lacks. {_INSTEAD}"
                )
            yield state, flow_in


class _NoDiffNeeded(ReviewedDiff):
    is_on_record = was_ever_shown = False

    def check(self, files: Sequence[FileDiff], select: Select) -> None:
        """Passes all, as `PinnedChanges` has compared them with the pin."""


def _in_conflict(state: ChangeState) -> frozenset[str]:
    return frozenset({*state.conflicts, *state.conflicts.values()})
