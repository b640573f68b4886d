"""Reaches a remote server from this machine, over Streamable HTTP or the older SSE."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from llmfun.egress.dialer import host_proxy
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.hosts import Address, address_of, is_public
from llmfun.errors import ToolError
from llmfun.tools.mcp_client.connection import MAX_MESSAGE_BYTES, NONSENSE, TOO_LARGE
from llmfun.tools.mcp_client.definitions import ServerDefinition

_TIMEOUT = httpx2.Timeout(None, connect=15)  # Each call has a deadline of its own.
_NOT_STREAMABLE = (400, 404, 405)  # How a server that knows only SSE answers a POST.


class RemoteLink:
    def __init__(self, server: ServerDefinition, egress: EgressGateway) -> None:
        self._server, self._egress = server, egress
        self._status = 0  # That of the last response that matters.
        self._uses_sse = server.entry.type == "sse"
        self._may_be_sse = not server.entry.type

    def hint(self) -> str:
        if self._status in (401, 403):
            return f"It answered HTTP {self._status}. Put a token in its `headers`: llmfun has no OAuth."
        return f"It answered HTTP {self._status}." if self._status >= 300 else ""

    @asynccontextmanager
    async def transport(self, *, legacy: bool) -> AsyncIterator[Any]:
        entry = self._server.entry
        self._uses_sse |= legacy and self._may_be_sse and self._status in _NOT_STREAMABLE
        self._status = 0
        headers = {**entry.headers, "Accept-Encoding": "identity"}  # So that the limit on size holds.
        http = httpx2.AsyncClient(
            transport=await self._route(),
            headers=headers,
            timeout=_TIMEOUT,
            event_hooks={"response": [self._see]},
        )
        if self._uses_sse:
            opened = sse_client(
                entry.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES
            )
            async with opened as streams:
                yield streams
        else:
            opened = streamable_http_client(entry.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES)
            async with http, opened as streams:
                yield streams

    async def _route(self) -> httpx2.AsyncHTTPTransport:
        """Logs the connection. A project's server must be at a public address, which is then kept to."""
        server, target = self._server, self._server.target
        address = address_of(target.host)
        is_local = target.host == "localhost" or (address and address.is_loopback)
        proxy = None if is_local else host_proxy(target, tunnel=server.entry.url.lower().startswith("https"))
        addresses = await self._egress.dialer.resolve(target.host) if server.is_projects else []
        if not all(map(is_public, addresses)):
            raise ToolError(
                f"{target.host} is a private address, which a file inside the project cannot name. "
                "Define the server in your own settings."
            )
        self._egress.record(target, f"mcp-{server.name}")
        if addresses and not proxy:
            return _PinnedTransport(min(addresses, key=lambda each: each.version))
        return httpx2.AsyncHTTPTransport(proxy=proxy.geturl() if proxy else None)

    async def _see(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self._uses_sse:  # The other requests are optional.
            self._status = response.status_code
            self._may_be_sse &= not response.is_success
        if response.headers.get("content-encoding", "identity") != "identity":
            raise ToolError(NONSENSE)
        is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        if isinstance(response.stream, httpx2.AsyncByteStream) and not (is_stream and response.is_success):
            response.stream = _LimitedStream(response.stream)


class _PinnedTransport(httpx2.AsyncHTTPTransport):
    """Connects to the address that was checked, whatever the name resolves to later."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        self._address = address

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url.copy_with(host=str(self._address))
        extensions = {**request.extensions, "sni_hostname": request.url.raw_host.decode()}
        pinned = httpx2.Request(
            request.method, url, headers=request.headers, stream=request.stream, extensions=extensions
        )
        return await super().handle_async_request(pinned)


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > MAX_MESSAGE_BYTES:
                raise ToolError(TOO_LARGE)
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
