"""Starts llmfun from a fork server that has done the imports, which are most of a short run's time.

The program still runs in a process of its own, with the caller's streams, variables, folder and umask.
"""

import atexit
import itertools
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
# Forks share their server's hash seed. With two servers, a key that depends on it differs from run to run.
_servers = itertools.cycle(range(2))


def _start_variables(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_START)}


_AT_START = _start_variables(os.environ)


def can_fork(variables):
    """Returns False if the variables differ in one that an interpreter reads as it starts."""
    return _start_variables(variables) == _AT_START


class Forked(subprocess.Popen):
    """A run of llmfun. `pid` is that of its stand-in, which passes on its exit code."""

    def __init__(self, command, **options):
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(_server_address(next(_servers)))
            self._run = int(server.recv(32))
            client = [sys.executable, "-IS", _HERE / "client.py", str(server.fileno())]
            super().__init__([*client, *command], pass_fds=[server.fileno()], **options)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._run, number)


@cache
def _server_address(_number):
    folder = tempfile.TemporaryDirectory(prefix="fork-server-", dir="/tmp")  # A socket's path must be short.
    address = f"{folder.name}/socket"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", str(_HERE / "server.py"), str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            cwd="/",
        )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return address
