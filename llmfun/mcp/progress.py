"""Tells a client what a long call is doing, so that it does not give up on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from llmfun.aio import stop_all
from llmfun.app import App
from llmfun.events import Event, Progress, ToolOutput, ToolStarted
from llmfun.text import printable, shorten, uncoloured

_INTERVAL_SECONDS = 2
_WIDTH = 200
Report = Callable[[float, str], Awaitable[None]]  # It takes the seconds so far, and a message.


class Activity:
    """Follows the app's events, to say in one line what each open call is doing or waiting for."""

    def __init__(self, app: App) -> None:
        self._mask = app.launcher.mask
        self._tasks: dict[str, str] = {}  # Slow work that calls share, such as a build or setup.
        self._tools: dict[str, str] = {}  # By open call. It is empty until the tool starts.
        self._last_lines: dict[str, str] = {}
        app.bus.subscribe(self._follow)

    @asynccontextmanager
    async def reporting(self, call_id: str, report: Report) -> AsyncIterator[None]:
        """Reports at a steady pace while the block runs, even if nothing happens, and never after it."""
        started = time.monotonic()

        async def keep_reporting() -> None:
            while True:
                await asyncio.sleep(_INTERVAL_SECONDS)
                message = printable(shorten(self._mask(self._describe(call_id)), _WIDTH))
                await report(round(time.monotonic() - started, 1), message)

        self._tools[call_id] = ""
        reporter = asyncio.create_task(keep_reporting())
        try:
            yield
        finally:
            del self._tools[call_id]
            self._last_lines.pop(call_id, None)
            if not self._tools:
                self._tasks.clear()  # Work that was cancelled may not have said that it ended.
            await stop_all([reporter])

    def _follow(self, event: Event) -> None:
        match event:
            case Progress(task, finished=True):
                self._tasks.pop(task, None)
            case Progress(task, detail):
                self._tasks.pop(task, None)  # The latest goes last.
                self._tasks[task] = f"{task}: {detail}" if detail else task
            case ToolStarted(call_id, tool) if call_id in self._tools:
                self._tools[call_id] = tool
            case ToolOutput(call_id, text) if call_id in self._tools:
                if lines := uncoloured(text).strip().splitlines():
                    self._last_lines[call_id] = lines[-1]

    def _describe(self, call_id: str) -> str:
        tool = self._tools[call_id]
        if line := self._last_lines.get(call_id):
            return f"Running {tool}: {line}"
        if self._tasks:
            return next(reversed(self._tasks.values()))
        if tool:
            return f"Running {tool}"
        earlier = next(filter(None, self._tools.values()), None)
        return f"Waiting for an earlier call of {earlier}" if earlier else "Preparing the workarea"
