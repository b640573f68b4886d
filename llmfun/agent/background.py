"""Tasks that nothing waits for. One that fails costs only its own result."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

import structlog

from llmfun.errors import ModelError


class Background:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)

    async def idle(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def close(self, grace: float) -> None:
        """Cancels whatever takes longer than `grace` seconds."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.idle(), grace)
        for task in self._running:
            task.cancel()
        await self.idle()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # If the model is failing, the turn's own requests say so.
            log = structlog.get_logger()
            (log.debug if isinstance(error, ModelError) else log.warning)(f"Background work failed: {error}")
