"""The one event stream that every front end consumes.

Text in an event may come from the model or the project. Pass it through `printable` before showing it.
"""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, Literal

from llmfun import logs
from llmfun.chat import Entry, SessionId, TurnId, Usage

MAIN_AGENT = "main"
ATTEMPT = "attempt"  # Attempts are named `attempt-1` and so on.
Status = Literal["finished", "failed", "error", "budget", "interrupted"]


@dataclass(frozen=True, kw_only=True)
class Event:
    type: ClassVar[str]
    agent: str = MAIN_AGENT

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **_plain(self)}


@dataclass(frozen=True)
class Notice(Event):
    type = "notice"
    text: str
    level: Literal["info", "warning"] = "info"


@dataclass(frozen=True)
class Progress(Event):
    """Progress of slow work, such as a download. Each event replaces the last one with the same `task`."""

    type = "progress"
    task: str
    detail: str = ""
    done: int | None = None
    total: int | None = None
    finished: bool = False


@dataclass(frozen=True)
class TurnStarted(Event):
    type = "turn_started"
    turn: TurnId
    task: str


@dataclass(frozen=True)
class TextDelta(Event):
    type = "text_delta"
    text: str


@dataclass(frozen=True)
class ReasoningDelta(Event):
    type = "reasoning_delta"
    text: str


@dataclass(frozen=True)
class AttemptDiscarded(Event):
    """The request is being retried, so the deltas since the last `Replied` should be discarded."""

    type = "attempt_discarded"
    reason: str


@dataclass(frozen=True)
class Replied(Event):
    type = "replied"
    text: str
    reasoning: str
    usage: Usage
    context_tokens: int
    window: int


@dataclass(frozen=True)
class ToolStarted(Event):
    type = "tool_started"
    call_id: str
    tool: str
    arguments: str


@dataclass(frozen=True)
class ToolOutput(Event):
    """Live output of a running command."""

    type = "tool_output"
    call_id: str
    text: str


@dataclass(frozen=True)
class ToolFinished(Event):
    type = "tool_finished"
    call_id: str
    tool: str
    ok: bool
    text: str
    seconds: float
    diff: str = ""
    exit_code: int | None = None  # The command's, if the tool ran one.


@dataclass(frozen=True)
class Nudged(Event):
    type = "nudged"
    text: str


@dataclass(frozen=True)
class FilesChanged(Event):
    """Lists all paths with unapplied changes, when a checkpoint, `apply`, `discard` or `undo` alters them."""

    type = "files_changed"
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Verification:
    command: str
    passed: bool
    exit_code: int
    output: str


@dataclass(frozen=True)
class Verified(Event):
    type = "verified"
    verification: Verification


@dataclass(frozen=True)
class Check:
    """A patch's verdict. The exit code, output and count are those of the run that decided it."""

    command: str
    passed: bool
    exit_code: int
    output: str
    passed_before: bool = False  # On base, without the patch.
    restored: tuple[str, ...] = ()  # The paths whose changes the second run goes without.
    unprotected: tuple[str, ...] = ()  # Changed source files with tests that cannot be put back.
    problem: str | None = None  # Why it is red.
    tests: int | None = None  # How many ran, if the runner says.
    tests_before: int | None = None
    seconds: float = 0
    ending: str = "exited"
    setup_error: str | None = None

    @property
    def sentence(self) -> str:
        """The verdict, for a person."""
        if not self.passed:
            return f"The check failed. {self.problem}"
        tests = f" with {self.tests:,} test{'s' * (self.tests > 1)}" if self.tests else ""
        before = "" if self.passed_before else " It fails without the patch."
        return f"The check passed{tests}, in {self.seconds:.1f} s.{before}"

    def to_json(self) -> dict[str, Any]:
        return dict(_plain(self))


@dataclass(frozen=True)
class Checked(Event):
    type = "checked"
    check: Check


@dataclass(frozen=True)
class Compacted(Event):
    type = "compacted"
    evicted: tuple[Entry, ...]
    first_turn: TurnId
    last_turn: TurnId
    summary: str
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class HostBlocked(Event):
    """A command was refused a connection. `flag` is the command-line text that would allow it."""

    type = "host_blocked"
    host: str
    port: int
    flag: str
    reason: str = "it is not on the allowlist"


@dataclass(frozen=True)
class TitleChanged(Event):
    type = "title_changed"
    session_id: SessionId
    title: str


@dataclass(frozen=True)
class AgentChanged(Event):
    """A pipeline node, subagent or memory agent, named by `agent`, moved to a new state."""

    type = "agent_changed"
    state: Literal["waiting", "running", "finished", "failed", "skipped"]
    detail: str = ""
    background: bool = False


@dataclass(frozen=True)
class Result(Event):
    """How a turn ended. It is the turn's last event."""

    type = "result"
    status: Status
    exit_code: int
    answer: str = ""
    session_id: SessionId | None = None
    changed_files: tuple[str, ...] = ()
    verify: Verification | None = None
    blocked_hosts: tuple[str, ...] = ()
    usage: Usage = Usage()  # noqa: RUF009 - frozen
    error: str | None = None
    left_out: tuple[str, ...] = ()  # Paths in the workarea that the changes lack. A folder ends in a slash.
    check: Check | None = None
    output: Any = None  # The JSON value that `--output-schema` asks for.


Emit = Callable[[Event], None]


@contextmanager
def progress(emit: Emit, task: str, detail: str = "") -> Iterator[str]:
    """Reports the start of slow work, and its end, however the block ends. Yields the task."""
    emit(Progress(task, detail))
    try:
        yield task
    finally:
        emit(Progress(task, finished=True))


def usage_json(usage: Usage) -> dict[str, Any]:
    """Returns the usage as events, receipts and reports write it."""
    return dict(_plain(usage))


def without_file_changes(emit: Emit) -> Emit:
    """Returns the emitter for a fork or a clean workarea, whose files are not the chat session's changes."""
    return lambda event: None if isinstance(event, FilesChanged) else emit(event)


Listener = Callable[[Event], object]


class EventBus:
    """Hands each event to every listener, on the event loop, whichever thread emitted it."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self._loop = _running_loop()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Adds a listener. Returns the function that removes it."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def emit(self, event: Event) -> None:
        if self._loop and not self._loop.is_closed() and _running_loop() is not self._loop:
            self._loop.call_soon_threadsafe(self.emit, event)
            return
        for listener in tuple(self._listeners):
            try:
                listener(event)
            except Exception:
                logs.exception("an event listener failed", event_type=event.type)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {_camel(field.name): _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value


def _camel(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)
