"""Records each tool call in `monitor.jsonl`, and notices a tool that keeps failing."""

import json
import os
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

from llmfun import logs
from llmfun.config.prompts import Prompts
from llmfun.safefs import locked

FILE_NAME = "monitor.jsonl"
VERSION = 1
ROTATE_BYTES = 10 << 20
_KEPT_ARGUMENTS = 1000
_KEPT_RESULT = 200
_KEPT_NAME = 64
_RECENT_CALLS = 5
_FAILURES_TO_WARN = 3
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def older_file(path: Path) -> Path:
    """Returns the path that a full log is rotated to. Each rotation overwrites the previous one."""
    return path.with_name(f"{path.stem}.1{path.suffix}")


class Monitor:
    """Appends records to a file that any number of processes may share, as each record is one write."""

    def __init__(self, path: Path, prompts: Prompts | None = None, rotate_bytes: int = ROTATE_BYTES) -> None:
        self.path = path
        self._prompts = prompts or Prompts()
        self._rotate_bytes = rotate_bytes
        self._descriptor: int | None = None
        self._warned = False
        self._outcomes: dict[tuple[str, str], deque[bool]] = defaultdict(lambda: deque(maxlen=_RECENT_CALLS))
        self._failing: dict[str, str] = {}

    def record_call(
        self, agent: str, tool: str, arguments: str, ok: bool, result: str, seconds: float
    ) -> None:
        tool = tool[:_KEPT_NAME]
        self._track(agent, tool, ok)
        self._append(
            agentName=agent,
            toolName=tool,
            arguments=arguments[:_KEPT_ARGUMENTS],
            success=ok,
            result=result[:_KEPT_RESULT],
            responseTimeMs=round(seconds * 1000, 3),
        )

    def record_event(self, kind: str, agent: str, **fields: object) -> None:
        self._append(**{**fields, "kind": kind, "agent": agent})

    def feedback(self, agent: str) -> str | None:
        """Returns a warning for the model about a tool that keeps failing, once, or else None.

        It quotes no result, since it is sent with the user's authority and results come from the project.
        """
        tool = self._failing.pop(agent, None)
        if tool is None:
            return None
        outcomes = self._outcomes.pop((agent, tool))
        return self._prompts.render(
            "TOOL_FAILURES.md", tool=tool, failures=outcomes.count(False), calls=len(outcomes)
        )

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _track(self, agent: str, tool: str, ok: bool) -> None:
        outcomes = self._outcomes[agent, tool]
        outcomes.append(ok)
        if not ok and outcomes.count(False) >= _FAILURES_TO_WARN:
            self._failing[agent] = tool
        elif self._failing.get(agent) == tool:
            del self._failing[agent]

    def _append(self, /, **fields: object) -> None:
        line = _encode({"version": VERSION, "time": round(time.time(), 3), **fields}) + "\n"
        try:
            os.write(self._current_file(), line.encode())
        except OSError as error:
            self.close()
            if not self._warned:
                self._warned = True
                logs.warning(
                    f"Tool metrics cannot be written to {self.path} ({error.strerror}). The run goes on."
                )

    def _current_file(self) -> int:
        if self._descriptor is not None:
            # If another process rotated the file, our descriptor's file is full too, so this covers it.
            status = os.fstat(self._descriptor)
            if status.st_size < self._rotate_bytes and status.st_nlink:
                return self._descriptor
            self.close()
        # Never block the event loop. If the lock is taken, its holder or a later call rotates the file.
        with suppress(BlockingIOError), locked(self.path.with_suffix(".lock"), wait=False):
            if self.path.is_file() and self.path.stat().st_size >= self._rotate_bytes:
                self.path.replace(older_file(self.path))
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        _end_torn_line(self._descriptor)
        return self._descriptor


def _end_torn_line(descriptor: int) -> None:
    size = os.fstat(descriptor).st_size
    if size and os.pread(descriptor, 1, size - 1) != b"\n":
        os.write(descriptor, b"\n")
