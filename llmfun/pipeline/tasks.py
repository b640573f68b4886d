"""Clean-up that a cancellation must not cut short."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import Any, TypeVar

T = TypeVar("T")


async def to_the_end(work: Awaitable[T]) -> T:
    """Waits for `work` however often the caller is cancelled, and only then passes the cancellation on."""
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


async def stop_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """For a caller that is already leaving with an error of its own, or whose tasks are all done."""
    for task in tasks:
        task.cancel()
    await to_the_end(asyncio.gather(*tasks, return_exceptions=True))
