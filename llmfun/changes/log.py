"""The append-only log from which the state of an agent's changes is replayed."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from llmfun.changes.state import ChangeState, LogRecord
from llmfun.changes.storage import Damaged, FileFormat, flush_to_disk, framed, records, store_errors
from llmfun.safefs import locked, set_aside, write_atomically

ValueT = TypeVar("ValueT")

LOG_NAME = "snapshots.log"
_FORMAT = FileFormat("snapshots", 2)
_FORMAT_1 = FileFormat("snapshots", 1)  # Its records lack some fields, and are read with their defaults.


class ChangeLog:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / LOG_NAME
        self._threads = threading.RLock()
        self._state = ChangeState()
        self._inode = self._end = 0
        self._is_format_1 = False

    def peek(self) -> ChangeState | None:
        """Returns the state without taking a lock, or None if another process has added to the log."""
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return self._state if (status.st_ino, status.st_size) == (self._inode, self._end) else None

    @contextmanager
    def reading(self) -> Iterator[ChangeState]:
        with self._threads:
            if not self.peek():
                with self.writing():
                    pass
            yield self._state

    async def look(self, read: Callable[[ChangeState], ValueT], *, may_block: bool = False) -> ValueT:
        """Calls `read` on the state. It runs on a thread if it must wait for a lock, or with `may_block`."""
        if not may_block and self._threads.acquire(blocking=False):
            try:
                if state := self.peek():
                    return read(state)
            finally:
                self._threads.release()

        import asyncio  # It is slow to import, and `diff` and `apply` never get here.

        def locked_read() -> ValueT:
            with self.reading() as state:
                return read(state)

        return await asyncio.to_thread(locked_read)

    @contextmanager
    def writing(self) -> Iterator[ChangeState]:
        """Locks the log, so that nobody else can append until the block ends."""
        with self._threads, store_errors(self._path), locked(self._path.with_suffix(".lock")):
            if not self.peek():
                self._catch_up()
            yield self._state

    def append(self, *added: LogRecord, durable: bool = False) -> None:
        """Writes records and applies them to the state. Call it inside `writing`."""
        data = b"".join(framed(record.encode()) for record in added)
        if self._is_format_1:
            # An older llmfun then refuses the log, instead of taking the new records for damage.
            with open(self._path, "r+b") as log:
                log.write(_FORMAT.header)
            self._is_format_1 = False
        with open(self._path, "ab") as log:
            log.write(data)
        if durable:
            flush_to_disk(self._path)
        for record in added:
            self._state.apply(record)
        self._end += len(data)

    def _catch_up(self) -> None:
        if not self._path.exists():
            write_atomically(self._path, _FORMAT.header, durable=False)
        status = self._path.stat()
        if status.st_ino != self._inode or status.st_size < self._end:
            self._state, self._inode, self._end = ChangeState(), status.st_ino, 0
        try:
            self._replay()
        except Damaged as damage:
            self._keep_intact_part(damage)
        # Anything after `_end` is a partly written record, which was never acknowledged.
        os.truncate(self._path, self._end)

    def _replay(self) -> None:
        with open(self._path, "rb") as log:
            start = log.seek(self._end)
            data = log.read()
        if not start:
            self._is_format_1 = data.startswith(_FORMAT_1.header)
            if not self._is_format_1:
                _FORMAT.check(self._path, data)
            self._end = len(_FORMAT.header)
        for payload, end in records(data, self._end - start):
            self._state.apply(LogRecord.decode(payload))
            self._end = start + end

    def _keep_intact_part(self, damage: Damaged) -> None:
        intact = self._path.read_bytes()[: self._end] or _FORMAT.header
        set_aside(self._path, damage)
        write_atomically(self._path, intact)
        self._inode, self._end = self._path.stat().st_ino, len(intact)
        self.append(LogRecord(on_record=dict.fromkeys(self._state.on_record)))
