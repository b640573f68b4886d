"""The evidence for gates, taken from the snapshots on the host and never from what an agent says."""

from collections.abc import Collection

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.snapshot import Edit
from llmfun.check.command import usual_command
from llmfun.workarea.base import Workarea


async def head_version(changes: ChangeSet) -> int:
    return await changes.look(lambda state: state.version)


def edits_in(changes: ChangeSet, turns: Collection[int]) -> list[FileDiff]:
    """Returns a diff of each file that the turns touched, from its state before them to its state now."""
    with changes.state() as state:
        edits = state.edits() if state.in_place else {}
        for move in (move for move in reversed(state.moves) if move.turn in turns):
            edits |= {path: Edit(move.old.get(path), state.head.get(path)) for path in move.new}
    read = changes.blobs.read
    return [FileDiff(path, edit, read) for path, edit in sorted(edits.items()) if edit.old != edit.new]


def find_test_command(workarea: Workarea) -> str | None:
    """Returns the setup plan's test command, or else the usual one for the files that are there now."""
    if workarea.provisioner and (planned := workarea.provisioner.plan.test_command):
        return planned
    with workarea.changes.state() as state:
        paths = list(state.head)
    return usual_command(paths, workarea.changes.read)
