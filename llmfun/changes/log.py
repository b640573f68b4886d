"""The state of an agent's changes, and the append-only log from which it is replayed."""

import asyncio
import json
import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple, TypeVar

from llmfun.changes.snapshot import Delta, Edit, Edits, TreeEntry, decode, encode, update
from llmfun.changes.storage import Damaged, FileFormat, flush_to_disk, framed, records, store_errors
from llmfun.safefs import locked, set_aside, write_atomically

ValueT = TypeVar("ValueT")

LOG_NAME = "snapshots.log"
_FORMAT = FileFormat("snapshots", 1)


class Match(NamedTuple):
    """Records that the workarea marked with `token` was equal to this version of head."""

    token: str
    version: int


class Move(NamedTuple):
    """One change of head, with the entries that it replaced, so that it can be reversed."""

    old: Delta
    new: Delta
    turn: int | None  # None for what undo never reverses, such as the user's edits.


@dataclass
class LogRecord:
    """One atomic change to the `ChangeState` fields of the same names. A field's default changes nothing.

    A mapping is merged into the state's, and a None value removes the key. Only `withheld` is replaced whole.
    """

    base: Delta = field(default_factory=dict)
    head: Delta = field(default_factory=dict)
    turn: int | None = None  # The turn whose undo reverses this move of head.
    conflicts: Mapping[str, str | None] = field(default_factory=dict)
    left_out: Mapping[str, str | None] = field(default_factory=dict)
    withheld: Mapping[str, str] | None = None
    private: tuple[str, ...] = ()
    matches: Mapping[str, Match | None] = field(default_factory=dict)
    on_record: Mapping[str, bool | None] = field(default_factory=dict)
    forked: bool = False
    in_place: bool | None = None
    began: int | None = None  # The turn that starts here.
    undone: int | None = None  # The turn that this record undoes.

    @classmethod
    def of_delivered(cls, edits: Edits, settled: Iterable[str]) -> "LogRecord":
        """Returns a record that adds applied or merged edits to base, and clears the `settled` conflicts."""
        return cls(base={path: edit.new for path, edit in edits.items()}, conflicts=dict.fromkeys(settled))

    @property
    def new_conflicts(self) -> tuple[str, ...]:
        return tuple(sorted(path for path, beside in self.conflicts.items() if beside is not None))

    def encode(self) -> bytes:
        """Returns a line of JSON, then both deltas in binary. A delta that both share is written once."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        facts = {name: value for name, value in values.items() if name not in ("base", "head")}
        shared = self.head is self.base
        line = json.dumps({**facts, "same": shared}).encode()
        return b"".join((line, b"\n", encode(self.base), encode({} if shared else self.head)))

    @classmethod
    def decode(cls, data: bytes) -> "LogRecord":
        try:
            line_end = data.index(b"\n")
            facts = json.loads(data[:line_end])
            facts["matches"] = {image: pair and Match(*pair) for image, pair in facts["matches"].items()}
            base, base_end = decode(data, line_end + 1)
            head = base if facts.pop("same") else decode(data, base_end)[0]
            return cls(base, head, **facts)
        except (ValueError, TypeError, KeyError, struct.error) as error:
            raise Damaged("a step cannot be read") from error


@dataclass
class ChangeState:
    base: dict[str, TreeEntry] = field(default_factory=dict)  # The project, as last seen.
    head: dict[str, TreeEntry] = field(default_factory=dict)  # The agent's tree.
    changed: set[str] = field(default_factory=set)  # The paths at which the two differ.
    moves: list[Move] = field(default_factory=list)  # Every change of head, oldest first.
    base_version: int = 0  # How often base has changed.

    # Paths that need special handling.
    conflicts: dict[str, str] = field(default_factory=dict)  # With the path of the other version, if any.
    left_out: dict[str, str] = field(default_factory=dict)  # In a workarea but not in head, and why.
    withheld: Mapping[str, str] = field(default_factory=dict)  # In the project but not in base, and why.
    private: set[str] = field(default_factory=set)  # llmfun's own, such as output files: in no snapshot.

    # Workareas, by `Environment.workarea_key`.
    matches: dict[str, Match] = field(default_factory=dict)
    on_record: dict[str, bool] = field(default_factory=dict)  # Those with every checkpoint in the log.

    forked: bool = False  # A subagent's: base is its parent's head, and the project never flows in.
    in_place: bool = False  # The project holds head already.
    in_place_turns: set[int] = field(default_factory=set)
    last_turn: int | None = None
    undone: set[int] = field(default_factory=set)  # Turns.

    @property
    def version(self) -> int:
        """How often head has changed."""
        return len(self.moves)

    @property
    def rules_version(self) -> tuple[int, int]:
        """A value that changes whenever the ignore rules may have changed."""
        return self.base_version, len(self.private)

    def edits(self) -> dict[str, Edit]:
        return {path: Edit(self.base.get(path), self.head.get(path)) for path in sorted(self.changed)}

    def disowned_workareas(self) -> dict[str, Match | None]:
        """Returns an update that clears all `matches`, so a killed run's unrecorded edits cannot return."""
        return dict.fromkeys(self.matches)

    def back_to(self, version: int) -> Delta:
        """Returns the delta that takes head back to an earlier version."""
        delta: dict[str, TreeEntry | None] = {}
        for move in reversed(self.moves[version:]):
            delta.update({path: move.old.get(path) for path in move.new})
        return delta

    def reversals(self, turn: int) -> Iterator[Edits]:
        """Yields the edits that undo the turn, newest first. The user's edits in between are left out."""
        run: dict[str, Edit] = {}
        for move in reversed(self.moves):
            if move.turn == turn:
                for path, new in move.new.items():
                    run[path] = Edit(run[path].old if path in run else new, move.old.get(path))
            elif run and not run.keys().isdisjoint(move.new):
                yield {path: edit for path, edit in run.items() if edit.old != edit.new}
                run = {}
        yield {path: edit for path, edit in run.items() if edit.old != edit.new}

    def apply(self, record: LogRecord) -> None:
        if record.head:
            old = {path: self.head[path] for path in record.head if path in self.head}
            self.moves.append(Move(old, record.head, record.turn))
        if record.base:
            self.base_version += 1
        update(self.base, record.base)
        update(self.head, record.head)
        for paths in (record.base,) if record.head is record.base else (record.base, record.head):
            self.changed.difference_update(paths)
            self.changed.update(path for path in paths if self.base.get(path) != self.head.get(path))

        _lay_over(self.conflicts, record.conflicts)
        _lay_over(self.left_out, record.left_out)
        _lay_over(self.matches, record.matches)
        _lay_over(self.on_record, record.on_record)
        self.private.update(record.private)
        if record.withheld is not None:
            self.withheld = record.withheld

        self.forked |= record.forked
        if record.in_place is not None:
            self.in_place = record.in_place
        if record.began is not None:
            self.last_turn = record.began
            if self.in_place:
                self.in_place_turns.add(record.began)
        if record.undone is not None:
            self.undone.add(record.undone)


def _lay_over(target: dict[str, ValueT], values: Mapping[str, ValueT | None]) -> None:
    for key, value in values.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value


class ChangeLog:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / LOG_NAME
        self._threads = threading.RLock()
        self._state = ChangeState()
        self._inode = self._end = 0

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

    def append(self, record: LogRecord, *, durable: bool = False) -> None:
        """Writes a record and applies it to the state. Call it inside `writing`."""
        data = framed(record.encode())
        with open(self._path, "ab") as log:
            log.write(data)
        if durable:
            flush_to_disk(self._path)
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
