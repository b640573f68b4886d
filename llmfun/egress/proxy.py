"""An HTTP proxy for untrusted clients. Each connection carries one request; TLS is never decrypted."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

import h11

from llmfun.egress.dialer import ServerConnection
from llmfun.egress.tunnel import ClientConnection
from llmfun.environments.hosts import Target

_CHUNK = 1 << 16
_REQUEST_SECONDS = 60
_URL = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)
_NOT_FORWARDED = {
    b"host",
    b"connection",
    b"keep-alive",
    b"upgrade",
    b"proxy-connection",
    b"proxy-authorization",
}


class BadRequest(Exception):
    """The client did not send a valid HTTP proxy request."""


@dataclass(frozen=True)
class ProxyRequest:
    client: ClientConnection
    parser: h11.Connection
    head: h11.Request
    target: Target
    path: str | None  # None for CONNECT.

    @classmethod
    async def read(cls, client: ClientConnection) -> "ProxyRequest":
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=_CHUNK)
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                head = await _next_event(client, parser)
            if not isinstance(head, h11.Request):
                raise BadRequest("no request came")
            return cls(client, parser, head, *_destination(head))
        except TimeoutError:
            raise BadRequest("no request came in time") from None
        except ValueError as error:
            raise BadRequest(f"its host is malformed: {error}") from None

    async def relay(self, server: ServerConnection) -> None:
        if self.path is None:
            await self.client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server.writer.write(self.parser.trailing_data[0])
            await splice(self.client, server)
        else:
            await _both_ways(self.client, server, lambda: self._send_once(server), wait_for_upload=False)

    async def _send_once(self, server: ServerConnection) -> None:
        """Sends the request re-encoded, so the client cannot smuggle a second request or another Host."""
        sender = h11.Connection(h11.CLIENT)
        event: object = self._forwarded_head(server)
        while isinstance(event, h11.Request | h11.Data):
            server.writer.write(sender.send(event) or b"")
            await server.writer.drain()
            event = await _next_event(self.client, self.parser)
        server.writer.write(sender.send(h11.EndOfMessage()) or b"")
        while await self.client.read():
            pass  # Discard further input, and wait for the client to disconnect.
        server.writer.write_eof() if server.writer.can_write_eof() else server.writer.close()

    def _forwarded_head(self, server: ServerConnection) -> h11.Request:
        host = self.target.authority.removesuffix(":80")
        dropped = _NOT_FORWARDED
        if any(name == b"transfer-encoding" for name, _ in self.head.headers):
            dropped = dropped | {b"content-length"}  # With both, servers disagree on where the body ends.
        kept = [(name, value) for name, value in self.head.headers.raw_items() if name.lower() not in dropped]
        headers = [(b"Host", host.encode()), *kept, *(server.proxy_headers or ()), (b"Connection", b"close")]
        prefix = "" if server.proxy_headers is None else f"http://{host}"
        return h11.Request(method=self.head.method, target=f"{prefix}{self.path}", headers=headers)


async def splice(client: ClientConnection, server: ServerConnection) -> None:
    """Copies bytes each way until both have ended."""

    async def upload() -> None:
        while data := await client.read():
            server.writer.write(data)
            await server.writer.drain()
        server.writer.write_eof() if server.writer.can_write_eof() else server.writer.close()

    await _both_ways(client, server, upload, wait_for_upload=True)


async def answer(client: ClientConnection, status: HTTPStatus, summary: str, text: str) -> None:
    """Sends an error. `summary` goes in the status line, which is all that most programs show."""
    body = f"llmfun: {text}\n".encode()
    head = (
        f"HTTP/1.1 {status.value} {summary}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    await client.write(head.encode() + body)
    await client.finish()


async def _both_ways(
    client: ClientConnection,
    server: ServerConnection,
    upload: Callable[[], Awaitable[None]],
    *,
    wait_for_upload: bool,
) -> None:
    async def download() -> None:
        while data := await server.reader.read(_CHUNK):
            await client.write(data)
        await client.finish()
        if not wait_for_upload:
            tasks[0].cancel()

    tasks = [asyncio.ensure_future(upload()), asyncio.ensure_future(download())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for failure in [task.exception() for task in done if not task.cancelled()]:
            if failure:
                raise failure
    finally:
        for task in tasks:
            task.cancel()


async def _next_event(client: ClientConnection, parser: h11.Connection) -> object:
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await client.read())
    except h11.RemoteProtocolError:
        raise BadRequest("it is not well-formed HTTP") from None
    return event


def _destination(head: h11.Request) -> tuple[Target, str | None]:
    written = head.target.decode("ascii")
    if head.method == b"CONNECT":
        return Target.parse(written), None
    if not (url := _URL.fullmatch(written)):
        raise BadRequest("it names no http:// URL; https needs CONNECT")
    return Target.parse(url[1], default_port=80), url[2] if url[2].startswith("/") else f"/{url[2]}"
