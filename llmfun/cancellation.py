"""Lets blocking work notice that it was cancelled. Commands with no event loop use it without asyncio."""

import threading
from contextvars import ContextVar

CANCELLED: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


def stop_if_cancelled() -> None:
    """Raises `CancelledError` if nobody waits for this `aio.in_stoppable_thread` any more."""
    if (cancelled := CANCELLED.get()) and cancelled.is_set():
        from asyncio import CancelledError

        raise CancelledError
