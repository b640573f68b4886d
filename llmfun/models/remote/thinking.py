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

from llmfun.chat import Json, Message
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
    restarts = (at for at, message in enumerate(history) if own_fields(message).get(_AFRESH))
    start = len(history) if afresh else max(restarts, default=0)
    prefixes = _prefixes(request, history) if is_bound else []

    def is_stale(at: int, message: Message) -> bool:
        return at < start or (is_bound and own_fields(message).get(_PREFIX) != prefixes[at])

    messages = [
        replace(message, provider=None) if message.provider and is_stale(at, message) else message
        for at, message in enumerate(history)
    ]
    return Replay(messages, {_PREFIX: prefixes[-1] if is_bound else None, _AFRESH: afresh})


def refuses_thinking(failure: Failure) -> bool:
    """Returns True if the server cannot use some thinking that it was sent, such as another account's."""
    return failure.status in (400, 422) and bool(_STALE.search(failure.what))


def _prefixes(request: Request, history: Sequence[Message]) -> list[str]:
    """Returns a hash of all that precedes each message, and then one of the whole request."""
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    running = hashlib.sha256(json.dumps([request.system, tools]).encode())
    hashes = [running.hexdigest()[:16]]
    for message in history:
        texts = [message.role, message.call_id, str(message.ok), message.content]
        texts += (text for call in message.calls for text in (call.id, call.name, call.arguments))
        texts += (image.base64 for image in message.images)
        running.update(f"{list(map(len, texts))}{''.join(texts)}".encode(errors="replace"))
        hashes.append(running.hexdigest()[:16])
    return hashes
