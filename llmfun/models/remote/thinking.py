"""Chooses which of a conversation's signed thinking goes back to the model.

Newer Claude models bind each block to the system prompt, the tools and the messages before it. So each
reply stores a hash of those, and the choice depends on the conversation alone: it holds after a resume, an
undo or a fork, and for each of the agents that share a model.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llmfun.chat import Json, Message, ToolSchema
from llmfun.models.base import Request
from llmfun.models.remote.failures import Failure
from llmfun.models.remote.wire import own_fields

_PREFIX, _AFRESH = "prefixHash", "afresh"
_STALE = re.compile(
    r"(invalid|corrupted).{0,12}signature|signature is not valid|thinking. blocks.*cannot be modified"
    r"|encrypted.content.*could not be|invalid_encrypted_content",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Replay:
    """The messages to send, and the fields to store with the reply to them."""

    messages: list[Message]
    stamp: Json


def replay(request: Request, history: Sequence[Message], *, is_bound: bool, afresh: bool) -> Replay:
    """Leaves out the thinking that the server would refuse. With `afresh`, that is all of it, for good.

    A block also records the one before it. Those that are kept are an unbroken run, since a reply whose
    prefix is unchanged was made with exactly the blocks that are kept before it.
    """
    kept = request.memo.fold(_Kept, history, request.system, tuple(request.tools), is_bound)
    messages = _without_thinking(history) if afresh else list(kept.messages)
    return Replay(messages, {_PREFIX: kept.prefix, _AFRESH: afresh})


def refuses_thinking(failure: Failure) -> bool:
    """Returns True if the server cannot use some thinking that it was sent, such as another account's."""
    return failure.status in (400, 422) and bool(_STALE.search(failure.what))


class _Kept:
    """A conversation, with the thinking that is still valid."""

    def __init__(self, system: str, tools: Sequence[ToolSchema], is_bound: bool) -> None:
        opening = [system, [(tool.name, tool.description, tool.parameters) for tool in tools]]
        self._running = hashlib.sha256(json.dumps(opening).encode()) if is_bound else None
        self.messages: list[Message] = []

    @property
    def prefix(self) -> str | None:
        """The hash of all that has come so far, or None if the model's thinking is not bound to that."""
        return self._running.hexdigest()[:16] if self._running else None

    def extend(self, items: Sequence[Message]) -> None:
        for message in items:
            if own_fields(message).get(_AFRESH):
                self.messages = _without_thinking(self.messages)
            is_stale = self._running and own_fields(message).get(_PREFIX) != self.prefix
            self.messages += _without_thinking([message]) if is_stale else [message]
            if self._running:
                self._running.update(_hashed(message))


def _without_thinking(messages: Sequence[Message]) -> list[Message]:
    return [replace(message, provider=None) if message.provider else message for message in messages]


def _hashed(message: Message) -> bytes:
    texts = [message.role, message.call_id, str(message.ok), message.content]
    texts += (text for call in message.calls for text in (call.id, call.name, call.arguments))
    texts += (image.base64 for image in message.images)
    return f"{list(map(len, texts))}{''.join(texts)}".encode(errors="replace")
