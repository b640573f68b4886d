"""The interface of a sandbox: a worker that runs operations and commands on one workarea.

A failing command is a result. An operation that the worker refuses raises `ToolError`, a worker that dies
raises `WorkerLost`, and one that cannot be started raises `SandboxError`.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from llmfun.environments.environment import Environment
from llmfun_worker.protocol import Ending, WorkerReply, WorkerRequest

ReplyT_co = TypeVar("ReplyT_co", bound=WorkerReply, covariant=True)
Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, bytes], None]


@dataclass(frozen=True)
class WorkareaId:
    project_key: str
    name: str
    throwaway: bool = False  # The workarea is removed when its sandbox closes, or its owner dies.
    mounted: Path | None = None  # A host folder that is itself the workarea, instead of a copy.
    is_pristine: bool = False  # Its files stay, as the pristine copy called `name`.


@dataclass(frozen=True)
class Command:
    line: str | Sequence[str]  # A string for the environment's shell, or a list for its join mode.
    timeout: float | None = None  # Default: the environment's. Zero or less means no limit.
    max_output: int | None = None  # Bytes kept per stream, from head and tail. Default: the setting.
    variables: Mapping[str, str] = field(default_factory=dict)
    sampled: bool = False  # Whether live output may be dropped when it comes too fast to read.
    prefers_bash: bool = False  # For the model: bash, unless the image lacks it or a shell is named.
    input: bytes = b""  # Its standard input.


@dataclass(frozen=True)
class CommandResult:
    """A command's outcome. Truncated output has a notice where the bytes were left out."""

    exit_code: int
    stdout: str
    stderr: str
    seconds: float
    ending: Ending = "exited"
    notes: tuple[str, ...] = ()  # Sentences for the model: blocked hosts, surviving children, limits hit.


def succeeded(result: CommandResult) -> bool:
    """Returns True if the command exited by itself, with status 0."""
    return not result.exit_code and result.ending == "exited"


def whole_output(result: CommandResult) -> str:
    """Returns both streams and the notes as one text."""
    return "\n".join(filter(None, (result.stdout.rstrip(), result.stderr.rstrip(), *result.notes)))


class Channel(Protocol[ReplyT_co]):
    """One operation's two byte streams, each with its own flow control."""

    async def send(self, data: bytes) -> None: ...

    async def end_input(self) -> None: ...

    def __aiter__(self) -> AsyncIterator[bytes]: ...

    async def reply(self) -> ReplyT_co:
        """Waits for the operation's end, and returns its reply once that has been validated."""


class Sandbox(Protocol):
    @property
    def environment(self) -> Environment: ...

    @property
    def image_id(self) -> str:
        """The ID of the container's image. It is empty for a host environment."""

    @property
    def image_recipe(self) -> str:
        """Stands for the image in a cache's key. Unlike the ID, it is the same after another build."""

    @property
    def generation(self) -> int:
        """A number that grows when the worker is replaced, which loses all of its in-memory state."""

    async def call(self, request: WorkerRequest[ReplyT_co], *, timeout: float = 60) -> ReplyT_co:
        """Runs an operation that needs no streams."""

    def open(self, request: WorkerRequest[ReplyT_co]) -> AbstractAsyncContextManager[Channel[ReplyT_co]]:
        """Starts an operation with streams. Leaving the block cancels it. The caller sets the deadline."""

    async def run(self, command: Command, on_output: OnOutput | None = None) -> CommandResult:
        """Runs a command to its end. Cancelling the call kills the command's whole process group."""

    def note_lost_workarea(self) -> None:
        """Has the next command's notes say that the workarea was lost and made again."""

    async def close(self) -> None: ...


class Egress(Protocol):
    """What a launcher needs of the network gateway."""

    async def attach(self, sandbox: Sandbox) -> dict[str, str]:
        """Connects a new worker to the gateway. Returns the variables that its commands need."""

    async def detach(self, sandbox: Sandbox) -> None: ...

    def allowing(self, sandbox: Sandbox, patterns: Iterable[str]) -> AbstractContextManager[None]:
        """Lets one sandbox reach more hosts. Connections to them are cut when the block ends."""

    def take_notes(self, sandbox: Sandbox) -> tuple[str, ...]:
        """Returns what the sandbox was refused since the last call, in sentences for the model."""
