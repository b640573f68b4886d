"""Writes a request's body as JSON. The messages that an earlier request had are not written again."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llmfun.chat import Json, Message
from llmfun.models.memo import Memo

# Gives messages their wire format. It may join neighbours, but never a reply with what precedes it.
Render = Callable[..., list[dict[str, Any]]]


def encode(body: Json) -> bytes:
    """Encodes a request's body. Bytes in one of its lists are items that are encoded already."""
    fields = ([_json(key), b":", *_pieces(value)] for key, value in body.items())
    return b"".join([b"{", *_with_commas(fields), b"}"])  # A long conversation is copied only here.


def rendered(history: Sequence[Message], memo: Memo, render: Render, *settings: object) -> list[Any]:
    """Returns `render(history, *settings)`, with one item of bytes in place of its settled middle.

    What precedes the first reply stays as it is, and so does all from the last but one, for cache marks.
    """
    backwards = (at for at in reversed(range(len(history))) if history[at].role == "assistant")
    _, end = next(backwards, 0), next(backwards, 0)
    start = next((at for at in range(end) if history[at].role == "assistant"), None)
    if start is None:
        return render(history, *settings)
    middle = memo.fold(_Encoded, history[start : end + 1], render, settings)
    return [*render(history[:start], *settings), middle.content, *render(history[end:], *settings)]


class _Encoded:
    """All but the last of its messages. That one is a reply, which nothing before it can join."""

    def __init__(self, render: Render, settings: tuple[object, ...]) -> None:
        self._render, self._settings, self.content = render, settings, b""
        self._last: list[Message] = []

    def extend(self, items: Sequence[Message]) -> None:
        pending = [*self._last, *items]
        self._last = [pending.pop()]
        parts = (self.content, _json(self._render(pending, *self._settings))[1:-1])
        self.content = b",".join(filter(None, parts))


def _pieces(value: Any) -> list[bytes]:
    if isinstance(value, list) and any(isinstance(item, bytes) for item in value):
        return [
            b"[",
            *_with_commas([item if isinstance(item, bytes) else _json(item)] for item in value),
            b"]",
        ]
    return [_json(value)]


def _with_commas(parts: Iterable[list[bytes]]) -> list[bytes]:
    return [piece for part in parts for piece in (b",", *part)][1:]


def _json(value: Any) -> bytes:
    """A lone surrogate becomes `?`, because servers reject its JSON escape."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
