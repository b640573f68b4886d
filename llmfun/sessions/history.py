"""One agent's conversation: every entry ever made, and the part of it that is in the prompt now."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmfun.chat import Entry, EntryId, EntryKind, Json, Message, TurnId
from llmfun.sessions.history_file import (
    Added,
    Cleared,
    Compaction,
    Discarded,
    HistoryFile,
    HistoryRecord,
    Noted,
    Undone,
)

TRIMMED = "[This output was removed to save room. Repeat the call if you need it.]"


class History:
    """An agent's conversation. Each change is written, then applied, so a replay gives the same state."""

    def __init__(self, path: Path, *, last_turn: int = 0, read_only: bool = False) -> None:
        self.entries: list[Entry] = []  # All that were not undone or cleared, evicted or not.
        self.context: list[Entry] = []  # What the model is sent.
        self.task: Entry | None = None  # The latest in the prompt. A user's own `!command` does not count.
        self.state: dict[str, Any] = {}
        self.called_tools: set[str] = set()
        self.turn = TurnId(last_turn)
        self._last_id = 0
        self._since_fork: list[HistoryRecord] | None = None
        self._turn_starts: dict[TurnId, tuple[int, list[Entry]]] = {}
        self._file = HistoryFile(path)
        if not read_only:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for record in self._file.read() if read_only else self._file.repair():
            self._apply(record)

    @property
    def last_undoable_turn(self) -> TurnId | None:
        return next(reversed(self._turn_starts), None)

    @property
    def evicted(self) -> list[Entry]:
        kept = {entry.id for entry in self.context}
        return [entry for entry in self.entries if entry.id not in kept]

    def next_turn(self) -> TurnId:
        """Starts a turn and returns its id. No other code makes turn ids."""
        self.turn = TurnId(self.turn + 1)
        return self.turn

    def add(self, kind: EntryKind, message: Message, notes: Json | None = None) -> Entry:
        entry = self._new_entry(kind, message, notes or {})
        self._record(Added(entry))
        return entry

    def add_discarded(self, reason: str, text: str = "") -> None:
        self._record(Discarded(self.turn, reason, text))

    def compact(self, evicted: Iterable[Entry], trimmed: Iterable[Entry] = (), summary: str = "") -> None:
        entry = self._new_entry("summary", Message("user", summary), {}) if summary else None
        self._record(Compaction(self.turn, _ids(evicted), _ids(trimmed), entry))

    def undo(self, turn: TurnId) -> None:
        self._record(Undone(turn))

    def clear(self) -> None:
        self._record(Cleared(self.turn))

    def note(self, key: str, value: Any) -> None:
        self._record(Noted(self.turn, key, value))

    def fork(self, path: Path) -> "History":
        """Returns a new history, stored at `path`, that goes on from this one's prompt."""
        notes = [Noted(self.turn, key, value) for key, value in self.state.items()]
        HistoryFile(path).replace([*map(Added, self.context), *notes])
        child = History(path, last_turn=self.turn)
        child._last_id, child._since_fork = self._last_id, []
        child.called_tools |= self.called_tools
        return child

    def adopt(self, child: "History") -> bool:
        """Repeats here what happened in a fork, and returns True if anything did.

        This history must not have changed since it was forked.
        """
        for record in child._since_fork or ():
            self._record(record)
        return bool(child._since_fork)

    def sync(self) -> None:
        self._file.sync()

    def _new_entry(self, kind: EntryKind, message: Message, notes: Json) -> Entry:
        return Entry(EntryId(self._last_id + 1), self.turn, kind, message, round(time.time(), 3), notes)

    def _record(self, record: HistoryRecord) -> None:
        self._file.append(record)
        if self._since_fork is not None:
            self._since_fork.append(record)
        self._apply(record)

    def _apply(self, record: HistoryRecord) -> None:
        match record:
            case Added(entry):
                self._append(entry)
            case Compaction():
                self._shrink(record)
            case Undone(turn) if turn in self._turn_starts:
                count, self.context = self._turn_starts.pop(turn)
                del self.entries[count:]
            case Cleared():
                self.entries, self.context, self.state, self._turn_starts = [], [], {}, {}
            case Noted(_, key, value):
                self.state[key] = value
        if isinstance(record, Compaction | Undone | Cleared):
            self.task = next(filter(_is_task, reversed(self.context)), None)

    def _append(self, entry: Entry) -> None:
        if entry.turn not in self._turn_starts:
            self._turn_starts[entry.turn] = (len(self.entries), list(self.context))
        self.turn = max(self.turn, entry.turn)
        self._last_id = max(self._last_id, entry.id)
        self.called_tools.add(entry.message.tool)
        self.entries.append(entry)
        self.context.append(entry)
        self.task = entry if _is_task(entry) else self.task

    def _shrink(self, compaction: Compaction) -> None:
        evicted, trimmed = set(compaction.evicted), set(compaction.trimmed)
        kept = [entry for entry in self.context if entry.id not in evicted]
        self.context = [without_output(entry) if entry.id in trimmed else entry for entry in kept]
        if compaction.summary:
            self._last_id = max(self._last_id, compaction.summary.id)
            self.context.insert(0, compaction.summary)


def without_output(entry: Entry) -> Entry:
    return replace(entry, message=replace(entry.message, content=TRIMMED, images=()))


def recent_entries(path: Path, count: int) -> list[Entry]:
    """Returns the last `count` items of a history's `entries`, without parsing the earlier lines."""
    found: list[Entry] = []
    undone: set[TurnId] = set()
    for record in HistoryFile(path).read_backwards():
        if isinstance(record, Cleared) or len(found) == count:
            break
        if isinstance(record, Undone):
            undone.add(record.turn)
        elif isinstance(record, Added) and record.entry.turn not in undone:
            found.append(record.entry)
    return found[::-1]


def _is_task(entry: Entry) -> bool:
    return entry.kind == "task" and not entry.notes.get("command")


def _ids(entries: Iterable[Entry]) -> tuple[EntryId, ...]:
    return tuple(entry.id for entry in entries)
