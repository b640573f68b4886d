"""The state of an agent's changes, and the records that each make one change to it."""

import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple, TypeVar

from llmfun.changes.snapshot import (
    Delta,
    Edit,
    Edits,
    TreeEntry,
    decode,
    encode,
    entry_text,
    parse_entry,
    update,
)
from llmfun.changes.storage import Damaged
from llmfun.changes.work import FileVersion, GitPosition, Layer
from llmfun.project.paths import folders_of

ValueT = TypeVar("ValueT")


class Match(NamedTuple):
    """Records that the workarea marked with `token` was equal to this version of head."""

    token: str
    version: int


class Move(NamedTuple):
    """One change of head, with the entries that it replaced, so that it can be reversed."""

    old: Delta
    new: Delta
    turn: int | None  # None for what undo never reverses, such as the user's edits.
    resolved: Mapping[str, str]  # The conflicts that it ended.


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

    # What becomes of the unapplied work. An "edit" adds layers to it, and a "rebase" only shows it on another
    # base. With neither, the work on each path in the record starts afresh from base and head.
    cause: Literal["edit", "rebase"] | None = None
    merged: Edits = field(default_factory=dict)  # The edits, as they were made, that head took by a merge.
    reverted: tuple[str, ...] = ()  # The paths that lose the layers of the turn `undone`.
    committed: tuple[str, ...] = ()  # The paths whose work the user has committed, or put in the project.
    discarded: Mapping[str, bool | None] = field(default_factory=dict)
    position: GitPosition | None = None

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
        facts["merged"] = {path: list(map(entry_text, edit)) for path, edit in self.merged.items()}
        shared = self.head is self.base
        line = json.dumps({**facts, "same": shared}).encode()
        return b"".join((line, b"\n", encode(self.base), encode({} if shared else self.head)))

    @classmethod
    def decode(cls, data: bytes) -> "LogRecord":
        try:
            line_end = data.index(b"\n")
            facts = json.loads(data[:line_end])
            facts["matches"] = {image: pair and Match(*pair) for image, pair in facts["matches"].items()}
            merged = facts.get("merged", {})
            facts["merged"] = {path: Edit(*map(parse_entry, edit)) for path, edit in merged.items()}
            facts["position"] = facts.get("position") and GitPosition(*facts["position"])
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
    position: GitPosition = field(default_factory=GitPosition)  # The checkout's, when base was taken.

    # The edits that are neither applied nor discarded, oldest first. Head is base plus these. A path stays
    # here while the project happens to hold the same edit, though it is not in `changed` then.
    work: dict[str, tuple[Layer, ...]] = field(default_factory=dict)

    # Paths that need special handling.
    conflicts: dict[str, str] = field(default_factory=dict)  # With the path of the other version, if any.
    had_conflicts: bool = False  # If so, the agent may have copied markers to any file.
    discarded: dict[str, bool] = field(default_factory=dict)  # A workarea may still hold their edits.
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
    _head_folders: set[str] | None = field(default=None, compare=False, repr=False)

    @property
    def version(self) -> int:
        """How often head has changed."""
        return len(self.moves)

    @property
    def rules_version(self) -> tuple[int, int]:
        """A value that changes whenever the ignore rules may have changed."""
        return self.base_version, len(self.private)

    def head_folders(self) -> set[str]:
        """Returns head's folders, and some that it once had. Only the first call goes through all paths."""
        if self._head_folders is None:
            self._head_folders = folders_of(self.head)
        return self._head_folders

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

    def work_entries(self) -> Iterator[TreeEntry | None]:
        """Yields every version of a file that the unapplied work refers to."""
        for layers in self.work.values():
            for layer in layers:
                yield from (layer.base, *layer.edit, layer.result.entry, layer.result.other)

    def revertible(self, turn: int) -> set[str]:
        """Returns the paths whose topmost layers are all that the turn did to them."""
        first: dict[str, int] = {}
        for version, move in reversed(list(enumerate(self.moves))):
            if move.turn == turn:
                first |= dict.fromkeys(move.new, version)

        def is_on_top(path: str, layers: tuple[Layer, ...]) -> bool:
            own = tuple(layer for layer in layers if layer.turn == turn)
            return bool(own) and own[0].since <= first.get(path, self.version) and layers[-len(own) :] == own

        return {path for path, layers in self.work.items() if is_on_top(path, layers)}

    def after(self, record: LogRecord) -> "ChangeState":
        """Returns a copy with the record applied, and leaves this state as it is."""
        state = ChangeState(**{item.name: copy(getattr(self, item.name)) for item in fields(self)})
        state.apply(record)
        return state

    def apply(self, record: LogRecord) -> None:
        self.position = record.position or self.position
        if record.cause == "edit":
            self._add_layers(record)
        if record.head:
            old = {path: self.head[path] for path in record.head if path in self.head}
            ended = (path for path, beside in record.conflicts.items() if beside is None)
            resolved = {path: self.conflicts[path] for path in ended if path in self.conflicts}
            self.moves.append(Move(old, record.head, record.turn, resolved))
        if record.base:
            self.base_version += 1
        self._move_snapshots(record)

        _lay_over(self.conflicts, record.conflicts)
        self.had_conflicts |= bool(self.conflicts)
        if record.cause == "rebase":
            self._revise_layers(record)
        elif not record.cause:
            self._restart_layers(record)
        _lay_over(self.discarded, record.discarded)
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

    def _move_snapshots(self, record: LogRecord) -> None:
        update(self.base, record.base)
        update(self.head, record.head)
        if self._head_folders is not None:
            self._head_folders |= folders_of(record.head)
        if record.head is record.base:
            self.changed.difference_update(record.base)
            return
        for paths in (record.base, record.head):
            self.changed.difference_update(paths)
            self.changed.update(path for path in paths if self.base.get(path) != self.head.get(path))

    def _add_layers(self, record: LogRecord) -> None:
        """Call it before head moves. A `.conflict` file counts as part of its conflict's path."""
        pairs = (*self.conflicts.items(), *record.conflicts.items())
        owners = {beside: path for path, beside in pairs if beside}

        def new(path: str) -> TreeEntry | None:
            return record.head.get(path, self.head.get(path))

        for path in {owners.get(each, each) for each in (*record.head, *record.conflicts)}:
            beside = record.conflicts.get(path, self.conflicts.get(path))
            layer = Layer(
                self.base.get(path),
                record.merged.get(path) or Edit(self.head.get(path), new(path)),
                FileVersion(new(path), beside is not None, new(beside) if beside else None),
                self.position,
                self.version,
                record.turn,
                supersedes=beside is None and path in self.conflicts,
            )
            layers = self.work.get(path, ())
            if layers and layers[-1].turn == layer.turn and layers[-1].is_continued_by(layer):
                layers, layer = layers[:-1], layers[-1].joined(layer)
            self.work[path] = (*layers, layer)
            # Nothing is left of an edit that the agent took back in the same turn.
            if not layers and layer.edit.old == layer.base and layer.result == FileVersion(layer.base):
                del self.work[path]

    def _revise_layers(self, record: LogRecord) -> None:
        for path in record.reverted:
            if layers := tuple(layer for layer in self.work.pop(path) if layer.turn != record.undone):
                self.work[path] = layers
        for path in record.committed:
            self.work[path] += (self._whole_layer(path)._replace(supersedes=True, follows_take=True),)

    def _restart_layers(self, record: LogRecord) -> None:
        if not (record.base or record.head or record.conflicts):
            return
        besides = set(self.conflicts.values())
        for path in {*self.work, *self.changed, *self.conflicts}:
            if path in record.base or path in record.head or path in record.conflicts:
                self.work.pop(path, None)
                if (path in self.changed or path in self.conflicts) and path not in besides:
                    self.work[path] = (self._whole_layer(path),)

    def _whole_layer(self, path: str) -> Layer:
        base, head = self.base.get(path), self.head.get(path)
        result = FileVersion(head, path in self.conflicts, self.head.get(self.conflicts.get(path, "")))
        return Layer(base, Edit(base, head), result, self.position, self.version)


def _lay_over(target: dict[str, ValueT], values: Mapping[str, ValueT | None]) -> None:
    for key, value in values.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value
