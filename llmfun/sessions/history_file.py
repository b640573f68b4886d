"""`history.jsonl`, the append-only file behind a history, and the records that are its lines."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from llmfun import logs
from llmfun.chat import Entry, EntryId, TurnId
from llmfun.errors import StoreError
from llmfun.safefs import set_aside, write_atomically


@dataclass(frozen=True)
class Added:
    entry: Entry
    type: Literal["entry"] = "entry"


@dataclass(frozen=True)
class Discarded:
    """A model request that failed part way, and was made again."""

    turn: TurnId
    reason: str
    text: str = ""
    type: Literal["discarded"] = "discarded"


@dataclass(frozen=True)
class Compaction:
    """`evicted` entries leave the prompt, `trimmed` ones lose their text, and `summary` goes first."""

    turn: TurnId
    evicted: tuple[EntryId, ...] = ()
    trimmed: tuple[EntryId, ...] = ()
    summary: Entry | None = None
    type: Literal["compaction"] = "compaction"


@dataclass(frozen=True)
class Undone:
    """An undo, which takes the prompt back to what it was before `turn`."""

    turn: TurnId
    type: Literal["undo"] = "undo"


@dataclass(frozen=True)
class Cleared:
    turn: TurnId
    type: Literal["clear"] = "clear"


@dataclass(frozen=True)
class Noted:
    """State that must survive a resume, such as the activated tools."""

    turn: TurnId
    key: str
    value: Any
    type: Literal["state"] = "state"


HistoryRecord = Added | Discarded | Compaction | Undone | Cleared | Noted


class HistoryFile:
    """A `history.jsonl`. Any process may read it, but only the one that holds the chat session may write."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[HistoryRecord]:
        return [record for line in self._lines() if (record := _decode(line))]

    def read_backwards(self) -> Iterator[HistoryRecord]:
        return (record for line in reversed(self._lines()) if (record := _decode(line)))

    def repair(self) -> list[HistoryRecord]:
        """Reads every whole record. If any line is torn or damaged, the file is rewritten without it."""
        lines = self._lines()
        records = [_decode(line) for line in lines]
        if None in records:
            set_aside(self.path, f"line {records.index(None) + 1} is unreadable", copy=True)
            self.replace(record for record in records if record)
        elif lines and not lines[-1].endswith(b"\n"):
            self._write(b"\n")
        return [record for record in records if record]

    def replace(self, records: Iterable[HistoryRecord]) -> None:
        write_atomically(self.path, b"".join(map(_encode, records)))

    def append(self, record: HistoryRecord) -> None:
        self._write(_encode(record))

    def sync(self) -> None:
        """Waits until the file would survive a power cut."""
        try:
            with suppress(FileNotFoundError), self.path.open("rb") as file:
                os.fsync(file.fileno())
        except OSError as error:
            logs.warning(f"{self.path} could not be flushed to disk: {error.strerror}.")

    def _write(self, data: bytes) -> None:
        try:
            with open(self.path, "ab", buffering=0, opener=partial(os.open, mode=0o600)) as file:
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


@cache
def _adapter() -> TypeAdapter[HistoryRecord]:
    return TypeAdapter(Annotated[HistoryRecord, Field(discriminator="type")])


def _encode(record: HistoryRecord) -> bytes:
    # Uses `json`, as pydantic rejects the lone surrogates that come from undecodable file names.
    body = _adapter().dump_python(record, exclude_defaults=True)
    return json.dumps({"type": record.type, **body}, separators=(",", ":")).encode() + b"\n"


def _decode(line: bytes) -> HistoryRecord | None:
    try:
        record = _adapter().validate_python(json.loads(line))
    except (ValueError, RecursionError):
        return None
    if isinstance(record, Added) and record.entry.notes == {"shown": True}:
        # Version 0.1 stored how a user's `!command` ended only in its text.
        found = re.search(
            r"^(?:Exit code (-?\d{1,9})|Timed out|Out of|error:)", record.entry.message.content, re.M
        )
        notes = {"shown": True, "resultStart": found.start() if found else 0}
        ended = {"exitCode": int(found[1]), "ending": "exited"} if found and found[1] else {}
        return Added(replace(record.entry, notes=notes | ended))
    return record
