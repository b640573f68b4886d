"""Lets `llmfun shell` into a workarea that another llmfun process has open.

That process listens on a Unix socket in a folder that only the user can open, and runs the shell itself. The
shell thus shares the agent's container, and the changes keep their one writer.
"""

import asyncio
import json
import os
import shutil
import struct
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from llmfun import logs
from llmfun.aio import stop_all
from llmfun.errors import LlmfunError, SandboxError
from llmfun.sandbox.base import Channel
from llmfun.workarea.base import Workarea
from llmfun_worker.protocol import RunTerminalRequest, TerminalReply

_ADDRESS_FILE = "shell.address"  # It holds the socket's path, as one in the data folder could be too long.
_HEADER = struct.Struct(">cI")  # A message's kind, and its length.
_START, _DATA, _EXIT, _FAILURE = b"s", b"d", b"x", b"f"


@asynccontextmanager
async def offering_shells(workarea: Workarea, folder: Path) -> AsyncIterator[None]:
    """Serves shells until the block ends. `folder` is the chat session's, which the caller has locked."""
    shells: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        shells.add(task := asyncio.create_task(_serve(workarea, ShellConnection(reader, writer))))
        task.add_done_callback(shells.discard)

    async with AsyncExitStack() as stack:
        try:
            private = tempfile.mkdtemp(prefix="llmfun-shell-")
            stack.callback(shutil.rmtree, private, ignore_errors=True)
            server = await asyncio.start_unix_server(accept, path := Path(private, "socket"))
            stack.callback(server.close)
            _remove_stale_socket(folder)
            (folder / _ADDRESS_FILE).write_bytes(bytes(path))
            stack.callback((folder / _ADDRESS_FILE).unlink, missing_ok=True)
        except OSError as error:
            logs.debug("no shell can join this chat session", error=str(error))
        try:
            yield
        finally:
            if shells:
                await stop_all(list(shells))


async def join_shell(folder: Path, tag: str | None) -> "ShellConnection | None":
    """Connects to the process that has the chat session in `folder` open. Returns None if there is none."""
    try:
        path = _address(folder)
        if path.parent.lstat().st_uid != os.getuid():  # Another user has taken a killed process's folder.
            return None
        return ShellConnection(*await asyncio.open_unix_connection(path), tag)
    except OSError:
        return None


class ShellConnection:
    """One end of a shell's connection. To `run_terminal`, it is both a sandbox and its channel."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tag: str | None = None
    ) -> None:
        self._reader, self._writer, self._tag = reader, writer, tag
        self._last = (b"", b"")  # The message that ended the data.

    @asynccontextmanager
    async def open(self, request: RunTerminalRequest) -> AsyncIterator["ShellConnection"]:
        start = {"argv": request.argv, "variables": request.variables, "size": request.size, "tag": self._tag}
        try:
            await self.send(json.dumps(start).encode(), _START)
            yield self
        finally:
            self._writer.close()

    async def send(self, data: bytes, kind: bytes = _DATA) -> None:
        with suppress(OSError):  # `receive` reports that the other end has gone.
            self._writer.write(_HEADER.pack(kind, len(data)) + data)
            await self._writer.drain()

    async def receive(self) -> tuple[bytes, bytes]:
        """Returns the next message's kind and data, which are both empty if the other end has gone."""
        try:
            kind, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            return kind, await self._reader.readexactly(length)
        except (OSError, asyncio.IncompleteReadError):
            return b"", b""

    async def end_input(self) -> None:
        self._writer.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (message := await self.receive())[0] == _DATA:
            yield message[1]
        self._last = message

    async def reply(self) -> TerminalReply:
        kind, data = self._last
        if kind == _EXIT:
            return TerminalReply(exit_code=int(data))
        ended = "The shell ended, as the other llmfun process closed this chat session. Open it again."
        raise SandboxError(data.decode(errors="replace") or ended)


async def _serve(workarea: Workarea, user: ShellConnection) -> None:
    try:
        kind, data = await user.receive()
        if kind == _START:
            start = json.loads(data)
            tag, size = start.pop("tag"), tuple(start.pop("size"))
            status = await _run(workarea, tag, RunTerminalRequest(size=size, **start), user)
            await user.send(str(status).encode(), _EXIT)
    except LlmfunError as error:
        await user.send(str(error).encode(errors="replace"), _FAILURE)
    finally:
        await user.end_input()


async def _run(
    workarea: Workarea, tag: str | None, request: RunTerminalRequest, user: ShellConnection
) -> int:
    """Runs a shell until it or the user leaves, and records its edits. Returns its exit status."""

    async def keys(channel: Channel[TerminalReply]) -> int:
        async for piece in user:
            await channel.send(piece)
        return 1

    async def screen(channel: Channel[TerminalReply]) -> int:
        async for data in channel:
            await user.send(data)
        return (await channel.reply()).exit_code

    sandbox = await workarea.sandbox(tag)
    try:
        async with sandbox.open(request) as channel:
            tasks = [asyncio.create_task(screen(channel)), asyncio.create_task(keys(channel))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                return next(task for task in tasks if task in done).result()
            finally:
                await stop_all(tasks)
    finally:
        await workarea.checkpoint("last")


def _address(folder: Path) -> Path:
    return Path((folder / _ADDRESS_FILE).read_text(errors="surrogateescape"))


def _remove_stale_socket(folder: Path) -> None:
    """Removes what a killed process left in the temporary folder."""
    with suppress(OSError):
        if (path := _address(folder)).is_socket():
            path.unlink()
            path.parent.rmdir()
