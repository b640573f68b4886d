"""The workarea's side of a turn. Start-up and checkpoints run while a model request is in flight."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import structlog

from llmfun.chat import TurnId
from llmfun.errors import LlmfunError
from llmfun.workarea.base import Workarea

T = TypeVar("T")


class Checkpoints:
    """An agent with no tools that reach a sandbox is not `enabled`, and never starts a container."""

    def __init__(self, workarea: Workarea, *, enabled: bool) -> None:
        self._workarea = workarea
        self._enabled = enabled
        self._pending: asyncio.Task[None] | None = None
        self._began = False

    def found_no_edit(self, since: TurnId) -> bool:
        return self._enabled and not self._workarea.changes.edited_since(since)

    @asynccontextmanager
    async def during(self, turn: TurnId) -> AsyncIterator[None]:
        """However the block ends, the work done in it is kept."""
        if not self._enabled:
            yield
            return
        self._pending = asyncio.create_task(self._begin(turn))
        try:
            yield
        except BaseException:
            try:
                await _to_the_end(self._end(turn))
            except LlmfunError as error:
                structlog.get_logger().warning(f"The last step's edits were not checkpointed: {error}")
            raise
        await _to_the_end(self._end(turn))

    def start(self) -> None:
        self._pending = asyncio.create_task(self._workarea.checkpoint())

    async def settled(self) -> None:
        """Cancelling this leaves the checkpoint running."""
        if self._pending:
            await asyncio.wait([self._pending])
            pending, self._pending = self._pending, None
            pending.result()

    async def beside(self, request: Coroutine[Any, Any, T]) -> T:
        """Waits for both. A sandbox that fails stops the request, which could only waste tokens."""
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

    async def _begin(self, turn: TurnId) -> None:
        await self._workarea.begin_turn(turn)
        await self._workarea.sandbox()
        self._began = True

    async def _end(self, turn: TurnId) -> None:
        if self._pending and not self._began:
            self._pending.cancel()
            await asyncio.gather(self._pending, return_exceptions=True)
            self._pending = None
        await self.settled()
        await self._workarea.end_turn(turn)


async def _to_the_end(work: Coroutine[Any, Any, None]) -> None:
    """A stop that comes during `work` takes effect after it."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        await task
        raise
    task.result()
