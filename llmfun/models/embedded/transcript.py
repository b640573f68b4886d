"""Lays a request out as the system text and the alternating turns that any chat template accepts."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from llmfun.chat import Message
from llmfun.config.prompts import Prompts
from llmfun.models.base import Request
from llmfun.models.embedded import calls

_Role = Literal["system", "user", "assistant"]
_NUMBERED_LINES = re.compile(r"(?:\d+→.*\n)+")
_CALLED = re.compile(rf"^{calls.MARKER}(.+)", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^\d+→", re.MULTILINE)


@dataclass(frozen=True)
class TemplateMessage:
    role: _Role
    text: str


def transcript(request: Request, prompts: Prompts) -> list[TemplateMessage]:
    turns = _opening(request, prompts)
    for at, message in enumerate(request.messages):
        # Where the rules and the task share a turn, the model needs to see which is which.
        label = "Task: " if at == 0 and turns and turns[-1].role == "user" else ""
        role: _Role = "assistant" if message.role == "assistant" else "user"
        turns.append(TemplateMessage(role, label + _text(message, request)))
    runs = groupby(turns, lambda turn: turn.role)
    return [TemplateMessage(role, "\n\n".join(turn.text for turn in run)) for role, run in runs]


def _opening(request: Request, prompts: Prompts) -> list[TemplateMessage]:
    """The turns before the conversation. What is the same in every project comes first."""
    if not request.tools:
        return [TemplateMessage("system", request.system)] if request.system else []
    example = _example(request, prompts) if request.one_call else []
    # A small model fills in every parameter that it is told of, and then reads a file one line at a time.
    entries = (calls.describe(tool, brief=bool(example)) for tool in request.tools)
    tools = prompts.render("EMBEDDED_TOOLS.md", tools="\n".join(entries))
    if not example:
        return [TemplateMessage("system", f"{tools}\n\n{request.system}".strip())]
    return [TemplateMessage("system", tools), *example, TemplateMessage("user", request.system)]


def _example(request: Request, prompts: Prompts) -> list[TemplateMessage]:
    """A small model learns the form of a call from seeing it. Empty unless it has the example's tools."""
    text = prompts.render("EMBEDDED_EXAMPLE.md")
    if not text or not set(_CALLED.findall(text)) <= {tool.name for tool in request.tools}:
        return []
    return [
        TemplateMessage("assistant" if at % 2 else "user", part)
        for at, part in enumerate(text.split("\n---\n"))
    ]


def _text(message: Message, request: Request) -> str:
    if message.role == "tool":
        content = _without_line_numbers(message.content) if request.one_call else message.content
        return f"{message.tool} {'result' if message.ok else 'FAILED'}:\n{content}"
    parts = [message.content, *(calls.render(call, request.tools) for call in message.calls)]
    return "\n".join(filter(None, parts))


def _without_line_numbers(result: str) -> str:
    """A small model copies best from text that looks just like what it is to write."""
    lines = _NUMBERED_LINES.match(result + "\n")
    if not lines:
        return result
    return calls.fenced(_LINE_NUMBER.sub("", lines[0])) + result[lines.end() - 1 :]
