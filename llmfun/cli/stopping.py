"""Runs work on an event loop, and stops it in good order when a signal comes."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import typer

from llmfun.cli.signals import die_on_next_signal, stop_signals

T = TypeVar("T")


def on_stop_signal(stop: Callable[[int], object]) -> None:
    """Calls `stop` with the exit code at the first signal. A second one ends the process at once."""
    stopping = False

    def handle(number: int) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            die_on_next_signal()
            stop(128 + number)

    for number in stop_signals():
        asyncio.get_running_loop().add_signal_handler(number, handle, number)
        # The loop hears of a signal through its wakeup pipe, and only when it is free. This runs at once.
        signal.signal(number, lambda *_: die_on_next_signal())


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work`. A signal cancels it, lets it clean up, and exits with 128 plus the signal's number."""

    async def guarded() -> T:
        task = asyncio.ensure_future(work)
        codes: list[int] = []

        def stop(code: int) -> None:
            codes.append(code)
            task.cancel()

        on_stop_signal(stop)
        try:
            return await task
        except asyncio.CancelledError:
            raise typer.Exit(codes[0]) from None

    return asyncio.run(guarded())
