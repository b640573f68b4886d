"""Lends a program a sandbox on a throwaway copy of a project: its commands, files and patch."""

import asyncio
import errno
import os
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from llmfun.api.command_line import (
    MAKE_ROOM,
    MAX_WORD_BYTES,
    StrPath,
    path_text,
    prelude,
    shell_line,
    variables_of,
)
from llmfun.api.opening import Observer, Settings, open_app
from llmfun.errors import LlmfunError, UsageError
from llmfun.project.paths import shown
from llmfun.sandbox.base import Command, CommandResult
from llmfun.sandbox.client.worker import send_all
from llmfun.workarea.base import Workarea
from llmfun.workarea.wire import opened
from llmfun_worker.protocol import CheckFolderRequest, DownloadRequest, PathReply, UploadRequest

MAX_DATA_BYTES = 256 << 20  # Of a file or a command's input, which is held in memory.
_LIMIT = f"the limit of {MAX_DATA_BYTES >> 20} MB"
_ERRNO = {name: number for number, name in errno.errorcode.items()}


class ProjectSandbox:
    """A throwaway copy of a project, in a container. A relative path starts at the project's root."""

    def __init__(self, workarea: Workarea) -> None:
        self._open_workarea: Workarea | None = workarea
        self._writing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(
        self,
        command: str | Sequence[StrPath],
        *,
        timeout: float | None = None,
        input: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
    ) -> CommandResult:
        """Runs a line of shell, or a program with its arguments. A command that fails does not raise.

        `env` is added to the sandbox's variables. A `cwd` that cannot be entered raises `OSError`.
        """
        line, variables = shell_line(command), variables_of(env or {})
        data = b"" if input is None else _bytes_of(input, "The input")
        folder = None if cwd is None else _path(cwd)
        sandbox = await self._workarea.sandbox()
        if folder is not None:
            _raise_any_error(await sandbox.call(CheckFolderRequest(path=folder)), folder)
        line = prelude(folder, variables.pop("PATH", None)) + line
        if len(os.fsencode(line)) > MAX_WORD_BYTES:  # The shell could not take it as its argument.
            script = f"/tmp/llmfun-command-{secrets.token_hex(8)}"
            await self.write_file(script, os.fsencode(f"rm -f {script}; {MAKE_ROOM}{line}"))
            line = f". {script}"
        return await sandbox.run(Command(line, timeout, variables=variables, input=data))

    async def read_file(self, path: StrPath) -> bytes:
        """Returns the contents of any file in the container, or raises the `OSError` that `open` would."""
        name, chunks, size = _path(path), [], 0
        request = DownloadRequest(path=name, limit=MAX_DATA_BYTES)
        async with opened(await self._workarea.sandbox(), request) as channel:
            async for chunk in channel:
                if (size := size + len(chunk)) > MAX_DATA_BYTES:  # The file may be growing.
                    break
                chunks.append(chunk)
            if size > MAX_DATA_BYTES or (reply := await channel.reply()).error == "EFBIG":
                raise UsageError(f"{shown(name)} is larger than {_LIMIT}. Split it with a command first.")
        _raise_any_error(reply, name)
        return b"".join(chunks)

    async def write_file(self, path: StrPath, data: str | bytes) -> None:
        """Writes any file in the container, and makes its folders. Raises the `OSError` that `open` would."""
        name, content = _path(path), _bytes_of(data, "The data")
        alone = self._writing.setdefault(os.path.normpath(name), asyncio.Lock())  # Or their bytes would mix.
        async with alone, opened(await self._workarea.sandbox(), UploadRequest(path=name)) as channel:
            await send_all(channel, content)
            _raise_any_error(await channel.reply(), name)

    async def patch(self) -> bytes:
        """Returns what has changed so far, as `git apply` takes it."""
        await self._workarea.checkpoint()
        return await asyncio.to_thread(self._workarea.changes.patch)

    @property
    def _workarea(self) -> Workarea:
        if not self._open_workarea:  # It would start a container that nothing removes.
            raise UsageError("The sandbox is closed. Use it inside its `async with` block.")
        return self._open_workarea


@asynccontextmanager
async def open_sandbox(
    project: str | Path, *, settings: Settings | None = None, observer: Observer | None = None
) -> AsyncIterator[ProjectSandbox]:
    """Starts a sandbox on a copy of the project, and removes both when the block ends."""
    async with open_app(project, settings, observer) as app, app.throwaway() as workarea:
        await workarea.sandbox()
        if failure := workarea.setup_failure:
            raise LlmfunError(f"Setup did not finish: {failure}") from failure
        sandbox = ProjectSandbox(workarea)
        try:
            yield sandbox
        finally:
            sandbox._open_workarea = None


def _path(path: StrPath) -> str:
    if "\0" in (name := path_text(path, "A path")):
        raise ValueError("embedded null byte")  # As `open` says it.
    return name


def _bytes_of(data: str | bytes, what: str) -> bytes:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise TypeError(f"{what} must be a str or bytes, not {type(data).__name__}.")
    content = data.encode(errors="surrogateescape") if isinstance(data, str) else bytes(data)
    if len(content) > MAX_DATA_BYTES:
        raise UsageError(f"{what} has {len(content):,} bytes, over {_LIMIT}. Send it in parts.")
    return content


def _raise_any_error(reply: PathReply, path: str) -> None:
    if not reply.error:
        return
    number = _ERRNO.get(reply.error, errno.EIO)
    # Most of a container is read-only, which to a caller is a permission that it lacks.
    kind = PermissionError if number == errno.EROFS else OSError
    raise kind(number, "Not a regular file" if number == errno.ENXIO else os.strerror(number), path)
