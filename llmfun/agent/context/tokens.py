"""How full the model's window is: estimates, corrected by what the server reports."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from llmfun.chat import Entry, Message, ToolSchema
from llmfun.models.memo import Memo
from llmfun.text import size_of

BYTES_PER_TOKEN = 3
_MESSAGE_TOKENS = 6
_IMAGE_TOKENS = 1200
_LEAST_SCALE, _MOST_SCALE = 0.5, 4.0


@dataclass(frozen=True)
class ContextReport:
    """Tokens by section: system, tools, skills, memory and conversation."""

    sections: dict[str, int]
    window: int
    reply_tokens: int

    @property
    def total(self) -> int:
        return sum(self.sections.values())


@lru_cache(maxsize=256)
def estimate_text(text: str) -> int:
    return size_of(text) // BYTES_PER_TOKEN


def estimate_message(message: Message) -> int:
    texts = (message.content, message.reasoning, *(call.name + call.arguments for call in message.calls))
    size = sum(size_of(text) for text in texts)
    frames = 1 + len(message.calls)
    return size // BYTES_PER_TOKEN + _MESSAGE_TOKENS * frames + _IMAGE_TOKENS * len(message.images)


def estimate_tools(tools: Iterable[ToolSchema]) -> int:
    return sum(
        estimate_text(json.dumps([tool.name, tool.description, tool.parameters])) + 20 for tool in tools
    )


class _Total:
    tokens = 0

    def extend(self, items: Sequence[Entry]) -> None:
        self.tokens += sum(estimate_message(entry.message) for entry in items)


class TokenCounter:
    def __init__(self) -> None:
        self.window = 0
        self.reply_tokens = 0
        self._scale = 1.0
        self._memo = Memo()

    @property
    def limit(self) -> int:
        """The most tokens that a request may hold."""
        return self.window - self.reply_tokens

    def resize(self, window: int, reply_tokens: int) -> bool:
        """Sets the window's size. Returns True if it changed."""
        changed = (window, reply_tokens) != (self.window, self.reply_tokens)
        self.window, self.reply_tokens = window, reply_tokens
        return changed

    def scaled(self, estimate: int) -> int:
        return round(estimate * self._scale)

    def bytes_in(self, tokens: float) -> int:
        return int(tokens / self._scale * BYTES_PER_TOKEN)

    def count(self, entries: Iterable[Entry]) -> int:
        return self.scaled(sum(estimate_message(entry.message) for entry in entries))

    def count_context(self, context: Sequence[Entry]) -> int:
        """Counts a whole prompt's entries, in a time that follows those added since the last call."""
        return self.scaled(self._memo.fold(_Total, context).tokens)

    def correct(self, counted: int, reported: int) -> None:
        """Calibrates the estimates, given that a request estimated at `counted` tokens had `reported`."""
        if counted and reported:
            self._scale = min(max(self._scale * reported / counted, _LEAST_SCALE), _MOST_SCALE)

    def overflowed(self, counted: int) -> None:
        """Raises the estimates, given that a request estimated at `counted` tokens did not fit."""
        if counted < self.limit:
            self.correct(counted, min(self.limit, counted * 3 // 2))
