"""HTTP to one model server: a kept-alive connection, its key, its timeouts and its event streams."""

import asyncio
import ipaddress
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx

from llmfun import logs
from llmfun.aio import in_abandonable_thread
from llmfun.chat import Json
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ConfigError
from llmfun.models.remote.address import shown
from llmfun.models.remote.credentials import Credentials
from llmfun.models.remote.encoding import encode
from llmfun.models.remote.failures import Failure, from_response

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"

LARGEST_REPLY = 128 * 2**20
KEEP_ALIVE_SECONDS = 60
DRAIN_SECONDS = 0.25


class EventParser:
    """Parses server-sent events from arbitrary chunks. It returns only the data, which includes the type."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[str]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in rest.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                events += self._end_line()
        return events

    def close(self) -> list[str]:
        """Returns the last event, for servers that end the stream without a blank line after it."""
        return self._end_line() + self._end_line()

    def _end_line(self) -> list[str]:
        line = bytes(self._line).rstrip(b"\r\n").removeprefix(_BYTE_ORDER_MARK)
        self._line.clear()
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data.append(value.removeprefix(b" "))
        if line or not self._data:
            return []
        data, self._data = b"\n".join(self._data), []
        return [data.decode(errors="replace")]


def open_client(kind: Callable[..., Any], server: ServerConfig) -> Any:
    """Makes a sync or async httpx client. It follows no redirect, so its key reaches no other address."""
    url = urlsplit(server.url)
    try:
        return kind(
            # Loading the root certificates is most of a client's cost, and plain HTTP has no use for them.
            verify=url.scheme == "https" and server.verify_ssl_cert and httpx.create_ssl_context(),
            # A proxy would take local traffic off the machine.
            trust_env=not _is_this_machine(url.hostname or ""),
            timeout=httpx.Timeout(server.timeout_seconds or None, connect=server.connect_timeout_seconds),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
            follow_redirects=False,
        )
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise ConfigError(
            f"No connection to {shown(server.url)} can be set up ({type(error).__name__}). Check the proxy "
            "variables (HTTPS_PROXY, HTTP_PROXY, ALL_PROXY) and SSL_CERT_FILE."
        ) from error


@contextmanager
def network_failures(server: ServerConfig) -> Iterator[None]:
    try:
        yield
    except httpx.ConnectTimeout as error:
        what = f"accepted no connection in {server.connect_timeout_seconds:g} seconds"
        raise Failure(
            what, "Check the address, or raise server.connectTimeoutSeconds.", was_sent=False
        ) from error
    except (httpx.TimeoutException, TimeoutError) as error:
        what = f"sent nothing for {server.timeout_seconds:g} seconds"
        raise Failure(what, "If the model is that slow, raise server.timeoutSeconds.") from error
    except (httpx.ConnectError, httpx.InvalidURL) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = "Name its authority's certificate in SSL_CERT_FILE."
            raise Failure(f"is not trusted: {error}", advice, transient=False, was_sent=False) from error
        raise Failure(
            f"cannot be reached: {error}", "Start it, or correct the address.", was_sent=False
        ) from error
    except httpx.RequestError as error:
        raise Failure(f"broke off its reply: {str(error) or type(error).__name__}") from error


def log_exchange(server: ServerConfig, response: httpx.Response) -> None:
    if server.http_verbosity:
        request = response.request
        sent = f"{request.method} {shown(str(request.url))} ({len(request.content)} bytes)"
        logs.info(f"{sent} was answered with {response.status_code}.")


class Transport:
    """Makes requests to one server. Every method raises `Failure` if its request fails."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._credentials = Credentials(server)
        self._open: httpx.AsyncClient | None = None

    async def fetch(self, url: str, seconds: float | None, body: Json | None = None) -> Any:
        with network_failures(self._server):
            async with self._request(url, body, seconds) as (response, _):
                return parse(await _read_all(_capped(response)))

    async def stream(self, url: str, body: Json, on_data: Callable[[str], bool]) -> None:
        """Calls `on_data` with each event's data, or with a whole JSON reply, until it returns true."""
        with network_failures(self._server):
            async with self._request(url, body, self._server.timeout_seconds or None) as (response, idle):
                chunks = _capped(response)
                if await self._read_events(chunks, on_data, idle):
                    idle.reschedule(None)
                    await _drain(chunks)

    async def close(self) -> None:
        client, self._open = self._open, None
        if client:
            await client.aclose()

    def _client(self) -> httpx.AsyncClient:
        client: httpx.AsyncClient = self._open or open_client(httpx.AsyncClient, self._server)
        self._open = client
        return client

    @asynccontextmanager
    async def _request(
        self, url: str, body: Json | None, seconds: float | None
    ) -> AsyncIterator[tuple[httpx.Response, asyncio.Timeout]]:
        """Opens a successful response. If the key is refused, it is renewed and the request sent again."""
        method, content = ("GET", None) if body is None else ("POST", encode(body))
        attempts, refusals = self._credentials.attempts(), []
        while headers := await self._next(attempts):
            async with (
                asyncio.timeout(seconds) as timer,
                self._client().stream(method, url, content=content, headers=headers) as response,
            ):
                log_exchange(self._server, response)
                if response.is_success:
                    self._credentials.accepted(headers)
                    yield response, timer
                    return
                text = await _read_all(_capped(response))
            refusals.append(from_response(response.status_code, response.headers, text))
            if not refusals[-1].refuses_key:
                raise refusals[-1]
        raise refusals[0]

    async def _next(self, attempts: Iterator[dict[str, str]]) -> dict[str, str] | None:
        if self._credentials.runs_a_command:
            return await in_abandonable_thread(lambda: next(attempts, None))
        return next(attempts, None)

    async def _read_events(
        self, chunks: AsyncIterator[bytes], on_data: Callable[[str], bool], idle: asyncio.Timeout
    ) -> bool:
        parser, started = EventParser(), False
        async for chunk in chunks:
            if not started and chunk.lstrip().startswith((b"{", b"[", b"<")):
                return on_data((chunk + await _read_all(chunks)).decode(errors="replace"))
            started = started or bool(chunk.strip())
            events = parser.feed(chunk)
            if any(map(on_data, events)):
                return True
            # Comments and pings show that the connection is alive, but not that the model is.
            if self._server.timeout_seconds and not all(map(_is_ping, events)):
                idle.reschedule(asyncio.get_running_loop().time() + self._server.timeout_seconds)
        return any(map(on_data, parser.close()))


def parse(data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        text = data if isinstance(data, str) else data.decode(errors="replace")
        advice = "Check that the address is the API's, which usually ends in /v1."
        is_page = text.lstrip().startswith("<")
        raise Failure(
            f"sent something that is not JSON: {text}", advice, 200, transient=not is_page
        ) from error


def _is_ping(data: str) -> bool:
    return data.replace(" ", "") in ("", '{"type":"ping"}')


async def _capped(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > LARGEST_REPLY:
            raise Failure(
                f"sent over {LARGEST_REPLY >> 20} MB in one reply", "Set maxTokens.", transient=False
            )
        yield chunk


async def _read_all(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Reads briefly to the stream's end, so that the connection can be reused. The reply is already whole."""
    with suppress(TimeoutError, httpx.RequestError):
        async with asyncio.timeout(DRAIN_SECONDS):
            await _read_all(chunks)


def _is_this_machine(host: str) -> bool:
    """Counts `0.0.0.0` too, which local servers print as their address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
