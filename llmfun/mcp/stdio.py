"""Standard input and output, kept for the protocol alone.

The SDK's own streams read on a thread, which costs time on every call and cannot be stopped by a signal.
"""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator

_MAX_MESSAGE_BYTES = 64 << 20


class Wire:
    """All other readers of this process get nothing, and what others print goes to standard error."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._reader = asyncio.StreamReader(_MAX_MESSAGE_BYTES)
        self._transport: asyncio.BaseTransport | None = None
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    async def __aiter__(self) -> AsyncIterator[str]:
        await self._connect()
        while line := await self._reader.readline():
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._output.write(text.encode())

    async def flush(self) -> None:
        self._output.flush()

    def end_input(self) -> None:
        if self._transport:
            self._transport.close()
        else:
            self._reader.feed_eof()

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
