"""Keeps a `State` as an append-only log of steps, which several processes may share."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmfun.changes.state import State, Step
from llmfun.changes.storage import Damaged, Format, flush_to_disk, record, records, store_errors
from llmfun.safefs import locked, set_aside, write_atomically

LEDGER_NAME = "snapshots.log"
_FORMAT = Format("snapshots", 1)


class Ledger:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / LEDGER_NAME
        self._threads = threading.RLock()
        self._state = State()
        self._inode = self._end = 0

    def peek(self) -> State | None:
        """The state, without a lock, unless another process has added to it."""
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return self._state if (status.st_ino, status.st_size) == (self._inode, self._end) else None

    @contextmanager
    def reading(self) -> Iterator[State]:
        with self._threads:
            if not self.peek():
                with self.writing():
                    pass
            yield self._state

    @contextmanager
    def writing(self) -> Iterator[State]:
        """Nobody else can record a step until the block ends."""
        with self._threads, store_errors(self._path), locked(self._path.with_suffix(".lock")):
            if not self.peek():
                self._catch_up()
            yield self._state

    def record(self, step: Step, *, durable: bool = False) -> None:
        """Call it inside `writing`."""
        data = record(step.encode())
        with open(self._path, "ab") as log:
            log.write(data)
        if durable:
            flush_to_disk(self._path)
        self._state.apply(step)
        self._end += len(data)

    def _catch_up(self) -> None:
        if not self._path.exists():
            write_atomically(self._path, _FORMAT.header, durable=False)
        status = self._path.stat()
        if status.st_ino != self._inode or status.st_size < self._end:
            self._state, self._inode, self._end = State(), status.st_ino, 0
        try:
            self._replay()
        except Damaged as damage:
            self._keep_intact_part(damage)
        # What is left is a step that was cut short, and so never acknowledged.
        os.truncate(self._path, self._end)

    def _replay(self) -> None:
        with open(self._path, "rb") as log:
            start = log.seek(self._end)
            data = log.read()
        if not start:
            _FORMAT.check(self._path, data)
            self._end = len(_FORMAT.header)
        for payload, end in records(data, self._end - start):
            self._state.apply(Step.decode(payload))
            self._end = start + end

    def _keep_intact_part(self, damage: Damaged) -> None:
        intact = self._path.read_bytes()[: self._end] or _FORMAT.header
        set_aside(self._path, damage)
        write_atomically(self._path, intact)
        self._inode, self._end = self._path.stat().st_ino, len(intact)
        self.record(Step(on_record=dict.fromkeys(self._state.on_record)))
