"""The local backend, for `type: host`: the worker is a plain subprocess, and nothing confines it."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from llmfun.errors import SandboxError
from llmfun.safefs import locked
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.client.bundle import PYTHON_ARGUMENTS, WorkerSettings
from llmfun.sandbox.client.connection import Connection
from llmfun.sandbox.client.worker import Link, greet
from llmfun.sandbox.owner import ResourceOwner

_THROWAWAY = "-throwaway"

INHERITED_VARIABLES = ("PATH", "TMPDIR", "TZ")
EXIT_SECONDS = 5


class HostWorkarea:
    """A workarea and its HOME as folders in llmfun's data. A lock keeps them while they are in use."""

    def __init__(self, scope: ResourceOwner, name: str) -> None:
        self.name = name
        self.is_throwaway = name.endswith(_THROWAWAY)
        self._scope = scope
        self._folder = scope.host_workareas / name
        self.root, self.home = self._folder / "workarea", self._folder / "home"
        self._claim = ExitStack()

    @classmethod
    def of(cls, scope: ResourceOwner, place: WorkareaId) -> "HostWorkarea":
        name = scope.name(place.project_key, place.name, place.throwaway and scope.owner)
        return cls(scope, name + _THROWAWAY * place.throwaway)

    def claim(self) -> None:
        with locked(self._scope.folder / "lock"):
            self._claim.enter_context(locked(self._folder / "lock", shared=True))
        self._scope.note_use(self.name)
        self.root.mkdir(exist_ok=True)
        self.home.mkdir(exist_ok=True)

    async def release(self) -> None:
        self._scope.note_use(self.name)
        self._claim.close()
        if self.is_throwaway:
            await asyncio.to_thread(self.remove)

    def remove(self) -> bool:
        """Whether it was removed. One that is in use stays."""
        try:
            with locked(self._scope.folder / "lock"), locked(self._folder / "lock", wait=False):
                _remove_tree(self._folder)
        except BlockingIOError:
            return False
        self._scope.forget(self.name)
        return True


def _remove_tree(root: Path) -> None:
    """Tools such as Go's leave read-only folders behind."""
    for folder, names, _ in os.walk(root):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(root)


class _HostConnection(Connection):
    def __init__(self) -> None:
        super().__init__()
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the connection

    def connection_lost(self, exc: Exception | None) -> None:
        with self.stderr:
            self.stderr.seek(0)
            self._keep_diagnostics(self.stderr.read(1 << 20))
        super().connection_lost(exc)


async def start_on_host(settings: WorkerSettings) -> Link:
    ours, theirs = socket.socketpair()
    with theirs:
        _, connection = await asyncio.get_running_loop().create_unix_connection(_HostConnection, sock=ours)
        try:
            process = _spawn(theirs, connection)
        except OSError as error:
            connection.drop("it could not be started")
            raise SandboxError(f"The worker could not be started on the host: {error}.") from error

    async def stop() -> None:
        connection.drop("it was stopped")
        await asyncio.to_thread(_await_exit, process)

    try:
        await greet(connection, settings)
    except BaseException:
        await stop()
        raise
    return Link(connection, stop)


def _spawn(stream: socket.socket, connection: _HostConnection) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, *PYTHON_ARGUMENTS],
        stdin=stream.fileno(),
        stdout=stream.fileno(),
        stderr=connection.stderr,
        env={name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
        start_new_session=True,  # Ctrl-C is for llmfun, which decides what to stop.
    )


def _await_exit(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
