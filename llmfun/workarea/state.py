"""One agent's base and head, with the history that undo needs. It changes only by applying steps."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from llmfun.workarea.snapshot import Delta, Edit, Entry, decode, encode, update


class Match(NamedTuple):
    """The workarea that holds `token` was equal to this version of head."""

    token: str
    version: int


@dataclass
class Step:
    """One atomic change to the state. In the mappings, None removes the key."""

    base: Delta = field(default_factory=dict)
    head: Delta = field(default_factory=dict)
    turn: int | None = None  # The turn whose undo reverses this move of head.
    conflicts: Mapping[str, str | None] = field(default_factory=dict)
    left_out: Mapping[str, str | None] = field(default_factory=dict)
    matches: Mapping[str, Match | None] = field(default_factory=dict)
    withheld: Mapping[str, str] | None = None
    private: tuple[str, ...] = ()
    tracked: Mapping[str, bool | None] = field(default_factory=dict)
    forked: bool = False
    in_place: bool | None = None
    began: int | None = None
    undone: int | None = None

    @property
    def new_conflicts(self) -> tuple[str, ...]:
        return tuple(sorted(path for path, beside in self.conflicts.items() if beside is not None))

    def encode(self) -> bytes:
        values = {item.name: getattr(self, item.name) for item in fields(self)[2:]}
        facts: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
        facts["same"] = self.head is self.base
        return (
            json.dumps(facts).encode()
            + b"\n"
            + encode(self.base)
            + encode({} if facts["same"] else self.head)
        )

    @classmethod
    def decode(cls, data: bytes) -> "Step":
        end = data.index(b"\n")
        facts = json.loads(data[:end])
        base, end = decode(data, end + 1)
        return cls(base, base if facts.pop("same") else decode(data, end)[0], **facts)


class Move(NamedTuple):
    old: Delta
    new: Delta
    turn: int | None


@dataclass
class State:
    base: dict[str, Entry] = field(default_factory=dict)
    head: dict[str, Entry] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    moves: list[Move] = field(default_factory=list)
    base_version: int = 0
    conflicts: dict[str, str] = field(default_factory=dict)  # With the path of the other version, if any.
    left_out: dict[str, str] = field(default_factory=dict)  # In a workarea but not in head, and why.
    withheld: Mapping[str, str] = field(default_factory=dict)  # In the project but not in base, and why.
    matches: dict[str, Match] = field(default_factory=dict)  # By image.
    tracked: dict[str, bool] = field(default_factory=dict)  # Images whose every checkpoint is on record.
    private: set[str] = field(default_factory=set)
    forked: bool = False
    in_place: bool = False
    in_place_turns: set[int] = field(default_factory=set)
    last_turn: int | None = None
    undone: set[int] = field(default_factory=set)

    @property
    def version(self) -> int:
        return len(self.moves)

    def edits(self) -> dict[str, Edit]:
        return {path: Edit(self.base.get(path), self.head.get(path)) for path in sorted(self.changed)}

    def at(self, version: int) -> dict[str, Entry | None]:
        """The delta that takes head back to an earlier version."""
        delta: dict[str, Entry | None] = {}
        for move in reversed(self.moves[version:]):
            delta.update({path: move.old.get(path) for path in move.new})
        return delta

    def apply(self, step: Step) -> None:
        if step.head:
            old = {path: self.head[path] for path in step.head if path in self.head}
            self.moves.append(Move(old, step.head, step.turn))
        update(self.base, step.base)
        update(self.head, step.head)
        self.base_version += bool(step.base)
        for delta in (step.head,) if step.head is step.base else (step.base, step.head):
            self.changed.difference_update(delta)
            self.changed.update(path for path in delta if self.base.get(path) != self.head.get(path))
        self._apply_facts(step)

    def _apply_facts(self, step: Step) -> None:
        _set(self.conflicts, step.conflicts)
        _set(self.left_out, step.left_out)
        _set(self.matches, {image: match and Match(*match) for image, match in step.matches.items()})
        _set(self.tracked, step.tracked)
        self.private.update(step.private)
        self.forked |= step.forked
        if step.withheld is not None:
            self.withheld = step.withheld
        if step.in_place is not None:
            self.in_place = step.in_place
        if step.began is not None:
            self.last_turn = step.began
            self.in_place_turns.update([step.began] if self.in_place else [])
        if step.undone is not None:
            self.undone.add(step.undone)


def _set(target: dict[str, Any], values: Mapping[str, object]) -> None:
    for key, value in values.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value
