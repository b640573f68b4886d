"""An agent's own copy of its parent's workarea. However the agent ends, its edits go back and the copy goes.

A fork's snapshots lie under its parent's, so those that a killed process left can be merged later.
"""

import asyncio
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import structlog

from llmfun.aio import to_the_end
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.storage import store_errors
from llmfun.errors import LlmfunError
from llmfun.events import Emit, Notice
from llmfun.project.paths import is_under, listed
from llmfun.sessions.jsonfile import Fields, JsonFile
from llmfun.subagents.roles import EVERYWHERE
from llmfun.workarea.base import Workarea
from llmfun.workarea.sync import conflict_notice

_FOLDER = "forks"


class _Terms(Fields):
    turn: int | None = None  # The parent's turn, whose undo takes the edits back.
    writes: tuple[str, ...] = (EVERYWHERE,)


@dataclass(frozen=True)
class Merge:
    changed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # Edits outside what the role may write.


class Fork:
    """`merge` is filled in when the `async with` block ends."""

    workarea: Workarea

    def __init__(
        self, parent: Workarea, writes: tuple[str, ...], open_workarea: Callable[[ChangeSet], Workarea]
    ) -> None:
        self.merge = Merge()
        self._parent = parent
        self._open = open_workarea
        self._in_place = parent.changes.config.sandbox_config.in_place
        self._terms = _Terms(turn=parent.changes.timeline.turn, writes=writes)

    async def __aenter__(self) -> Self:
        await self._parent.checkpoint()
        self.workarea = self._open(await to_the_end(asyncio.to_thread(self._make)))
        self.workarea.current = self._parent.current
        return self

    async def __aexit__(self, *_: object) -> None:
        await to_the_end(self._finish())

    def _make(self) -> ChangeSet:
        folder = self._parent.changes.state_dir / _FOLDER / secrets.token_hex(6)
        with store_errors(folder):
            _terms(folder).change(lambda _: self._terms)
        return self._parent.changes.fork(folder)

    async def _finish(self) -> None:
        try:
            await self.workarea.checkpoint()  # A second cancellation may have cut the agent's own short.
        except LlmfunError as error:
            structlog.get_logger().warning(f"The last step's edits were not checkpointed: {error}")
        try:
            parent = self._parent.changes
            self.merge = await asyncio.to_thread(_merge, parent, self.workarea.changes, self._terms.writes)
            if self._in_place:
                await asyncio.to_thread(parent.capture_in_place)
        finally:
            await self.workarea.close()
        await asyncio.to_thread(shutil.rmtree, self.workarea.changes.state_dir)
        await self._parent.checkpoint()


def recover_forks(parent: ChangeSet, emit: Emit) -> None:
    """Merges what the subagents of a killed process had done. Call it before any turn begins."""
    for folder in sorted((parent.state_dir / _FOLDER).glob("*")):
        child = ChangeSet(parent.project, folder, parent.config, contents=parent.contents)
        recover_forks(child, lambda _: None)  # The merge below reports these edits too.
        terms = _terms(folder).read()
        parent.timeline.turn = terms.turn
        try:
            merge = _merge(parent, child, terms.writes)
        finally:
            parent.timeline.turn = None
        shutil.rmtree(folder)
        if merge.changed:
            emit(Notice(f"Recovered an interrupted agent's edits to {listed(merge.changed)}."))
        if merge.conflicts:
            emit(conflict_notice(merge.conflicts))


def _merge(parent: ChangeSet, child: ChangeSet, writes: tuple[str, ...]) -> Merge:
    with child.state() as state:
        changed, in_place = sorted(state.changed), state.in_place
    if in_place:  # The project already holds the edits.
        return Merge(tuple(changed))
    if not writes:
        return Merge(dropped=tuple(changed))
    dropped = [path for path in changed if not any(_covers(place, path) for place in writes)]
    if dropped:
        child.discard(dropped)
    return Merge(child.changed_paths(), parent.merge_from(child), tuple(dropped))


def _covers(place: str, path: str) -> bool:
    return place == EVERYWHERE or is_under(path, place)


def _terms(folder: Path) -> JsonFile[_Terms]:
    return JsonFile(folder / "fork.json", _Terms)
