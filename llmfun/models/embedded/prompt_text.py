"""Turns a request into the alternating turns that a chat template takes."""

import re
from itertools import groupby

from llmfun.chat import Message
from llmfun.config.prompts import Prompts
from llmfun.models.base import Request
from llmfun.models.embedded import calls
from llmfun.models.embedded.template import Role, TemplateMessage

_NUMBERED_LINES = re.compile(r"(?:\d+→.*\n)+")
_CALLED = re.compile(rf"^{calls.MARKER}(.+)", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^\d+→", re.MULTILINE)


def transcript(request: Request, prompts: Prompts) -> list[TemplateMessage]:
    turns = _opening(request, prompts)
    for at, message in enumerate(request.messages):
        # If the system prompt and the task share a user turn, label the task so the model can find it.
        label = "Task: " if at == 0 and turns and turns[-1].role == "user" else ""
        role: Role = "assistant" if message.role == "assistant" else "user"
        turns.append(TemplateMessage(role, label + _text(message, request)))
    runs = groupby(turns, lambda turn: turn.role)
    return [TemplateMessage(role, "\n\n".join(turn.text for turn in run)) for role, run in runs]


def _opening(request: Request, prompts: Prompts) -> list[TemplateMessage]:
    """Returns the turns before the conversation. What is the same in every project comes first."""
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
    """Returns the example that teaches a small model to call tools, or [] if it uses a tool not offered."""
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
    """Strips line numbers and fences the lines, as a small model copies best from the format it writes."""
    lines = _NUMBERED_LINES.match(result + "\n")
    if not lines:
        return result
    return calls.fenced(_LINE_NUMBER.sub("", lines[0])) + result[lines.end() - 1 :]
