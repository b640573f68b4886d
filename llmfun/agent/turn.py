"""A turn's life cycle, the same for the agent loop, a user's command, a pipeline and an MCP client.

A turn gets an id, an entry in the history and a `TurnStarted` event, and the user's edits flow in. However
it ends, a last checkpoint keeps its work, and every open tool call gets a result.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from llmfun import logs
from llmfun.agent.budget import Budget
from llmfun.agent.context.pairing import cancelled, groups, unanswered
from llmfun.agent.inputs import Input
from llmfun.aio import stop_all, to_the_end
from llmfun.chat import Image, Json, Message
from llmfun.errors import LlmfunError
from llmfun.events import Emit, TurnStarted
from llmfun.sessions.history import History
from llmfun.workarea.base import Workarea

T = TypeVar("T")

# Loading Docker's SDK would slow the first request down, and no model answers in this many seconds.
_REQUEST_HEAD_START = 0.05


@dataclass(frozen=True)
class Opening:
    """The entry that a turn begins with."""

    text: str
    images: tuple[Image, ...] = ()
    notes: Json = field(default_factory=dict)
    is_task: bool = True  # Otherwise it is a nudge to go on with the last task.
    same_turn: bool = False  # Keeps the last turn's id, so that one undo reverts both.
    is_recorded: bool = False  # The history has the entry already, as an attempt's copy does.
    inputs: tuple[Input, ...] = ()  # The agent loop adds them after the task.


class Turn:
    """One turn. Its workarea operations run in the background, so they can overlap a model request.

    With no workarea, as for an agent whose tools reach no sandbox, there are no checkpoints.
    """

    def __init__(
        self,
        history: History,
        workarea: Workarea | None,
        emit: Emit,
        on_start: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        """`on_start` is called with the task, before `TurnStarted` is emitted."""
        self.id = history.turn
        self._history, self._workarea, self._emit, self._on_start = history, workarea, emit, on_start
        self._pending: asyncio.Task[None] | None = None
        self._began = False
        self._has_user_edits = asyncio.Event()

    @asynccontextmanager
    async def running(
        self,
        opening: Opening,
        budget: Budget | None = None,
        *,
        start_sandbox: bool = False,
        first: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Self]:
        """Runs the block as the turn. A budget's time limit cancels the block, and raises `BudgetSpent`.

        The background work waits for `first`, since its threads would slow that down many times over.
        """
        await self._open(opening)
        if self._workarea:
            self._pending = asyncio.create_task(self._begin(self._workarea, start_sandbox, first))
        try:
            async with budget.timed() if budget else nullcontext():
                yield self
        except BaseException:
            try:
                await to_the_end(self._end())
            except LlmfunError as error:
                logs.warning(f"The last step's edits were not checkpointed: {error}")
            raise
        await to_the_end(self._end())

    def start_checkpoint(self) -> None:
        if self._workarea:
            self._pending = asyncio.create_task(self._workarea.checkpoint("quick"))

    async def settled(self) -> None:
        """Waits for the background work, and raises its error once. If cancelled, the work keeps running."""
        if pending := self._pending:
            await asyncio.wait([pending])
            if self._pending is pending:
                self._pending = None
                pending.result()

    async def user_edits(self) -> None:
        """Waits until the user's edits have flowed in, or failed to, if they can conflict with anything."""
        if self._workarea is not None and await self._workarea.changes.look(lambda state: bool(state.work)):
            await self._has_user_edits.wait()

    async def beside(self, request: Coroutine[Any, Any, T]) -> T:
        """Runs a request alongside the background work, and cancels the request if that work fails."""
        if not self._pending:
            return await request
        asking = asyncio.create_task(request)
        try:
            await asyncio.wait([asking, self._pending], return_when=asyncio.FIRST_EXCEPTION)
            if self._pending.done():
                await self.settled()
            return await asking
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)

    async def _open(self, opening: Opening) -> None:
        self._answer_open_calls()
        if not opening.same_turn:
            self.id = self._history.next_turn()
        if not opening.is_recorded:
            message = Message("user", opening.text, images=opening.images)
            self._history.add("task" if opening.is_task else "nudge", message, opening.notes)
        task = opening.text if opening.is_task else ""
        try:
            if self._on_start:
                await to_the_end(self._on_start(task))
        finally:  # The turn is in the history by now, even if it was stopped.
            self._emit(TurnStarted(self.id, task))

    async def _begin(
        self, workarea: Workarea, start_sandbox: bool, first: Callable[[], Awaitable[None]] | None
    ) -> None:
        try:
            if first:
                await first()
            if start_sandbox:
                workarea.start(_REQUEST_HEAD_START if first else 0)
            await workarea.begin_turn(self.id)
        finally:
            self._has_user_edits.set()
        if start_sandbox:
            await workarea.sandbox()
        self._began = True

    async def _end(self) -> None:
        try:
            if self._pending and not self._began:
                await stop_all([self._pending])
                self._pending = None
            try:
                await self.settled()
            except LlmfunError as error:  # The last checkpoint covers what this one missed, or fails too.
                logs.warning(f"A checkpoint failed: {error}")
            finally:
                if self._workarea:
                    await self._workarea.end_turn(self.id)
        finally:
            self._answer_open_calls()

    def _answer_open_calls(self) -> None:
        for group in groups(self._history.context)[-1:]:
            for call in unanswered(group):
                self._history.add("result", cancelled(call))
