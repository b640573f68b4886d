"""Standard input and output, kept for the protocol alone.

The SDK's own streams read on a thread, which costs time on every call and cannot be stopped by a signal.
"""

import asyncio
import os
import select
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from llmfun import logs

_MAX_MESSAGE_BYTES = 64 << 20


class Wire:
    """Takes over stdin and stdout. Other code then reads an empty stdin, and its prints go to stderr."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.dup(1)
        self.stopped = asyncio.Event()
        self._reader = asyncio.StreamReader(_MAX_MESSAGE_BYTES)
        self._transport: asyncio.BaseTransport | None = None
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    async def __aiter__(self) -> AsyncIterator[str]:
        await self._connect()
        while not (self._reader.at_eof() or self.stopped.is_set()):
            try:
                line = (await self._reader.readline()).decode("utf-8-sig", "replace")
            except ValueError:
                logs.warning(f"A message over {_MAX_MESSAGE_BYTES >> 20} MiB was dropped.")
                continue
            if line.strip():
                yield line

    def send(self, text: str) -> None:
        rest = memoryview(text.encode())
        try:
            while rest:
                select.select([], [self._output], [])  # It is non-blocking if it shares the input's socket.
                with suppress(BlockingIOError):
                    rest = rest[os.write(self._output, rest) :]
        except ConnectionError:  # The client is gone.
            self.stop()

    def stop(self) -> None:
        """Ends the input, and any wait for what is still running."""
        self.stopped.set()
        if self._transport:
            self._transport.close()

    async def _connect(self) -> None:
        mode = os.fstat(self._input.fileno()).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or self._input.isatty():
            protocol = asyncio.StreamReaderProtocol(self._reader)
            self._transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: protocol, self._input
            )
        else:  # A file, which cannot be polled.
            self._reader.feed_data(self._input.read())
            self._reader.feed_eof()
