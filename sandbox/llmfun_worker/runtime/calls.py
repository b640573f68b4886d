"""One running operation: its two flow-controlled streams, its helper processes, and its cancellation."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from llmfun_worker.protocol import CREDIT, WINDOW, Kind, cost, pieces
from llmfun_worker.runtime.processes import Process
from llmfun_worker.runtime.supervisor import Supervisor


class Cancelled(Exception):
    """The host no longer wants the operation."""


class Call:
    """The context passed to an operation's handler. `read` and `write` block, and can raise `Cancelled`."""

    def __init__(self, supervisor: Supervisor, send: Callable[[Kind, bytes], None]) -> None:
        self.supervisor = supervisor
        self.root = supervisor.root  # The workarea's absolute path, which is also the current folder.
        self.home = supervisor.home
        self.ripgrep = supervisor.ripgrep  # The ripgrep program to pass to `spawn`, or None.
        self._send = send
        self._changed = threading.Condition()
        self._received: deque[bytes] = deque()
        self._consumed = 0
        self._credit = WINDOW
        self._over = False
        self._wakers: list[Callable[[], object]] = []
        self._children: list[Process] = []

    def read(self) -> bytes:
        """Returns the host's next bytes, or no bytes at the end of its stream."""
        with self._changed:
            self._wait_for(lambda: bool(self._received))
            if not self._received[0]:
                return b""
            data = self._received.popleft()
            self._consumed += cost(data)
            if self._consumed < WINDOW // 4:
                return data
            consumed, self._consumed = self._consumed, 0
        self._send(Kind.CREDIT, CREDIT.pack(consumed))
        return data

    def write(self, data: bytes) -> None:
        for piece in pieces(data):
            self._spend(cost(piece))
            self._send(Kind.DATA, piece)

    def spawn(self, argv: Sequence[str]) -> Process:
        """Starts a helper, killed and closed when the call ends. The caller may only close its input."""
        child = self.supervisor.spawn_helper(argv)
        self._children.append(child)
        self.on_cancel(child.kill)
        return child

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Runs `callback` if the host cancels the operation. The callback must not block."""
        with self._changed:
            if not self._over:
                self._wakers.append(callback)
                return
        callback()

    def cancellation(self) -> threading.Event:
        """Returns an event that is set if the host cancels the operation."""
        cancelled = threading.Event()
        self.on_cancel(cancelled.set)
        return cancelled

    def receive(self, data: bytes) -> None:
        """Queues bytes from the host. An empty `data` marks the end of the input."""
        with self._changed:
            self._received.append(data)
            self._changed.notify_all()

    def grant(self, credit: int) -> None:
        with self._changed:
            self._credit += credit
            self._changed.notify_all()

    def cancel(self) -> None:
        for wake in self._end():
            wake()

    def finish(self) -> None:
        self._end()
        for child in self._children:
            child.kill()
            child.close()

    def _end(self) -> list[Callable[[], object]]:
        with self._changed:
            self._over = True
            self._changed.notify_all()
            wakers, self._wakers = self._wakers, []
        return wakers

    def _spend(self, credit: int) -> None:
        with self._changed:
            self._wait_for(lambda: self._credit >= credit)
            self._credit -= credit

    def _wait_for(self, ready: Callable[[], bool]) -> None:
        self._changed.wait_for(lambda: self._over or ready())
        if self._over:
            raise Cancelled("The operation was cancelled.")
