"""Starts the converting process, hands it documents, and replaces it when one of them ends it."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, cast

from pydantic import TypeAdapter, ValidationError

from llmfun.rag.documents.formats import Format
from llmfun.rag.documents.messages import Limits, Reply, Request

# All that the process gets of the environment: where Python may have to look for its own parts.
_SEARCH_PATHS = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")
_REPLY = TypeAdapter(Reply)


class Converter:
    """Converts one document at a time, in a process that starts on first use. It is not thread-safe."""

    def __init__(self, limits: Limits, project: Path) -> None:
        self._limits = limits
        self._project = project
        self._child: subprocess.Popen[bytes] | None = None

    def convert(self, kind: Format, data: bytes) -> Reply:
        try:
            child = self._child or self._start()
        except OSError as error:
            return _not_converted(f"The converting process did not start ({error}).")
        self._child, overdue = child, threading.Event()

        def give_up() -> None:
            overdue.set()
            child.kill()

        # The process limits its own CPU time. This is for one that waits instead.
        watchdog = threading.Timer(self._limits.seconds * 5 + 60, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            reply = self._exchange(child, Request(kind, len(data)), data)
        finally:
            watchdog.cancel()
        if reply is None:
            self.close()
            return _not_converted("It stalled.") if overdue.is_set() else self._death(child.returncode)
        if reply.reason == "too large":  # Perhaps its memory is used up.
            self.close()
        return reply

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            with suppress(BrokenPipeError), child:  # Closes the pipes.
                pass
            child.wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        # With `-P` and another working folder, no module can come from the project.
        arguments = ["-P", "-B", "-m", "llmfun.rag.documents.child", json.dumps(asdict(self._limits))]
        child = self._child = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=self._environment(),
            start_new_session=True,
        )
        if cast(IO[bytes], child.stdout).read(1) != b"\n":
            self.close()
            raise ChildProcessError(f"status {child.returncode}")
        return child

    def _environment(self) -> dict[str, str]:
        def is_safe(folder: str) -> bool:
            return os.path.isabs(folder) and not Path(os.path.realpath(folder)).is_relative_to(self._project)

        paths = {name: os.environ.get(name, "").split(os.pathsep) for name in _SEARCH_PATHS}
        safe = {name: os.pathsep.join(filter(is_safe, folders)) for name, folders in paths.items()}
        return {name: value for name, value in safe.items() if value}

    def _exchange(self, child: "subprocess.Popen[bytes]", request: Request, data: bytes) -> Reply | None:
        """Returns None if the process ended, or gave something other than a reply."""
        requests, replies = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        try:
            requests.writelines([json.dumps(asdict(request)).encode(), b"\n", data])
            requests.flush()
            # JSON at most doubles a text that has no control codes.
            return _REPLY.validate_json(replies.readline(self._limits.text_bytes * 2 + 4096))
        except (BrokenPipeError, ValidationError):
            return None

    def _death(self, status: int) -> Reply:
        if status == -signal.SIGPROF:
            advice = (
                f"It needs over {self._limits.seconds:g} s to convert. Raise ragConfig.maxDocumentSeconds."
            )
            return Reply(reason="too slow", advice=advice)
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            return _not_converted("The converting process was killed, perhaps for want of memory.")
        return Reply(reason="damaged", advice=f"It crashed the converting process (status {status}).")


def _not_converted(cause: str) -> Reply:
    return Reply(reason="not converted", advice=f"{cause} Try again.", is_lasting=False)
