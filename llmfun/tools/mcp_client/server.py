"""One server as an agent uses it: started on first use, asked one thing at a time, and restarted if lost."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client
from mcp_types import CallToolResult, Tool
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from llmfun.errors import ToolError
from llmfun.tools.mcp_client.connection import Connection, Link, SessionExpired, TimedOut
from llmfun.tools.mcp_client.containers import Container
from llmfun.tools.mcp_client.remote import RemoteLink
from llmfun.workarea.base import Workarea

MAX_LISTED = 2000
_MAX_PAGES = 100

T = TypeVar("T")


class Server:
    def __init__(self, place: Container | RemoteLink, seconds: float) -> None:
        self._place, self._seconds = place, seconds
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()  # So that one agent's timeout never ends another's call.
        self._legacy = False

    @property
    def was_lost(self) -> bool:
        """True if the next call starts the server again."""
        return self._connection is not None and not self._connection.is_open

    async def list_tools(self, workarea: Workarea) -> list[Tool]:
        return await self._ask(workarea, _all_tools)

    async def call(self, workarea: Workarea, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Calls a tool. The call is never repeated once the server may have acted on it."""
        return await self._ask(workarea, lambda client: client.call_tool(name, arguments))

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()
        if isinstance(self._place, Container):
            await self._place.close()

    async def _ask(self, workarea: Workarea, request: Callable[[Client], Awaitable[T]]) -> T:
        async with self._lock:
            try:
                return await (await self._connected(workarea)).ask(request, self._seconds)
            except SessionExpired:
                return await (await self._connected(workarea)).ask(request, self._seconds)

    async def _connected(self, workarea: Workarea) -> Connection:
        place = self._place
        if isinstance(place, Container):
            await place.refresh(workarea)
        if self._connection and self._connection.is_open:
            return self._connection
        link = await place.link(workarea) if isinstance(place, Container) else place
        try:
            return await self._start(link, legacy=self._legacy)
        except ToolError as error:
            if self._legacy or isinstance(error, TimedOut):
                raise
            try:  # Some older servers crash at the current protocol's first message.
                return await self._start(link, legacy=True)
            except ToolError:
                raise error from None

    async def _start(self, link: Link, *, legacy: bool) -> Connection:
        connection = self._connection = Connection(link, legacy=legacy)
        self._legacy = await connection.ask(_is_legacy, self._seconds)
        return connection


async def _is_legacy(client: Client) -> bool:
    return client.protocol_version not in MODERN_PROTOCOL_VERSIONS


async def _all_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
        if len(tools) > MAX_LISTED:
            break
    raise ToolError(f"Its list of tools goes on past {MAX_LISTED:,} tools or {_MAX_PAGES} pages.")
