"""Finds the reasoning that a server left in a reply's text."""

import re
from typing import Literal

_OPENINGS = ("<think>", "<thought>")  # The second is Gemini's.
# A tag in quotes, or between the words of a sentence, is being talked about.
_UNQUOTED_CLOSE = re.compile(r"""(?<![`'"( ])</think>(?![`'"])|(?<= )</think>(?=\n)""")


class ThinkTags:
    """Separates a leading `<think>` block from a reply while it streams."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "gap", "text"] = "start"
        self._held = self._closing = ""

    @property
    def has_opened(self) -> bool:
        return bool(self._closing)

    def feed(self, piece: str) -> tuple[str, str]:
        """Returns the new reasoning and text. What may be the start of a tag is held back."""
        rest, self._held, reasoning = self._held + piece, "", ""
        if self._state == "start":
            rest = self._open(rest)
        if self._state == "thinking":
            reasoning, rest = self._think(rest)
        if self._state == "gap" and (rest := rest.lstrip()):
            self._state = "text"
        return reasoning, rest

    def close(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "thinking" else ("", held)

    def _open(self, text: str) -> str:
        start = text.lstrip()
        if tag := next((tag for tag in _OPENINGS if start.startswith(tag)), None):
            self._state, self._closing = "thinking", tag.replace("<", "</")
            return start.removeprefix(tag)
        if any(tag.startswith(start) for tag in _OPENINGS):
            self._held = text
            return ""
        self._state = "text"
        return text

    def _think(self, text: str) -> tuple[str, str]:
        reasoning, closed, rest = text.partition(self._closing)
        if closed:
            self._state = "gap"
            return reasoning, rest
        start = text.rfind("<")
        if start >= 0 and self._closing.startswith(text[start:]):
            reasoning, self._held = text[:start], text[start:]
        return reasoning, ""


def split_unopened(text: str) -> tuple[str, str]:
    """Returns the reasoning and the answer of a whole reply, whose template put `<think>` in the prompt."""
    close = _UNQUOTED_CLOSE.search(text)
    if not close:
        return "", text
    before = text[: close.start()]
    is_code = before.count("```") % 2 or (text.lstrip().startswith('{"') and text.rstrip().endswith("}"))
    if is_code or "<think>" in before:
        return "", text
    return before.strip(), text[close.end() :].lstrip()
