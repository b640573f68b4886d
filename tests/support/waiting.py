"""Waits for a condition, and fails the test if it never holds."""

import asyncio
import inspect
import time


def wait_until(condition, process=None, seconds=200):
    """Blocks while it polls. It fails at once if `process` ends."""
    start = time.monotonic()
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        waited = time.monotonic() - start
        assert waited < seconds, "it never came about"
        time.sleep(min(0.02 + waited / 10, 0.25))  # Some conditions start a program each time.


async def eventually(condition, seconds=240, describe=lambda: ""):
    """Polls a function, plain or async, until it returns something true. A failure shows `describe()`."""
    try:
        async with asyncio.timeout(seconds) as timer:
            while True:
                value = condition()
                if value := await value if inspect.isawaitable(value) else value:
                    return value
                await asyncio.sleep(0.02)
    except TimeoutError:
        assert not timer.expired(), f"it never came about\n{describe()}"
        raise
