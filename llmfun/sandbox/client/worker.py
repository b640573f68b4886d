"""The `Sandbox` implementation: it starts a worker, calls it, and replaces it if it is lost."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from llmfun.aio import stop_all
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError, ToolError
from llmfun.sandbox.base import Channel, Command, CommandResult, OnOutput, Sandbox
from llmfun.sandbox.client.bundle import pack
from llmfun.sandbox.client.connection import Connection
from llmfun.sandbox.commands import command_argv
from llmfun.text import printable
from llmfun_worker.protocol import STDERR, WINDOW, ReplyT, RunCommandRequest, WorkerRequest, WorkerSettings

GREETING_SECONDS = 120
GRACE_SECONDS = 30  # How long past a command's deadline the host waits before dropping the worker.
MAX_KEPT_OUTPUT = 2 << 20  # Both streams of this size fit in one reply, however they are escaped.

# Set while a worker is configured. Tasks started then stay on that worker, and never start another.
_pinned: ContextVar[tuple["WorkerSandbox", Connection] | None] = ContextVar("pinned", default=None)


class FoldersNotWritable(SandboxError):
    """The worker started, but its user cannot write to the workarea or to HOME."""


@dataclass(frozen=True)
class Link:
    """A connection to a ready worker. `stop` returns once its process or container is gone."""

    connection: Connection
    stop: Callable[[], Awaitable[None]]

    async def close(self) -> None:
        self.connection.drop("the sandbox was closed")
        await self.stop()


async def greet(connection: Connection, settings: WorkerSettings) -> None:
    """Sends a new worker its code, and waits until it is ready."""
    connection.write(pack(settings))
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            greeting = await connection.greeting.reply()
    except (ToolError, TimeoutError) as error:
        said = printable(connection.diagnostics.decode(errors="replace")).strip()
        reason = said or connection.lost or f"it did not answer within {GREETING_SECONDS} s"
        raise SandboxError(f"The worker did not start: {reason}. Run `llmfun doctor`.") from error
    if not greeting.marked:
        raise SandboxError(
            "Docker mounted another folder than the project, because it runs on another machine or outside "
            "this container. Leave out --in-place, and the project is copied in."
        )
    if not greeting.writable:
        raise FoldersNotWritable(
            f"The sandbox's user cannot write to {settings.root} or {settings.home}. "
            "Check the environment's `--user` and mounts, or leave out --in-place."
        )
    connection.beat_every(settings.heartbeat / 6)


class WorkerSandbox:
    """Runs operations and commands on a worker. It replaces a lost one, and never repeats a call."""

    def __init__(
        self,
        environment: Environment,
        start: Callable[[], Awaitable[Link]],
        max_output: int,
        image_id: str = "",
        *,
        image_recipe: str = "",
        configure: Callable[[Sandbox], Awaitable[None]] | None = None,
        take_notes: Callable[[Sandbox], Sequence[str]] = lambda _: (),
        after_close: Callable[[Sandbox], Awaitable[None]] | None = None,
    ) -> None:
        """`configure` runs on each new worker, before any other call reaches it."""
        self.environment, self.image_id, self.image_recipe = environment, image_id, image_recipe
        self._start, self._max_output = start, max_output
        self._configure, self._take_notes, self._after_close = configure, take_notes, after_close
        self._link: Link | None = None
        self._started = 0
        self._starting: asyncio.Task[Connection] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._notes: list[str] = []

    @property
    def generation(self) -> int:
        """Counts the workers. It grows as soon as one is lost, so that callers stop relying on its state."""
        return self._started + (self._link is None or bool(self._link.connection.lost))

    async def connect(self) -> Connection:
        """Returns a live worker's connection. Cancelling does not stop a start, so no container leaks."""
        if (pinned := _pinned.get()) and pinned[0] is self:
            return pinned[1]
        if self._closing:
            raise SandboxError("The sandbox is closed. Open another.")
        if self._link and not self._link.connection.lost:
            return self._link.connection
        if self._starting is None or self._starting.done():
            self._starting = asyncio.create_task(self._replace_worker())
        return await asyncio.shield(self._starting)

    async def call(self, request: WorkerRequest[ReplyT], *, timeout: float = 60) -> ReplyT:
        connection = await self.connect()
        with connection.open(request) as channel:
            try:
                async with asyncio.timeout(timeout):
                    return await channel.reply()
            except TimeoutError:
                raise connection.drop(f"it did not finish {request.operation} within {timeout:g} s") from None

    @asynccontextmanager
    async def open(self, request: WorkerRequest[ReplyT]) -> AsyncIterator[Channel[ReplyT]]:
        with (await self.connect()).open(request) as channel:
            yield channel

    async def run(self, command: Command, on_output: OnOutput | None = None) -> CommandResult:
        connection = await self.connect()
        timeout = self.environment.timeout if command.timeout is None else command.timeout
        request = RunCommandRequest(
            argv=command_argv(self.environment, command.line),
            variables=dict(command.variables),
            timeout=timeout if timeout > 0 else None,
            max_output=min(command.max_output or self._max_output, MAX_KEPT_OUTPUT),
            live=on_output is not None,
            sampled=command.sampled,
            prefers_bash=command.prefers_bash and not self.environment.names_shell,
            has_input=bool(command.input),
        )
        with connection.open(request) as channel:
            try:
                async with asyncio.timeout(timeout + GRACE_SECONDS if timeout > 0 else None):
                    reply = await _follow(channel, command.input, on_output)
            except TimeoutError:
                raise connection.drop("it did not stop a command at its deadline") from None
        notes, self._notes = (*reply.notes, *self._notes, *self._take_notes(self)), []
        return replace(CommandResult(**vars(reply)), notes=notes)

    def note_lost_workarea(self) -> None:
        self._notes = [
            "The workarea was removed from outside, and has been rebuilt from the last checkpoint. Your "
            "edits up to then are back. Ignored files, your own commits and stashes, what you installed, "
            "background processes and /tmp are gone."
        ]

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _replace_worker(self) -> Connection:
        if old := self._link:
            await old.stop()
            self._notes = [
                f"The container was replaced before this command, because {old.connection.lost}. "
                "The workarea is the same, but background processes and /tmp are gone."
            ]
        link = await self._start()
        _pinned.set((self, link.connection))
        try:
            if self._configure:
                await self._configure(self)
        except BaseException:
            await link.close()
            raise
        self._link, self._started = link, self._started + 1
        return link.connection

    async def _close(self) -> None:
        if self._starting:
            # Ignore a failed start here: `connect` raises it to its own caller.
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._link:
            await self._link.close()
        if self._after_close:
            await self._after_close(self)


async def send_all(channel: Channel[ReplyT], data: bytes) -> None:
    """Sends an operation its whole input, in slices, so that it is never copied whole."""
    for start in range(0, len(data), WINDOW):
        await channel.send(data[start : start + WINDOW])
    await channel.end_input()


async def _follow(channel: Channel[ReplyT], data: bytes, on_output: OnOutput | None) -> ReplyT:
    sending = asyncio.create_task(send_all(channel, data)) if data else None
    try:
        if on_output:
            async for piece in channel:
                on_output("stderr" if piece.startswith(STDERR) else "stdout", piece[1:])
        return await channel.reply()
    finally:
        if sending:
            await stop_all([sending])  # If it failed, so has the reply.
