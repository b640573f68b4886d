"""Helpers for asyncio: threads that can be abandoned, work that outlasts a cancellation, background tasks."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Collection, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from llmfun import logs
from llmfun.cancellation import CANCELLED
from llmfun.errors import BudgetSpent, ModelError

T = TypeVar("T")


async def in_abandonable_thread(work: Callable[[], T]) -> T:
    """Runs blocking work, such as a build, on a thread that cannot hold up the exit after Ctrl-C."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_stoppable_thread(work: Callable[[], T]) -> T:
    """Runs blocking work on a thread. If cancelled, the work ends at its next `stop_if_cancelled`."""
    cancelled = threading.Event()

    def run() -> T:
        CANCELLED.set(cancelled)
        return work()

    try:
        return await asyncio.to_thread(run)
    finally:
        cancelled.set()


async def to_the_end(work: Awaitable[T]) -> T:
    """Waits for `work` to finish even if the caller is cancelled, and then re-raises the cancellation."""
    task = asyncio.ensure_future(work)
    cancellation: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    result = task.result()
    if cancellation:
        raise cancellation
    return result


async def in_thread_to_the_end(work: Callable[..., T], *arguments: object) -> T:
    """Runs blocking work on a thread. If cancelled, it waits for the work to finish before raising."""
    return await to_the_end(asyncio.to_thread(work, *arguments))


async def stop_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels the tasks and waits for them. Their errors are ignored, so check for those separately."""
    for task in tasks:
        task.cancel()
    await to_the_end(asyncio.gather(*tasks, return_exceptions=True))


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
        """Waits up to `grace` seconds for the tasks, and cancels those that are still running."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.idle(), grace)
        for task in self._running:
            task.cancel()
        await self.idle()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # These are only logged at debug level, since the turn's own requests will report them.
            is_reported = isinstance(error, ModelError | BudgetSpent)
            (logs.debug if is_reported else logs.warning)(f"Background work failed: {error}")
