"""The values that a conversation is made of, independent of any provider."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NewType

SessionId = NewType("SessionId", str)
TurnId = NewType("TurnId", int)
EntryId = NewType("EntryId", int)

Json = Mapping[str, Any]
Role = Literal["user", "assistant", "tool"]
# Who wrote an entry: the user, the model, a tool, the harness, compaction, or a memory agent.
EntryKind = Literal["task", "reply", "result", "nudge", "summary", "memory"]


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: Json

    @property
    def signature(self) -> str:
        """Such as `readFile(path, offset?)`."""
        required = self.parameters.get("required", ())
        names = (name if name in required else f"{name}?" for name in self.parameters.get("properties", ()))
        return f"{self.name}({', '.join(names)})"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call from the model. `arguments` is the raw text, so it may be empty or malformed."""

    id: str
    name: str
    arguments: str


def parse_arguments(text: str) -> dict[str, Any]:
    """Returns a call's arguments by name, or {} if the model sent malformed ones."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return values if isinstance(values, dict) else {}


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    base64: str

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass(frozen=True, slots=True)
class ProviderState:
    """Opaque fields, such as reasoning signatures, that go back only to the endpoint named by `origin`."""

    origin: str
    fields: Json


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    images: tuple[Image, ...] = ()
    provider: ProviderState | None = None
    # The last three describe a tool result.
    call_id: str = ""
    tool: str = ""
    ok: bool = True


@dataclass(frozen=True, slots=True)
class Entry:
    """A message as a chat session stores it. Ids grow, and are never used twice."""

    id: EntryId
    turn: TurnId
    kind: EntryKind
    message: Message
    time: float = 0.0
    notes: Json = field(default_factory=dict)

    @property
    def answer(self) -> str:
        """The answer that the model gave through `taskDone`, if this is that call's result."""
        return str(self.notes.get("answer") or "")


@dataclass(frozen=True, slots=True)
class Usage:
    """What requests consumed. `input_tokens` includes `cached_tokens`, and `cost` is in US dollars."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
        )


@dataclass(frozen=True, slots=True)
class Utterance:
    entry: EntryId
    turn: TurnId
    role: Role
    text: str


def dialogue_view(entries: Iterable[Entry]) -> list[Utterance]:
    """Returns what the user and the model said to each other: no nudges, summaries or tool traffic."""
    said = []
    for entry in entries:
        if entry.kind in ("task", "reply") and entry.message.content.strip():
            said.append(Utterance(entry.id, entry.turn, entry.message.role, entry.message.content))
        elif entry.kind == "result" and entry.answer:
            said.append(Utterance(entry.id, entry.turn, "assistant", entry.answer))
    return said


def reasoning_view(entries: Iterable[Entry]) -> list[Utterance]:
    return [
        Utterance(entry.id, entry.turn, "assistant", entry.message.reasoning)
        for entry in entries
        if entry.kind == "reply" and entry.message.reasoning.strip()
    ]
