"""Separates a leading `<think>` block from a reply, for servers that leave reasoning in the text."""

from typing import Literal

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags:
    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "gap", "text"] = "start"
        self._held = ""

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the text that are certain so far. What may be part of a tag is held back."""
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
        if text.lstrip().startswith(OPEN):
            self._state = "thinking"
            return text.lstrip().removeprefix(OPEN)
        if OPEN.startswith(text.lstrip()):
            self._held = text
            return ""
        self._state = "text"
        return text

    def _think(self, text: str) -> tuple[str, str]:
        reasoning, closed, rest = text.partition(CLOSE)
        if closed:
            self._state = "gap"
            return reasoning, rest
        start = text.rfind("<")
        if start >= 0 and CLOSE.startswith(text[start:]):
            reasoning, self._held = text[:start], text[start:]
        return reasoning, ""
