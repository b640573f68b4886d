"""What one workarea holds, told as its difference from head, so that the cost follows what has changed."""

from dataclasses import dataclass, field
from itertools import chain

from llmfun.changes.snapshot import Delta, Edit, Edits, Snapshot, update
from llmfun.changes.state import State


@dataclass(frozen=True)
class Holding:
    """Head as it was at `version`, with `overlay` on top.

    The version falls behind when head moves without the workarea: by a flow-in, an undo or another image.
    There is an overlay when the workarea never equalled any version: it is empty, or a checkpoint had to
    merge. A push ends both.
    """

    version: int = 0
    overlay: Delta = field(default_factory=dict)

    @classmethod
    def of_nothing(cls, state: State) -> "Holding":
        return cls(state.version, dict.fromkeys(state.head))

    @classmethod
    def of_head(cls, state: State) -> "Holding":
        return cls(state.version)

    @classmethod
    def of_base(cls, state: State) -> "Holding":
        return cls(state.version, {path: state.base.get(path) for path in state.changed})

    def is_head(self, state: State) -> bool:
        return self.version == state.version and not self.overlay

    def files(self, state: State) -> Snapshot:
        files = dict(state.head)
        update(files, self._from_head(state))
        return files

    def plus(self, found: Delta) -> "Holding":
        return Holding(self.version, {**self.overlay, **found})

    def edits(self, state: State, found: Delta) -> Edits:
        """What a scan found, as edits to what was held. That is the ancestor when they merge into head."""
        held = self._from_head(state)
        edits = {path: Edit(held.get(path, state.head.get(path)), new) for path, new in found.items()}
        return {path: edit for path, edit in edits.items() if edit.old != edit.new}

    def after_move(self, state: State, move: Delta) -> "Holding":
        """The same files, told from the head that `move` is about to make."""
        held = {**{path: state.head.get(path) for path in move}, **self._from_head(state)}
        overlay = {
            path: entry for path, entry in held.items() if entry != move.get(path, state.head.get(path))
        }
        return Holding(state.version + 1 if move else state.version, overlay)

    def delta_to(self, target: "Holding", state: State) -> Delta:
        """What must be written for the workarea to hold `target`."""
        held, wanted, head = self._from_head(state), target._from_head(state), state.head
        return {
            path: entry
            for path in chain(held, wanted)
            if (entry := wanted.get(path, head.get(path))) != held.get(path, head.get(path))
        }

    def _from_head(self, state: State) -> Delta:
        """What is held, at every path where that may not be what head has now."""
        earlier = state.back_to(self.version)
        return {**earlier, **self.overlay} if earlier else self.overlay
