"""Threads that are kept for the next operation: starting one is slow, and fails at the process limit."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

SPARE_THREADS = 2
MAX_IDLE_THREADS = 8

Task = Callable[[], object]


class Threads:
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Task]] = []
        self._idle.extend(self._start() for _ in range(SPARE_THREADS))

    def run(self, task: Task) -> None:
        """Raises `RuntimeError` if every thread is busy and no other can be started."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._start()
        inbox.put(task)

    def _start(self) -> "SimpleQueue[Task]":
        inbox: SimpleQueue[Task] = SimpleQueue()
        threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        return inbox

    def _work(self, inbox: "SimpleQueue[Task]") -> None:
        while True:
            inbox.get()()
            if len(self._idle) >= MAX_IDLE_THREADS:
                return
            self._idle.append(inbox)
