"""The pieces that a transcript is made of. Their text is raw: whoever shows it makes it printable."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from llmfun.changes.render import Line, Style

CardState = Literal["running", "ok", "failed", "stopped"]
DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}  # By a line's first character.
# The argument that says most about a call, best first.
_SUBJECTS = ("command", "pattern", "path", "query", "name", "topic", "tag")


@dataclass(eq=False, kw_only=True)
class Block:
    version: int = 0  # Grows with each change, so that a view knows what to paint again.
    expanded: bool = False


@dataclass(eq=False)
class Said(Block):
    """A task or a slash command."""

    text: str
    is_command: bool = False


@dataclass(eq=False)
class Answer(Block):
    text: str = ""


@dataclass(eq=False)
class Reasoning(Block):
    text: str = ""
    finished: bool = False


@dataclass(eq=False)
class Note(Block):
    lines: Sequence[Line]


@dataclass(eq=False)
class Card(Block):
    """A tool call. `output` is what a command printed while it ran, and `result` what the model got."""

    tool: str
    arguments: str
    state: CardState = "running"
    output: str = ""
    result: str = ""
    diff: str = ""
    seconds: float | None = None

    @cached_property
    def values(self) -> dict[str, Any]:
        """The parsed arguments. They are empty if the model's are malformed."""
        try:
            values = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return {}
        return values if isinstance(values, dict) else {}

    @property
    def is_command(self) -> bool:
        return self.tool == "executeCommand"

    @property
    def subject(self) -> str:
        for key in _SUBJECTS:
            if value := self.values.get(key):
                return " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return "" if self.arguments.strip() == "{}" else self.arguments

    def finish(self, result: str, *, ok: bool, diff: str = "", seconds: float | None = None) -> None:
        """To the model a command that exits with 1 is a good result, but the user wants it to stand out."""
        succeeded = ok and (not self.is_command or result.startswith("Exit code 0."))
        self.state = "ok" if succeeded else "failed"
        self.result, self.diff, self.seconds = result, diff, seconds
