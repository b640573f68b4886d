"""Runs the user's input lines in order, or concurrently if marked "at once". Errors show in the chat."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from llmfun import logs
from llmfun.errors import LlmfunError
from llmfun.interactive.view import View

Work = Callable[[], Awaitable[object]]
# When a line typed during a turn runs. "regardless" is like "after the turn", but survives a stop.
Timing = Literal["at once", "after the turn", "regardless"]


@dataclass(frozen=True)
class QueuedLine:
    text: str
    work: Work
    timing: Timing
    is_task: bool


class LineQueue:
    def __init__(self, view: View) -> None:
        self.waiting: deque[QueuedLine] = deque()
        self.returned: list[str] = []  # Tasks dequeued by a stop, to be put back in the input box.
        self._view = view
        self._tasks: set[asyncio.Task[None]] = set()
        self._immediate: set[asyncio.Task[None]] = set()  # Lines that run at once. They may wait on a server.
        self._draining = False

    @property
    def idle(self) -> bool:
        return not self._tasks

    def add(self, text: str, work: Work, timing: Timing = "after the turn", *, is_task: bool = False) -> None:
        if timing == "at once":
            task = self.spawn(work)
            self._immediate.add(task)
            task.add_done_callback(self._immediate.discard)
            return
        self.waiting.append(QueuedLine(text, work, timing, is_task))
        if not self._draining:
            self._draining = True
            self.spawn(self._drain)
        self._view.changed.set()

    def spawn(self, work: Work) -> asyncio.Task[None]:
        """Runs `work` in the background, bypassing the queue."""
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._view.changed.set())
        return task

    def drop_waiting(self) -> None:
        """Empties the queue except for "regardless" lines. Removed tasks go to `returned`."""
        dropped = [line for line in self.waiting if line.timing != "regardless"]
        self.waiting = deque(line for line in self.waiting if line.timing == "regardless")
        self.returned += [line.text for line in dropped if line.is_task]
        if commands := [line.text for line in dropped if not line.is_task]:
            self._view.transcript.note(f"Not run: {', '.join(commands)}", "yellow")
        self._view.changed.set()

    def cancel_immediate(self) -> bool:
        """Cancels the lines that run at once, except the caller. Returns True if there were any."""
        return bool([task for task in self._immediate - {asyncio.current_task()} if task.cancel()])

    async def join(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _drain(self) -> None:
        try:
            while self.waiting:
                await self._guarded(self.waiting.popleft().work)
        finally:
            self._draining = False

    async def _guarded(self, work: Work) -> None:
        try:
            await work()
        except (LlmfunError, OSError) as error:
            self._view.transcript.note(f"error: {error}", "red")
        except Exception:
            logs.exception("That failed unexpectedly. With /debug on, the traceback shows.")
        self._view.changed.set()
