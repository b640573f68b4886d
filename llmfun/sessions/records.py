"""The lines of `history.jsonl`, and their JSON form."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from llmfun.chat import Entry, EntryId, TurnId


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
    """A compaction: `evicted` entries leave the prompt, `trimmed` ones lose their text, `summary` leads."""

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


@cache
def _adapter() -> TypeAdapter[HistoryRecord]:
    return TypeAdapter(Annotated[HistoryRecord, Field(discriminator="type")])


def encode(record: HistoryRecord) -> bytes:
    # The standard library writes and reads the lone surrogates of undecodable names, which pydantic refuses.
    body = _adapter().dump_python(record, exclude_defaults=True)
    return json.dumps({"type": record.type, **body}, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> HistoryRecord | None:
    """Parses a line. Returns None if it is damaged."""
    try:
        return _adapter().validate_python(json.loads(line))
    except (ValueError, RecursionError):
        return None
