"""Opens outgoing connections from the host: resolves names, and connects directly or by its proxy."""

import asyncio
import base64
import os
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from llmfun.environments.hosts import Address, Target, address_of

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Resolver = Callable[[str], Awaitable[Sequence[str]]]
Connector = Callable[[str, int], Awaitable[Streams]]
Headers = tuple[tuple[bytes, bytes], ...]

_CONNECT_SECONDS = 15
# Separate from the loop's default pool, where slow DNS look-ups would hold up the rest of llmfun.
_LOOKUPS = ThreadPoolExecutor(8, "resolver")


@dataclass(frozen=True)
class ServerConnection:
    """An open connection. If `proxy_headers` is set, the peer is a proxy that needs them and a full URL."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    route: str  # For the log.
    proxy_headers: Headers | None = None


async def _system_resolver(name: str) -> Sequence[str]:
    def look_up() -> list[str]:
        return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]

    return await asyncio.get_running_loop().run_in_executor(_LOOKUPS, look_up)


@dataclass(frozen=True)
class Dialer:
    """Resolves names and opens connections. Every failure is an `OSError`."""

    resolver: Resolver = _system_resolver
    connector: Connector = asyncio.open_connection

    async def resolve(self, host: str) -> list[Address]:
        found = [host] if address_of(host) else await self.resolver(host)
        if not (addresses := list(dict.fromkeys(filter(None, map(address_of, found))))):
            raise OSError("the name has no address")
        return addresses

    async def direct(self, addresses: Sequence[Address], port: int) -> ServerConnection:
        """Connects to the first address that answers. The host name is not resolved again."""
        for address in addresses[:-1]:
            with suppress(OSError):  # The last one's failure is reported.
                return await self._connect(str(address), port)
        return await self._connect(str(addresses[-1]), port)

    async def through(self, proxy: SplitResult, target: Target, *, tunnel: bool) -> ServerConnection:
        host, port = _proxy_address(proxy)
        server = await self._connect(host, port)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS * 2):
                if proxy.scheme == "https":
                    await server.writer.start_tls(ssl.create_default_context(), server_hostname=host)
                if tunnel:
                    await _ask_for_tunnel(server, target, _credentials(proxy))
        except BaseException:
            server.writer.transport.abort()
            raise
        return ServerConnection(server.reader, server.writer, f"proxy {server.route}", _credentials(proxy))

    async def _connect(self, host: str, port: int) -> ServerConnection:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return ServerConnection(*await self.connector(host, port), route=host)


def host_proxy(target: Target, *, tunnel: bool) -> SplitResult | None:
    """Returns the proxy that the host's own variables choose for `target`, if any."""
    url = _setting("https_proxy" if tunnel else "http_proxy") or _setting("all_proxy")
    if not url or any(_exempts(entry, target) for entry in _setting("no_proxy").replace(",", " ").split()):
        return None
    try:
        return urlsplit(url if "://" in url else f"http://{url}")
    except ValueError:
        raise OSError("the host's proxy variable is not a URL") from None


def _setting(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _exempts(entry: str, target: Target) -> bool:
    entry = entry.lower().removesuffix(f":{target.port}").strip("[]")
    if (address := address_of(target.host)) and address_of(entry.partition("/")[0]):
        with suppress(ValueError):  # A malformed range exempts nothing.
            return address in ip_network(entry, strict=False)
    return entry == "*" or f".{target.host}".endswith("." + entry.lstrip("*."))


def _proxy_address(proxy: SplitResult) -> tuple[str, int]:
    """Returns the proxy's host and port. No message quotes the URL, which may hold a password."""
    with suppress(ValueError):
        if proxy.scheme in ("http", "https") and proxy.hostname:
            return proxy.hostname, proxy.port or (443 if proxy.scheme == "https" else 80)
    raise OSError("the host's proxy variable is not an http:// or https:// URL")


def _credentials(proxy: SplitResult) -> Headers:
    if proxy.username is None:
        return ()
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return ((b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode())),)


async def _ask_for_tunnel(server: ServerConnection, target: Target, headers: Headers) -> None:
    lines = [f"CONNECT {target.authority} HTTP/1.1".encode(), f"Host: {target.authority}".encode()]
    server.writer.write(b"\r\n".join([*lines, *map(b": ".join, headers), b"", b""]))
    try:
        head = await server.reader.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise OSError("the host's proxy gave no answer") from None
    status = re.match(rb"HTTP/1\.[01] (\d{3})", head)
    if not status or not status[1].startswith(b"2"):
        raise OSError(f"the host's proxy answered {status[1].decode() if status else 'nonsense'}")
