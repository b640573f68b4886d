"""What one workarea holds, stated as its difference from head, so that the cost follows what has changed."""

from dataclasses import dataclass, field
from itertools import chain

from llmfun.changes.snapshot import Delta, Edit, Edits, Snapshot, update
from llmfun.changes.state import ChangeState, Match


@dataclass(frozen=True)
class SyncState:
    """Records which files a workarea holds: those of head at `version`, with `overlay` applied on top.

    The version falls behind when head moves without the workarea: by user edits, undo or another image.
    There is an overlay when the workarea never equalled any version: it is empty, or a checkpoint had to
    merge. A push updates the version and clears the overlay.
    """

    version: int = 0
    overlay: Delta = field(default_factory=dict)
    token: str = ""  # What the last push left in the workarea. Empty if its origin is unknown.

    @classmethod
    def of_nothing(cls, state: ChangeState) -> "SyncState":
        return cls(state.version, dict.fromkeys(state.head))

    @classmethod
    def of_head(cls, state: ChangeState) -> "SyncState":
        return cls(state.version)

    @property
    def match(self) -> Match | None:
        """The form that the log stores. None with an overlay, which would be mistaken for agent edits."""
        return Match(self.token, self.version) if self.token and not self.overlay else None

    def is_head(self, state: ChangeState) -> bool:
        return self.version == state.version and not self.overlay

    def files(self, state: ChangeState) -> Snapshot:
        files = dict(state.head)
        update(files, self._from_head(state))
        return files

    def plus(self, found: Delta) -> "SyncState":
        return SyncState(self.version, {**self.overlay, **found}, self.token)

    def edits(self, state: ChangeState, found: Delta) -> Edits:
        """Converts a scan's result to edits against the workarea's previous files, the merge's ancestor."""
        held = self._from_head(state)
        edits = {path: Edit(held.get(path, state.head.get(path)), new) for path, new in found.items()}
        return {path: edit for path, edit in edits.items() if edit.old != edit.new}

    def after_move(self, state: ChangeState, move: Delta) -> "SyncState":
        """Returns a state with the same files, relative to head as it will be after `move`."""
        held = {**{path: state.head.get(path) for path in move}, **self._from_head(state)}
        overlay = {
            path: entry for path, entry in held.items() if entry != move.get(path, state.head.get(path))
        }
        return SyncState(state.version + 1 if move else state.version, overlay, self.token)

    def delta_to(self, target: "SyncState", state: ChangeState) -> Delta:
        """Returns what must be written for the workarea to hold `target`."""
        held, wanted, head = self._from_head(state), target._from_head(state), state.head
        return {
            path: entry
            for path in chain(held, wanted)
            if (entry := wanted.get(path, head.get(path))) != held.get(path, head.get(path))
        }

    def _from_head(self, state: ChangeState) -> Delta:
        """Returns the workarea's entry for every path at which it may differ from head."""
        earlier = state.back_to(self.version)
        return {**earlier, **self.overlay} if earlier else self.overlay
