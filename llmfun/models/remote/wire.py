"""What the three wire protocols share: the settings of a request, and a reply while it arrives."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llmfun.chat import Json, Message, ProviderState, ToolCall, Usage
from llmfun.config.prompts import Prompts
from llmfun.config.sections.models import ModelConfig
from llmfun.events import Emit, ReasoningDelta, TextDelta
from llmfun.models.base import Request
from llmfun.models.remote.call_pieces import DraftCall
from llmfun.models.remote.dialect import Dialect
from llmfun.models.remote.endings import is_cut_off

Body = dict[str, Any]
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


@dataclass(frozen=True)
class ModelTarget:
    """The model that a request is for. `max_tokens` is None where the server may choose."""

    name: str
    settings: ModelConfig
    dialect: Dialect
    max_tokens: int | None
    reply_tokens: int
    prompts: Prompts
    effort: str | None  # One of the dialect's levels, or None to leave it to the server.
    thinks: bool  # Whether the model is expected to think.

    @property
    def wants_summary(self) -> bool:
        return self.thinks and self.dialect.summaries


class Attempt(ABC):
    """One attempt in one protocol: it writes the request's body, and gathers the reply from its events."""

    def __init__(self, target: ModelTarget, request: Request, emit: Emit) -> None:
        self.target = target
        self.request = request
        self.emit = emit
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[DraftCall] = []
        self.usage = Usage()
        self.cache_writes = 0
        self.complete = False
        self.cut_off = False
        self.stamp: Json = {}  # Stored among the reply's provider fields.

    @abstractmethod
    def body(self, history: Sequence[Message]) -> Body:
        """Returns the request's body. Fields that are None will be left out."""

    @abstractmethod
    def read(self, event: Json) -> bool:
        """Adds an event to the reply. Returns True if it was the stream's last."""

    @abstractmethod
    def provider_fields(self) -> Body:
        """Returns the provider's fields to send back with this reply in later requests, except empty ones."""

    def add_text(self, text: str | None) -> None:
        if text:
            self.text.append(_checked(text))
            self.emit(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self.reasoning.append(_checked(text))
            self.emit(ReasoningDelta(text))

    def end(self, reason: str) -> None:
        """Takes the server's reason for ending the reply. Raises `Failure` unless the reply can be used."""
        self.cut_off |= is_cut_off(reason)
        self.complete = True

    def message(self, origin: str) -> Message:
        calls: dict[str, ToolCall] = {}
        for call in self.calls[:1] if self.request.one_call else self.calls:
            call_id = str(call.id) if call.id and str(call.id) not in calls else secrets.token_hex(5)[:9]
            calls[call_id] = ToolCall(call_id, _joined([call.name]), _joined([call.text]))
        fields = {key: value for key, value in {**self.provider_fields(), **self.stamp}.items() if value}
        return Message(
            "assistant",
            _joined(self.text),
            _joined(self.reasoning),
            tuple(calls.values()),
            provider=ProviderState(origin, fields) if fields else None,
        )


def own_fields(message: Message) -> Json:
    return message.provider.fields if message.provider else {}


def count(usage: Json | None, key: str) -> int:
    return max(0, int((usage or {}).get(key) or 0))


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"text is a {type(text).__name__}")
    return text


def _joined(pieces: Sequence[str]) -> str:
    """Joins streamed pieces, and mends any surrogate pair that the server split between two of them."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
