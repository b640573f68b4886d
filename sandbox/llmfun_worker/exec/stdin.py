"""Passes the bytes that the host sends on a command's channel to its standard input."""

import os
import select
from contextlib import suppress

from llmfun_worker.runtime.calls import Call, Cancelled
from llmfun_worker.runtime.processes import Process


def feed_input(process: Process, call: Call) -> None:
    """Takes over the process's input, and feeds it in the background. What it does not read is dropped."""
    exited = os.dup(process.exited)  # The process closes its own, perhaps before the feeding ends.
    pipe, process.stdin = process.stdin, -1

    def close() -> None:
        os.close(pipe)
        os.close(exited)

    def feed() -> None:
        try:
            with suppress(BrokenPipeError, Cancelled):
                _copy(call, pipe, exited)
        finally:
            close()

    try:
        call.supervisor.in_background(feed)
    except RuntimeError:  # No thread could be started.
        close()
        raise


def _copy(call: Call, pipe: int, exited: int) -> None:
    """Stops when the process exits, since a child that outlives it may hold the pipe and never read."""
    os.set_blocking(pipe, False)
    poll = select.poll()
    poll.register(pipe, select.POLLOUT)
    poll.register(exited, select.POLLIN)
    while rest := memoryview(call.read()):
        while rest:
            if exited in dict(poll.poll()):
                return
            with suppress(BlockingIOError):
                rest = rest[os.write(pipe, rest) :]
