"""The host's end of the tunnel: connections made inside a container, as streams on the host."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from llmfun import logs
from llmfun.errors import LlmfunError, SandboxError, ToolError, WorkerLost
from llmfun.sandbox.base import Channel, Sandbox
from llmfun_worker.protocol import (
    Done,
    ProxyAcceptRequest,
    ProxyListenRequest,
    ProxyReadRequest,
    ProxyWriteRequest,
)

MAX_CONNECTIONS = 64  # Per port; the rest wait in the listen backlog. Each uses two worker threads.
_RETRY_SECONDS = 1


class ClientConnection:
    """A program in the container, at the other end of one connection. What it sends is untrusted."""

    def __init__(self, reader: Channel[Done], writer: Channel[Done]) -> None:
        self._incoming: AsyncIterator[bytes] = aiter(reader)
        self._writer = writer
        self.sent = self.received = 0

    async def read(self) -> bytes:
        """Returns the program's next bytes, or no bytes once it has ended its stream."""
        data = await anext(self._incoming, b"")
        self.sent += len(data)
        return data

    async def write(self, data: bytes) -> None:
        self.received += len(data)
        await self._writer.send(data)

    async def finish(self) -> None:
        """Ends our stream, and waits until all of it is delivered."""
        await self._writer.end_input()
        await self._writer.reply()


Handler = Callable[[ClientConnection], Awaitable[None]]


@asynccontextmanager
async def open_connection(sandbox: Sandbox, connection: int) -> AsyncIterator[ClientConnection]:
    """Opens both directions of a connection that the worker has accepted or made."""
    async with (
        sandbox.open(ProxyReadRequest(connection=connection)) as reader,
        sandbox.open(ProxyWriteRequest(connection=connection)) as writer,
    ):
        yield ClientConnection(reader, writer)


class Tunnel:
    """Accepts connections in one worker's container, until that worker ends or `close` is called."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._tasks: set[asyncio.Task[None]] = set()

    async def listen(self, port: int, handler: Handler) -> int:
        """Listens on the container's loopback, and returns the port. Port 0 picks any free one."""
        port = (await self._sandbox.call(ProxyListenRequest(port=port))).port
        self._keep(asyncio.create_task(self._accept_all(port, handler)))
        return port

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _accept_all(self, port: int, handler: Handler) -> None:
        slots = asyncio.Semaphore(MAX_CONNECTIONS)
        while await slots.acquire():
            try:
                async with self._sandbox.open(ProxyAcceptRequest(port=port)) as channel:
                    accepted = await channel.reply()
            except (WorkerLost, SandboxError):
                return  # The next worker gets a tunnel of its own.
            except ToolError as error:
                logs.debug("the worker could not accept a connection", error=str(error))
                slots.release()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            task = asyncio.create_task(self._serve(accepted.connection, handler))
            task.add_done_callback(lambda _: slots.release())
            self._keep(task)

    async def _serve(self, connection: int, handler: Handler) -> None:
        try:
            async with open_connection(self._sandbox, connection) as client:
                await handler(client)
        except (LlmfunError, OSError) as error:
            logs.debug("a connection ended early", error=str(error))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
