"""Shows a sandbox's ports on the host's loopback. Connections go in over the tunnel, and none comes out."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from llmfun import logs
from llmfun.aio import stop_all
from llmfun.egress.dialer import ServerConnection
from llmfun.egress.proxy import splice
from llmfun.egress.tunnel import open_connection
from llmfun.errors import LlmfunError, UsageError
from llmfun.events import Emit, Notice
from llmfun.sandbox.base import Sandbox
from llmfun_worker.protocol import ProxyConnectRequest

MAX_CONNECTIONS = 256  # For all ports together; the rest wait. Each uses two of the worker's threads.
MAX_PORTS = 64
CONNECT_SECONDS = 30
_LOOPBACK = "127.0.0.1"
_MAPPING = re.compile(r"(?:(?:127\.0\.0\.1|localhost):)?(?:([0-9]{1,5}):)?([0-9]{1,5})(?:/tcp)?")


@dataclass(frozen=True)
class PortMapping:
    host_port: int  # 0 is any free one.
    port: int

    @classmethod
    def parse(cls, text: str) -> "PortMapping":
        """Reads `[HOST_PORT:]PORT`. Raises `UsageError` for anything else."""
        found = _MAPPING.fullmatch(text.strip())
        if not found or not 0 < int(found[2]) < 65536 or int(found[1] or 0) >= 65536:
            raise UsageError(
                f"{text[:40]!r} cannot be exposed. Write [HOST_PORT:]PORT, such as 8000 or 9000:8000, with "
                f"TCP ports up to 65535. They are shown only on {_LOOPBACK}."
            )
        return cls(int(found[1] or found[2]), int(found[2]))


class ExposedPorts:
    """The ports of one run. They lead to the sandboxes of its own workareas, and never to a fork's."""

    def __init__(self, written: Iterable[str], emit: Emit) -> None:
        # The id of a batch's task. Tasks run side by side, so one takes a free port if its own is in use.
        self.task = ""
        self._emit = emit
        self._wanted: list[PortMapping] = []
        self._servers: dict[PortMapping, asyncio.Server] = {}
        self._sandboxes: list[Sandbox] = []
        self._binding = asyncio.Lock()
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unanswered: set[int] = set()
        for mapping in map(PortMapping.parse, written):
            self._check(mapping)
            self._wanted += [] if mapping in self._wanted else [mapping]

    @property
    def shown(self) -> list[str]:
        """A sentence for each port."""
        return [self._sentence(mapping) for mapping in self._wanted]

    def describe(self) -> str:
        """Tells the model which ports the user can reach, or returns an empty string."""
        ports = ", ".join(dict.fromkeys(str(mapping.port) for mapping in self._wanted))
        return ports and f"The user can open a server that you run as a background job on port {ports}."

    async def add(self, text: str) -> None:
        """Exposes one more port at once. Raises `UsageError` if it is malformed or taken."""
        self._check(mapping := PortMapping.parse(text))
        if mapping in self._servers:
            self._emit(Notice(self._sentence(mapping)))
        await self._listen(mapping)
        self._wanted += [] if mapping in self._wanted else [mapping]

    @contextmanager
    def for_workarea(self) -> Iterator[Callable[[Sandbox], Awaitable[None]]]:
        """Yields a function that lets connections go to a sandbox until the block ends.

        Its first call opens the ports that the settings name, and raises `UsageError` if one is taken.
        """
        added: set[Sandbox] = set()

        async def lead_to(sandbox: Sandbox) -> None:
            # Servers on the host, or on its network, are there already and need their ports for themselves.
            environment = sandbox.environment
            if environment.is_confined and environment.options.network != "host" and sandbox not in added:
                for mapping in list(self._wanted):
                    await self._listen(mapping)
                added.add(sandbox)
                self._sandboxes.append(sandbox)

        try:
            yield lead_to
        finally:
            self._sandboxes = [each for each in self._sandboxes if each not in added]

    async def close(self) -> None:
        for server in self._servers.values():
            server.close()
        await stop_all(list(self._tasks))

    def _check(self, mapping: PortMapping) -> None:
        if mapping not in self._wanted and len(self._wanted) >= MAX_PORTS:
            raise UsageError(f"At most {MAX_PORTS} ports can be exposed. Name fewer.")
        for other in self._wanted:
            if mapping.host_port and other.host_port == mapping.host_port and other != mapping:
                raise UsageError(
                    f"The host's port {mapping.host_port} cannot show both {other.port} and {mapping.port}. "
                    "Give one another HOST_PORT."
                )

    async def _listen(self, mapping: PortMapping) -> None:
        start = partial(asyncio.start_server, partial(self._accept, mapping.port), _LOOPBACK, backlog=1024)
        async with self._binding:
            if mapping in self._servers:
                return
            try:
                self._servers[mapping] = await start(mapping.host_port)
            except OSError as error:
                if not (self.task and mapping.host_port):
                    raise UsageError(
                        f"Port {mapping.port} cannot be shown at {_LOOPBACK}:{mapping.host_port}: "
                        f"{os.strerror(error.errno or 0)}. Give another HOST_PORT, or 0:{mapping.port} for "
                        "any free one."
                    ) from None
                self._servers[mapping] = await start(0)
        self._emit(Notice(self._sentence(mapping)))

    def _sentence(self, mapping: PortMapping) -> str:
        if mapping not in self._servers:
            return f"The sandbox's port {mapping.port} will be shown once the sandbox has started."
        host_port = self._servers[mapping].sockets[0].getsockname()[1]
        whose = f"Task {self.task}'s" if self.task else "The sandbox's"
        return f"{whose} port {mapping.port} is at http://{_LOOPBACK}:{host_port}"

    def _accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(port, ServerConnection(reader, writer, "exposed")))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, port: int, visitor: ServerConnection) -> None:
        try:
            async with self._slots:
                if found := await self._connect(port):
                    async with open_connection(*found) as program:
                        await splice(program, visitor)
            visitor.writer.close()
            await visitor.writer.wait_closed()
        except (LlmfunError, OSError) as error:
            logs.debug("an exposed connection ended early", error=str(error))
        finally:
            visitor.writer.transport.abort()

    async def _connect(self, port: int) -> tuple[Sandbox, int] | None:
        """Returns the first sandbox with a server on the port, and the number of a connection to it."""
        for sandbox in list(self._sandboxes):
            # Not `call`, which drops a worker that is late, as it would be with a server that is stuck.
            with suppress(LlmfunError, TimeoutError):
                async with (
                    asyncio.timeout(CONNECT_SECONDS),
                    sandbox.open(ProxyConnectRequest(port=port)) as channel,
                ):
                    return sandbox, (await channel.reply()).connection
        if port not in self._unanswered:
            self._unanswered.add(port)
            self._emit(
                Notice(f"A connection to port {port} was closed: nothing in the sandbox listens there.")
            )
        return None
