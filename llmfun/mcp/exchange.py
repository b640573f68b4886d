"""Passes messages between the streams and the SDK, and handles the few that the SDK would mishandle."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import mcp_types as types

from llmfun.mcp.stdio import Wire

_GRACE_SECONDS = 5
_Message = dict[str, Any]
_Lines = AsyncIterator[tuple[str, _Message]]


class Exchange:
    """One SDK connection's input and output. End of input is delayed while requests await replies."""

    def __init__(self, lines: _Lines, wire: Wire) -> None:
        self._lines = lines
        self._wire = wire
        self._unanswered: set[str] = set()
        self._answered = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line, message in self._lines:
            self._track(message)
            yield line
        await self._wait_for_replies()

    async def write(self, text: str) -> None:
        self._wire.send(text)
        reply = json.loads(text)
        if "method" not in reply:
            self._settle(reply.get("id"))

    async def flush(self) -> None:
        """Does nothing, as every write is sent at once."""

    def _track(self, message: _Message) -> None:
        if "method" in message and "id" in message:
            self._unanswered.add(str(message["id"]))
            self._answered.clear()
        elif message.get("method") == "notifications/cancelled" and isinstance(message.get("params"), dict):
            self._settle(message["params"].get("requestId"))

    def _settle(self, request_id: object) -> None:
        self._unanswered.discard(str(request_id))
        if not self._unanswered:
            self._answered.set()

    async def _wait_for_replies(self) -> None:
        """Waits briefly for running requests, which the SDK would drop when a script closes its pipe."""
        if self._unanswered:
            waits = [asyncio.create_task(event.wait()) for event in (self._answered, self._wire.stopped)]
            try:
                await asyncio.wait(waits, timeout=_GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()


async def converse(wire: Wire, connect: Callable[[Exchange], Awaitable[None]]) -> None:
    """Serves the input. Each `server/discover` gets its own connection: the SDK refuses a later handshake."""

    async def all_but_probes() -> _Lines:
        async for line, message in _messages(wire):
            if message.get("method") == "server/discover":
                await connect(Exchange(_only(line, message), wire))
            else:
                yield line, message

    await connect(Exchange(all_but_probes(), wire))


async def _only(line: str, message: _Message) -> _Lines:
    yield line, message


async def _messages(wire: Wire) -> _Lines:
    """Yields the well-formed messages, and refuses the others, which the SDK would leave unanswered."""
    async for line in wire:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            _refuse(wire, types.PARSE_ERROR, f"The line is not JSON: {error}.")
            continue
        if isinstance(message, dict):
            yield line, message
        else:
            _refuse(wire, types.INVALID_REQUEST, "Send one JSON object a line. Batches are not served.")


def _refuse(wire: Wire, code: int, reason: str) -> None:
    wire.send(json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": reason}}) + "\n")
