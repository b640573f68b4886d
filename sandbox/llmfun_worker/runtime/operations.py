"""The table of operations that the host can call, and what the worker gives to each of them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from llmfun_worker.runtime.supervisor import Supervisor


class Refusal(Exception):
    """The operation cannot be done. The message reaches the model, so it spells out the recovery."""


class Cancelled(Exception):
    """The host no longer wants the operation."""


class Child(Protocol):
    """A helper process, owned by the worker's one reaper.

    When its operation ends it is killed and its pipes are closed, so close them only through `end_input`.
    """

    stdin: int
    stdout: int
    stderr: int

    def end_input(self) -> None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


class Call(Protocol):
    """One running operation. Its methods block, and raise once the host has cancelled it."""

    arguments: dict[str, Any]
    root: str  # The workarea's absolute path, which is also the current folder.
    home: str
    ripgrep: str | None  # The first word for `spawn` that runs ripgrep, if the worker has one.
    supervisor: "Supervisor"

    def read(self) -> bytes:
        """The host's next bytes, or nothing at the end of its stream."""

    def write(self, data: bytes) -> None: ...

    def spawn(self, argv: Sequence[str]) -> Child: ...

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Has `callback` wake the operation if the host cancels it. The callback must not block."""


Operation = Callable[[Call], dict[str, Any]]
OPERATIONS: dict[str, Operation] = {}


def operation(function: Operation) -> Operation:
    """Offers a function to the host under its own name. It runs on a worker thread, and returns JSON."""
    OPERATIONS[function.__name__] = function
    return function
