"""A subagent's own copy of its parent's workarea. It is finished first, and then merged or discarded.

A fork's snapshots lie under its parent's, so those that a killed process left can be merged later.
"""

import asyncio
import secrets
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from llmfun import logs
from llmfun.aio import in_thread_to_the_end, to_the_end
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.storage import store_errors
from llmfun.errors import LlmfunError, UsageError
from llmfun.events import Emit, Notice
from llmfun.project.paths import is_under, listed
from llmfun.sessions.jsonfile import Fields, JsonFile
from llmfun.sessions.store import ChatSession
from llmfun.subagents.roles import EVERYWHERE
from llmfun.workarea.base import Workarea
from llmfun.workarea.sync import conflict_notice

_FOLDER = "forks"


class _Terms(Fields):
    turn: int | None = None  # The parent's turn, whose undo reverts the edits.
    writes: tuple[str, ...] = (EVERYWHERE,)
    rank: tuple[int, ...] | None = None  # Forks with a rank are rivals, and only the lowest is recovered.

    def allow(self, path: str) -> bool:
        return any(each == EVERYWHERE or is_under(path, each) for each in self.writes)


@dataclass(frozen=True)
class ForkResult:
    changed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # Edits that were discarded, or lie outside what the fork may write.


class Fork:
    """A subagent's copy of a workarea. Cancellation takes effect only after the current operation."""

    def __init__(self, parent: Workarea, changes: ChangeSet, emit: Emit) -> None:
        self.workarea = parent.fork(changes, emit)
        self._parent, self._emit = parent, emit

    @classmethod
    async def create(
        cls, parent: Workarea, writes: tuple[str, ...], emit: Emit, rank: tuple[int, ...] | None = None
    ) -> "Fork":
        """Forks the parent as it is now. Only edits under the paths in `writes` can be merged.

        A `rank` makes it an attempt: one of several rivals, which hands back its commits too.
        """

        def fork_changes() -> ChangeSet:
            folder = parent.changes.state_dir / _FOLDER / secrets.token_hex(6)
            with store_errors(folder):
                _terms(folder).change(lambda _: _Terms(turn=parent.changes.turn, writes=writes, rank=rank))
            return parent.changes.fork(folder, with_commits=rank is not None)

        await parent.checkpoint()
        return cls(parent, await in_thread_to_the_end(fork_changes), emit)

    async def finish(self) -> None:
        """Takes a last checkpoint and stops the sandboxes. The edits stay in `workarea.changes`."""
        try:
            await to_the_end(self.workarea.checkpoint())
        except LlmfunError as error:
            logs.warning(f"The last step's edits were not checkpointed: {error}")
        finally:
            await to_the_end(self.workarea.close())

    async def set_rank(self, rank: tuple[int, ...]) -> None:
        folder = self.workarea.changes.state_dir
        with store_errors(folder):
            await in_thread_to_the_end(lambda: _terms(folder).update(rank=rank))

    async def merge(self) -> ForkResult:
        """Merges a finished fork's edits into its parent, and removes the fork."""
        return await to_the_end(self._remove(keep=True))

    async def discard(self) -> ForkResult:
        """Removes a finished fork and its edits. Edits made in place remain, and are reported as changed."""
        return await to_the_end(self._remove(keep=False))

    async def _remove(self, *, keep: bool) -> ForkResult:
        def remove() -> ForkResult:
            if not keep:
                _forbid_merge(child)
            return _settle(self._parent.changes, child)

        child = self.workarea.changes
        result = await asyncio.to_thread(remove)
        try:
            await self._parent.checkpoint()
        finally:
            if result.conflicts:
                self._emit(conflict_notice(result.conflicts))
        return result


def recover_if_idle(session: ChatSession, changes: ChangeSet, emit: Emit) -> None:
    """As `recover_forks`, for a command that runs no turn. The forks of a running one are left alone."""
    with ExitStack() as stack:
        try:
            stack.enter_context(session.held())
        except UsageError:
            return
        recover_forks(changes, emit)


def recover_forks(parent: ChangeSet, emit: Emit) -> None:
    """Merges the work of a killed process's subagents, and of its best attempt. Call it before any turn."""
    folders = sorted((parent.state_dir / _FOLDER).glob("*"))
    children = [ChangeSet(parent.project, folder, parent.config, blobs=parent.blobs) for folder in folders]
    for child in children:
        recover_forks(child, lambda _: None)  # The merge below reports these edits too.
    for child in _outranked(children):
        _forbid_merge(child)
    for child in children:
        result = _settle(parent, child)
        if result.changed:
            emit(Notice(f"Recovered an interrupted agent's edits to {listed(result.changed)}."))
        if result.conflicts:
            emit(conflict_notice(result.conflicts))


def _outranked(children: list[ChangeSet]) -> list[ChangeSet]:
    """Returns all attempts but the best. Of those with the same rank, that is the one that changed most."""
    places = {}
    for child in children:
        terms = _terms(child.state_dir).read()
        if terms.writes and terms.rank is not None:
            count = len(child.changed_paths())
            places[child] = (not count, terms.rank, -count)
    return sorted(places, key=places.__getitem__)[1:]


def _forbid_merge(child: ChangeSet) -> None:
    """Stores the decision to discard a fork, so that a crash cannot turn it into a merge."""
    with store_errors(child.state_dir):
        _terms(child.state_dir).update(writes=())


def _settle(parent: ChangeSet, child: ChangeSet) -> ForkResult:
    """Merges the fork's edits to the paths that it may write, and deletes the fork."""
    terms = _terms(child.state_dir).read()
    with child.state() as state:
        changed, in_project = tuple(sorted(state.changed)), state.in_place
    dropped = tuple(path for path in changed if not terms.allow(path))
    if in_project:
        result = ForkResult(changed)
    elif not terms.writes:
        result = ForkResult(dropped=dropped)
    else:
        if dropped:
            child.discard(dropped)
        result = ForkResult(child.changed_paths(), parent.merge_from(child, terms.turn), dropped)
    shutil.rmtree(child.state_dir)
    return result


def _terms(folder: Path) -> JsonFile[_Terms]:
    return JsonFile(folder / "fork.json", _Terms)
