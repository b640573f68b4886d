"""Attaches to a container on the event loop, over a Unix socket, TCP or TLS.

The SDK's own attach blocks a thread, and can lose the first bytes in its HTTP reader's buffer.
"""

import asyncio
import ssl
import struct
from urllib.parse import urlsplit

from docker import APIClient

from llmfun.errors import SandboxError
from llmfun.sandbox.client.connection import Connection
from llmfun.sandbox.docker.engine import Engine

ATTACH_SECONDS = 60
MAX_RESPONSE_HEAD = 64 << 10
_DOCKER_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_STREAMS = "stream=1&stdin=1&stdout=1&stderr=1"


class AttachedConnection(Connection):
    """Reads the HTTP response, and then unwraps the records in which the engine sends the two streams."""

    def __init__(self) -> None:
        super().__init__()
        self.status_line: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._pending = b""
        self._stream = self._record_left = 0

    def data_received(self, data: bytes | memoryview) -> None:
        if self._pending:
            data, self._pending = self._pending + data, b""
        self._unwrap(memoryview(data if self.status_line.done() else self._after_head(bytes(data))))

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.status_line.done():
            self.status_line.set_result(f"it closed the connection ({exc or 'no reason given'})")
        super().connection_lost(exc)

    def _after_head(self, data: bytes) -> bytes:
        head, complete, rest = data.partition(b"\r\n\r\n")
        if complete or len(head) > MAX_RESPONSE_HEAD:
            self.status_line.set_result(head.partition(b"\r\n")[0].decode(errors="replace"))
        else:
            self._pending = data
        return rest

    def _unwrap(self, data: memoryview) -> None:
        while data:
            if self._record_left:
                part, data = data[: self._record_left], data[self._record_left :]
                self._record_left -= len(part)
                (super().data_received if self._stream == _STDOUT else self._keep_diagnostics)(part)
            elif len(data) >= _DOCKER_HEADER.size:
                self._stream, self._record_left = _DOCKER_HEADER.unpack_from(data)
                data = data[_DOCKER_HEADER.size :]
            else:
                self._pending = bytes(data)
                return


async def attach(engine: Engine, container_id: str) -> Connection:
    """Connects to a container's streams. Call it before the container starts, so that nothing is missed."""
    connection = AttachedConnection()
    try:
        async with asyncio.timeout(ATTACH_SECONDS):
            await _connect(engine, connection)
            status = await _upgrade(engine.client.api, connection, container_id)
    except OSError as error:
        raise engine.unreachable(error) from error
    if status.split()[1:2] not in (["101"], ["200"]):
        connection.drop("the engine refused to attach")
        raise SandboxError(f"Docker could not attach to the container: {status}. Run `llmfun doctor`.")
    return connection


async def _connect(engine: Engine, connection: Connection) -> None:
    loop, api = asyncio.get_running_loop(), engine.client.api
    if socket_path := getattr(api.get_adapter(api.base_url), "socket_path", None):
        await loop.create_unix_connection(lambda: connection, socket_path)
        return
    url = urlsplit(api.base_url)
    tls = _tls_context(api) if url.scheme == "https" else None
    await loop.create_connection(lambda: connection, url.hostname or "", url.port or 0, ssl=tls)


async def _upgrade(api: APIClient, connection: AttachedConnection, container_id: str) -> str:
    request = (
        f"POST /v{api.api_version}/containers/{container_id}/attach?{_STREAMS} HTTP/1.1",
        f"Host: {urlsplit(api.base_url).netloc}",
        *("Connection: Upgrade", "Upgrade: tcp", "Content-Length: 0", "", ""),
    )
    connection.write("\r\n".join(request).encode())
    try:
        return await connection.status_line
    except BaseException:
        connection.drop("the engine did not answer")
        raise


def _tls_context(api: APIClient) -> ssl.SSLContext:
    """Returns a TLS context with the same CA and client certificate as the SDK's own calls."""
    context = ssl.create_default_context(cafile=api.verify if isinstance(api.verify, str) else None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Certificates made as Docker's docs say fail it.
    if not api.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if isinstance(api.cert, tuple):
        context.load_cert_chain(*api.cert)
    return context
