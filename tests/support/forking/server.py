"""Imports what a task needs, and then forks a run of llmfun for each client until its own input ends."""

import gc
import marshal
import os
import select
import signal
import socket
import sys
from importlib import import_module

from llmfun.cli.dataclass_cache import cache_dataclass_methods
from llmfun.cli.main import main

# What most runs load. The rest is left to each run, as it is for a user.
PRELOADED = (
    "llmfun.cli.root",
    "llmfun.cli.commands.agent",
    "llmfun.cli.oneshot",
    "llmfun.app",
    "llmfun.models.remote.model",
    "llmfun.check.checker",
    "llmfun.check.command",
    "llmfun.ci.out",
    "llmfun.setup.resolve",
    "llmfun.sandbox.docker.backend",
    "httpcore",
    "anyio._backends._asyncio",
)


def preload():
    sys.modules["httpx._main"] = None  # As `tune_process` has it.
    cache_dataclass_methods()
    for name in PRELOADED:
        import_module(name)
    import_module("llmfun.config.schema").Config.model_rebuild()
    gc.freeze()


def await_client(listener):
    """Returns a client's connection, in a fork. The server itself never returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return client
        client.close()
    sys.exit()


def reopen(stream):
    """A stream remembers what kind of file it was opened on."""
    buffering = 1 if stream.line_buffering else -1
    return open(stream.fileno(), stream.mode, buffering, stream.encoding, stream.errors, "\n", closefd=False)


def take_place_of(client):
    """Returns in a fork that has the client's state. Its parent stays behind, to report how it ends."""
    if run := os.fork():
        client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(run, 0)[1]))
        os._exit(0)
    client.sendall(b"%d" % os.getpid())
    for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = reopen(sys.stdin)
    sys.stdout = sys.__stdout__ = reopen(sys.stdout)
    sys.stderr = sys.__stderr__ = reopen(sys.stderr)
    with client.makefile("rb") as request:
        sys.argv, variables, folder, umask = marshal.loads(request.read())
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    os.umask(umask)


if __name__ == "__main__":
    preload()
    with socket.socket(fileno=int(sys.argv[1])) as listener, await_client(listener) as client:
        take_place_of(client)
    main()
