"""The blocks that make up a transcript. Their text is raw, so a front end must escape it for display."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from llmfun.changes.reviewing.render import Line, Style
from llmfun.chat import parse_arguments
from llmfun.text import size_of
from llmfun.tools.command_output import EVENT_BYTES, TOTAL_BYTES, without_heading

CardState = Literal["running", "ok", "failed", "stopped", "ended"]  # "ended": no exit code is on record.
DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}  # By a line's first character.
# The arguments that can summarise a call in its heading, in order of preference.
_SUBJECTS = ("command", "pattern", "path", "query", "name", "topic", "tag")


@dataclass(eq=False, kw_only=True)
class Block:
    version: int = 0  # Grows with each change, so that a view knows what to paint again.
    expanded: bool = False


@dataclass(eq=False)
class Said(Block):
    """What the user typed: a task or a slash command."""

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
    exit_code: int | None = None  # Only for a command that ran to its end.
    has_gaps: bool = False  # True if some of the output never arrived.

    @cached_property
    def values(self) -> dict[str, Any]:
        return parse_arguments(self.arguments)

    @property
    def is_command(self) -> bool:
        return self.tool == "executeCommand"

    @property
    def subject(self) -> str:
        for key in _SUBJECTS:
            if value := self.values.get(key):
                return " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return "" if self.arguments.strip() == "{}" else self.arguments

    @property
    def shown_output(self) -> str:
        """A command's output so far or, once it has ended, the result that the model got."""
        text = self.result or self.output
        return text if self.exit_code is None else without_heading(text, self.exit_code)

    def add_output(self, text: str) -> None:
        self.output += text
        # A piece exceeds the limit only if it was truncated and had a marker added.
        self.has_gaps |= size_of(text) > EVENT_BYTES or size_of(self.output) >= TOTAL_BYTES

    def finish(self, result: str, *, ok: bool, exit_code: int | None = None, diff: str = "") -> None:
        """Records the result. A command that exits with 1 is `ok` to the model, but failed to the user."""
        self.result, self.diff, self.exit_code = result, diff, exit_code if ok else None
        if not ok or (self.is_command and exit_code):
            self.state = "failed"
        else:
            self.state = "ended" if self.is_command and exit_code is None else "ok"
