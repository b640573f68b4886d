"""The client of one worker, for as long as that worker lives."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError, ToolError
from llmfun.sandbox.base import Channel, Command, CommandResult, OnOutput
from llmfun.sandbox.client.bundle import WorkerSettings, pack
from llmfun.sandbox.client.connection import Connection, WorkerChannel
from llmfun.sandbox.commands import command_argv
from llmfun.text import printable
from llmfun_worker.protocol import (
    STDERR,
    CommandReply,
    ReplyT,
    RunCommandRequest,
    SetVariablesRequest,
    WorkerRequest,
)

GREETING_SECONDS = 120
GRACE_SECONDS = 30  # How long after a command's own deadline the host gives the worker up.
MAX_KEPT_OUTPUT = 2 << 20  # Both streams of this size fit in one reply, however they are escaped.


class Reply(BaseModel):  # SHIM: only for the untyped calls.
    model_config = ConfigDict(frozen=True, defer_build=True)


def _typed(request: Any, arguments: Any = None) -> WorkerRequest[Any]:  # SHIM
    if not isinstance(request, str):
        return request  # type: ignore[no-any-return]
    kind: Any = type("UntypedRequest", (SetVariablesRequest,), {})
    kind.operation = request
    return kind(**arguments)  # type: ignore[no-any-return]


class FoldersNotWritable(SandboxError):
    """The worker started, but its user cannot write to the workarea or to HOME."""


@dataclass(frozen=True)
class Link:
    """A worker that has been greeted. `stop` returns once its process or container is gone."""

    connection: Connection
    stop: Callable[[], Awaitable[None]]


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


class Worker:
    """Runs operations and commands on one worker. Once that is gone, every call raises `WorkerLost`."""

    def __init__(self, link: Link, environment: Environment, generation: int, max_output: int) -> None:
        self.environment = environment
        self.generation = generation
        self._link = link
        self._connection = link.connection
        self._max_output = max_output

    @property
    def lost(self) -> str | None:
        return self._connection.lost

    # SHIM: `| str`, `*old` and the lines that use it, here and in `open`.
    async def call(self, request: WorkerRequest[ReplyT] | str, *old: Any, timeout: float = 60) -> ReplyT:
        request, timeout = _typed(request, *old[:1]), old[2] if old[2:] else timeout
        with self._connection.open(request) as channel:
            try:
                async with asyncio.timeout(timeout):
                    return await channel.reply(*old[1:2])
            except TimeoutError:
                reason = f"it did not finish {request.operation} within {timeout:g} s"
                raise self._connection.drop(reason) from None

    @asynccontextmanager
    async def open(self, request: WorkerRequest[ReplyT] | str, *old: Any) -> AsyncIterator[Channel[ReplyT]]:
        with self._connection.open(_typed(request, *old)) as channel:
            yield channel

    async def run(self, command: Command, on_output: OnOutput | None = None) -> CommandResult:
        timeout = self.environment.timeout if command.timeout is None else command.timeout
        request = RunCommandRequest(
            argv=command_argv(self.environment, command.line),
            variables=dict(command.variables),
            timeout=timeout if timeout >= 1 else None,
            max_output=min(command.max_output or self._max_output, MAX_KEPT_OUTPUT),
            live=on_output is not None,
            sampled=command.sampled,
        )
        with self._connection.open(request) as channel:
            try:
                async with asyncio.timeout(timeout + GRACE_SECONDS if timeout >= 1 else None):
                    return await _follow(channel, on_output)
            except TimeoutError:
                raise self._connection.drop("it did not stop a command at its deadline") from None

    async def set_variables(self, variables: Mapping[str, str]) -> None:
        """Sets variables for every later command, job and terminal."""
        await self.call(SetVariablesRequest(variables=dict(variables)))

    async def close(self) -> None:
        self._connection.drop("the sandbox was closed")
        await self._link.stop()


async def _follow(channel: WorkerChannel[CommandReply], on_output: OnOutput | None) -> CommandResult:
    if on_output:
        async for piece in channel:
            on_output("stderr" if piece.startswith(STDERR) else "stdout", piece[1:])
    return CommandResult(**vars(await channel.reply()))
