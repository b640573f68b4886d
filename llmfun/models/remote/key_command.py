"""Runs `server.apiKeyCommand`, and keeps its key for every model and task in this process."""

import atexit
import os
import selectors
import signal
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial

from llmfun import logs
from llmfun.errors import ModelError
from llmfun.models.remote.keys import is_sendable, issued_keys, without_secrets

LONGEST_RUN_SECONDS = 60
LARGEST_OUTPUT = 64 * 1024
_LONGEST_QUOTE = 400
_POLL_SECONDS = 0.05


class KeyCommand:
    """Its methods block, and raise `ModelError`. Callers that arrive during a run share its outcome."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._key = ""
        self._error = ""
        self._runs = 0
        self._ran_at = 0.0

    def key(self, max_age: float) -> str:
        """Returns the key, renewed if it is too old. If that fails, the old one may well still work."""
        runs = self._runs
        with self._lock:
            is_old = max_age and time.time() - self._ran_at >= max_age  # This clock counts a laptop's sleep.
            if runs == self._runs and (is_old or not self._key):
                self._run()
                if self._error and self._key:
                    logs.warning(f"Going on with the last key. {self._error}")
            if not self._key:
                raise ModelError(self._error)
            return self._key

    def renewed(self, refused: str) -> str:
        """Returns a key in place of one that a server refused. It can be the same one."""
        runs = self._runs
        with self._lock:
            if runs == self._runs and self._key == refused:
                self._run()
            if self._key == refused and self._error:
                raise ModelError(f"The model server refused its key. {self._error}")
            return self._key

    def _run(self) -> None:
        try:
            self._key, self._error = _key_from(self._command), ""
            if self._key not in issued_keys:
                issued_keys.append(self._key)
        except _NoKey as error:
            self._error = f"server.apiKeyCommand {error}. Run it in a terminal, and sign in if it asks."
        self._runs, self._ran_at = self._runs + 1, time.time()


_COMMANDS: dict[str, KeyCommand] = {}


def key_command(command: str) -> KeyCommand:
    return _COMMANDS.setdefault(command, KeyCommand(command))


class _NoKey(Exception):
    """Its text continues the sentence "The command ..."."""


def _key_from(command: str) -> str:
    code, output, complaint = _run(command)
    if code:
        # Its standard output is never quoted, also where `set -x` has copied it.
        said = " ".join(without_secrets(complaint, [*output.split(), *issued_keys]).split())
        raise _NoKey(f"exited with {code}: {said[-_LONGEST_QUOTE:].rstrip('.') or 'no reason given'}")
    key = output.strip().removeprefix("Bearer ")
    if not key:
        raise _NoKey("printed nothing")
    if " " in key or not is_sendable(key) or key.startswith(("{", '"')):
        raise _NoKey("printed more than a key. It must print one word, with no JSON or quotes around it")
    return key


def _run(command: str) -> tuple[int, str, str]:
    """Runs it in the root folder, since many programs read settings and code from the one they start in."""
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise _NoKey(f"could not be started: {error}") from None
    stop = atexit.register(partial(_stop, process))  # Ctrl-C abandons this thread.
    with process:
        try:
            output, complaint = (data.decode("utf-8-sig", "replace") for data in _read(process))
        finally:
            _stop(process)
            atexit.unregister(stop)
    return process.returncode, output, complaint


def _read(process: "subprocess.Popen[bytes]") -> list[bytearray]:
    """Reads until the command exits. An agent that it leaves running may hold its pipes open."""
    deadline, outputs = time.monotonic() + LONGEST_RUN_SECONDS, [bytearray(), bytearray()]
    with selectors.DefaultSelector() as selector:
        for pipe, output in zip(filter(None, (process.stdout, process.stderr)), outputs, strict=True):
            selector.register(pipe, selectors.EVENT_READ, output)
        while time.monotonic() < deadline:
            has_ended = process.poll() is not None
            ready = selector.select(0 if has_ended else _POLL_SECONDS)
            if has_ended and not ready:
                return outputs
            for entry, _ in ready:
                entry.data.extend(data := os.read(entry.fd, LARGEST_OUTPUT))
                if len(entry.data) > LARGEST_OUTPUT:
                    raise _NoKey(f"printed over {LARGEST_OUTPUT // 1024} KB")
                if not data:
                    selector.unregister(entry.fileobj)
    raise _NoKey(f"did not end in {LONGEST_RUN_SECONDS:g} seconds")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
