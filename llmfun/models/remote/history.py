"""Reshapes a conversation into one that every server accepts, whichever models wrote it.

Each message depends only on those before it, so an earlier request stays a prefix of later ones.
"""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from llmfun.chat import Message, ToolCall

# Fillers for the places where a server demands a message and the conversation has none.
CONTINUE = Message("user", "Continue.")
ACKNOWLEDGE = Message("assistant", "OK.")
NO_OUTPUT = "(no output)"
UNREADABLE_IMAGE = "[An image of type {} was left out, as you cannot read that type. Convert it to PNG.]"

_PORTABLE_ID = re.compile("[a-zA-Z0-9_-]{1,40}")
_STRICT_ID = re.compile("[a-zA-Z0-9]{9}")
_NOT_IN_NAMES = re.compile("[^a-zA-Z0-9_-]")


class Normalised:
    """Messages that any server accepts. Only those from `origin` keep their provider fields."""

    def __init__(self, origin: str | None, strict: bool, image_types: Collection[str] | None) -> None:
        self._origin, self._strict, self._image_types = origin, strict, image_types
        self._ids = _CallIds(_STRICT_ID if strict else _PORTABLE_ID)
        self._turns: list[Message] = []

    def extend(self, items: Sequence[Message]) -> None:
        for message in items:
            one = _clean(readable(message, self._image_types), self._origin, self._ids)
            if one.content.strip() or one.calls or one.images:
                _add_turn(self._turns, one, self._strict)

    @property
    def messages(self) -> list[Message]:
        return _ended(self._turns)


def readable(message: Message, image_types: Collection[str] | None) -> Message:
    """Returns the message with a note in place of each image that is not of one of the types."""
    if image_types is None or all(image.media_type in image_types for image in message.images):
        return message
    kinds = (image.media_type for image in message.images if image.media_type not in image_types)
    images = tuple(image for image in message.images if image.media_type in image_types)
    content = "\n".join([message.content, *map(UNREADABLE_IMAGE.format, kinds)]).lstrip("\n")
    return replace(message, content=content, images=images)


def alternate(messages: Sequence[Message], *, strict: bool = False) -> list[Message]:
    """Makes the roles alternate, so that the user speaks first and the assistant does not speak last."""
    turns: list[Message] = []
    for message in messages:
        _add_turn(turns, message, strict)
    return _ended(turns)


def _add_turn(turns: list[Message], message: Message, strict: bool) -> None:
    if not turns:
        turns += [message] if message.role == "user" else [CONTINUE, message]
    elif turns[-1].role == message.role != "tool":
        turns[-1] = _merge(turns[-1], message)
    elif strict and (turns[-1].role, message.role) == ("tool", "user"):
        turns += [ACKNOWLEDGE, message]
    else:
        turns.append(message)


def _ended(turns: Sequence[Message]) -> list[Message]:
    return [*turns, CONTINUE] if not turns or turns[-1].role == "assistant" else [*turns]


class _CallIds:
    """Replaces ids that a server would refuse: some models number their calls anew in every reply."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._used: set[str] = set()
        self._latest: dict[str, str] = {}

    def for_call(self, original: str) -> str:
        chosen = original
        while chosen in self._used or not self._pattern.fullmatch(chosen):
            chosen = hashlib.sha256(ascii((chosen, len(self._used))).encode()).hexdigest()[:9]
        self._used.add(chosen)
        self._latest[original] = chosen
        return chosen

    def for_result(self, original: str) -> str:
        return self._latest.get(original, original)


def _clean(message: Message, origin: str | None, ids: _CallIds) -> Message:
    if message.role == "tool":
        call_id, content = ids.for_result(message.call_id), message.content
        if call_id == message.call_id and content.strip():
            return message
        return replace(message, call_id=call_id, content=content if content.strip() else NO_OUTPUT)
    calls = tuple(_acceptable(ids.for_call(call.id), call.name, call.arguments) for call in message.calls)
    provider = message.provider if message.provider and message.provider.origin == origin else None
    if calls == message.calls and provider is message.provider:
        return message
    return replace(message, calls=calls, provider=provider)


def _acceptable(call_id: str, name: str, arguments: str) -> ToolCall:
    """Returns the call with a valid name and arguments."""
    name = _NOT_IN_NAMES.sub("_", name)[:64] or "unnamed"
    return ToolCall(call_id, name, arguments if _is_object(arguments) else "{}")


def _is_object(text: str) -> bool:
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # Refuses NaN and lone surrogates.
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict)


def _merge(first: Message, second: Message) -> Message:
    content = "\n\n".join(text for text in (first.content, second.content) if text)
    return replace(second, content=content, images=first.images + second.images)
