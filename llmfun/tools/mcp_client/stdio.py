"""Carries MCP's stdio transport over a worker's channel, so that the server stays in its container."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from llmfun.errors import ToolError
from llmfun.sandbox.base import Channel, Sandbox
from llmfun.tools.mcp_client.connection import MAX_MESSAGE_BYTES, NONSENSE, TOO_LARGE
from llmfun_worker.protocol import STDERR, RunStdioRequest, TerminalReply

_KEPT_BYTES, _SHOWN_CHARACTERS = 128 << 10, 800  # Of standard error. More is kept, so that masks match.
_LAST_REPLY_SECONDS = 0.1

_Incoming = MemoryObjectSendStream[SessionMessage | Exception]


class StdioLink:
    def __init__(self, sandbox: Sandbox, request: RunStdioRequest, mask: Callable[[str], str]) -> None:
        self._sandbox, self._request, self._mask = sandbox, request, mask
        self._stderr = b""

    def hint(self) -> str:
        said = self._mask(self._stderr.decode(errors="replace")).strip()[-_SHOWN_CHARACTERS:]
        return said and f"It last wrote:\n{said}"

    @asynccontextmanager
    async def transport(self, *, legacy: bool) -> AsyncIterator[Any]:
        """Starts the program, and kills it at the end. If it ends first, the block gets a `ToolError`."""
        self._stderr = b""
        incoming, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
        sent, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        with incoming, received, sent, outgoing:
            async with self._sandbox.open(self._request) as channel, anyio.create_task_group() as group:
                group.start_soon(self._read, channel, incoming)
                group.start_soon(_write, channel, outgoing)
                yield received, sent
                group.cancel_scope.cancel()

    async def _read(self, channel: Channel[TerminalReply], incoming: _Incoming) -> None:
        pending = bytearray()
        async for piece in channel:
            await asyncio.sleep(0)  # A flood must not hold up the deadline.
            if piece.startswith(STDERR):
                self._stderr = (self._stderr + piece[1:])[-_KEPT_BYTES:]
                continue
            pending += piece[1:]
            if len(pending) > MAX_MESSAGE_BYTES:
                raise ToolError(TOO_LARGE)
            if b"\n" in piece:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    await _deliver(line, incoming)
        exit_code = (await channel.reply()).exit_code
        await asyncio.sleep(_LAST_REPLY_SECONDS)
        raise ToolError(f"It ended with exit code {exit_code}.")


async def _deliver(line: bytearray, incoming: _Incoming) -> None:
    if b'"jsonrpc"' not in line or not line.lstrip().startswith(b"{"):
        return  # Many servers print a banner or a log here.
    try:
        message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
    except ValueError:
        raise ToolError(NONSENSE) from None
    with suppress(anyio.BrokenResourceError):  # The session is closing.
        await incoming.send(SessionMessage(message))


async def _write(
    channel: Channel[TerminalReply], outgoing: MemoryObjectReceiveStream[SessionMessage]
) -> None:
    async for each in outgoing:
        await channel.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
