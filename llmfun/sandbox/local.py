"""Runs the worker as a plain subprocess, for `type: host`. Nothing confines what it runs."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile

from llmfun.errors import SandboxError
from llmfun.sandbox.client.bundle import PYTHON_ARGUMENTS, WorkerSettings
from llmfun.sandbox.client.connection import Connection
from llmfun.sandbox.client.worker import Link, greet

INHERITED_VARIABLES = ("PATH", "TMPDIR", "TZ")
EXIT_SECONDS = 5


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
