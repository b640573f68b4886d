"""The append-only file behind a history."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import structlog

from llmfun.errors import StoreError
from llmfun.safefs import set_aside, write_atomically
from llmfun.sessions.records import HistoryRecord, decode, encode


class HistoryFile:
    """A `history.jsonl`. Any process may read it, but only the one that holds the chat session may write."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[HistoryRecord]:
        return [record for line in self._lines() if (record := decode(line))]

    def read_backwards(self) -> Iterator[HistoryRecord]:
        return (record for line in reversed(self._lines()) if (record := decode(line)))

    def repair(self) -> list[HistoryRecord]:
        """Reads every whole record. If any line is torn or damaged, the file is rewritten without it."""
        lines = self._lines()
        records = [decode(line) for line in lines]
        if None in records:
            set_aside(self.path, f"line {records.index(None) + 1} is unreadable", copy=True)
            self.replace(record for record in records if record)
        elif lines and not lines[-1].endswith(b"\n"):
            self._write(b"\n")
        return [record for record in records if record]

    def replace(self, records: Iterable[HistoryRecord]) -> None:
        write_atomically(self.path, b"".join(map(encode, records)))

    def append(self, record: HistoryRecord) -> None:
        self._write(encode(record))

    def sync(self) -> None:
        """Waits until the file would survive a power cut."""
        try:
            with suppress(FileNotFoundError), self.path.open("rb") as file:
                os.fsync(file.fileno())
        except OSError as error:
            structlog.get_logger().warning(f"{self.path} could not be flushed to disk: {error.strerror}.")

    def _write(self, data: bytes) -> None:
        try:
            with open(self.path, "ab", buffering=0, opener=_privately) as file:
                size = file.tell()
                if file.write(data) != len(data):
                    file.truncate(size)
                    raise OSError("the disk is full")
        except OSError as error:
            raise StoreError(f"Cannot write to {self.path}: {error}. Free some space, then go on.") from error

    def _lines(self) -> list[bytes]:
        try:
            return [line for line in self.path.read_bytes().splitlines(keepends=True) if line.strip()]
        except FileNotFoundError:
            return []


def _privately(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
