"""Turns a request into a prompt: first into alternating turns, then through the model's chat template.

The template runs in Jinja's sandbox, and only it can write special tokens.
"""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from llmfun.chat import Message
from llmfun.config.prompts import Prompts
from llmfun.errors import ModelError
from llmfun.models.base import Request
from llmfun.models.embedded import calls

_Role = Literal["system", "user", "assistant"]
_NUMBERED_LINES = re.compile(r"(?:\d+→.*\n)+")
_CALLED = re.compile(rf"^{calls.MARKER}(.+)", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^\d+→", re.MULTILINE)

# A Unicode noncharacter. It marks where a special token's text is cut in two, and is never tokenized.
_CUT = "\ufdd0"
_TRAINING_TAG = re.compile(r"(\{%-?)\s*(end)?generation\s*(-?%\})")


@dataclass(frozen=True)
class TemplateMessage:
    role: _Role
    text: str


def transcript(request: Request, prompts: Prompts) -> list[TemplateMessage]:
    turns = _opening(request, prompts)
    for at, message in enumerate(request.messages):
        # If the system prompt and the task share a user turn, label the task so the model can find it.
        label = "Task: " if at == 0 and turns and turns[-1].role == "user" else ""
        role: _Role = "assistant" if message.role == "assistant" else "user"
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


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Iterable[str], bos: str, eos: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(
            bos_token=bos, eos_token=eos, raise_exception=_refuse, strftime_now=time.strftime
        )
        try:
            self._template = environment.from_string(_TRAINING_TAG.sub(_plain_block, source))
        except TemplateError as error:
            raise _unusable(error) from error
        texts = [re.escape(text) for text in special_tokens if len(text) > 1 and text.strip()]
        self._special_start = re.compile(f"(?={'|'.join(texts) or '(?!)'}).", re.DOTALL)
        self._takes_system = self._shows_system()

    def pieces(self, turns: Sequence[TemplateMessage]) -> list[str]:
        """Renders the prompt in pieces to tokenize separately, so no message can form a special token."""
        if not self._takes_system and len(turns) > 1 and turns[0].role == "system":
            turns = [TemplateMessage("user", f"{turns[0].text}\n\n{turns[1].text}"), *turns[2:]]
        return self._render(turns).split(_CUT)

    def _shows_system(self) -> bool:
        """Returns True if the template renders a system turn. Some refuse one, and some drop it."""
        try:
            return "sample-rule" in self._render(
                [TemplateMessage("system", "sample-rule"), TemplateMessage("user", "Hello")]
            )
        except ModelError:
            return False

    def _render(self, turns: Sequence[TemplateMessage]) -> str:
        messages = [{"role": turn.role, "content": self._disarmed(turn.text)} for turn in turns]
        try:
            return self._template.render(messages=messages, add_generation_prompt=True, enable_thinking=False)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise _unusable(error) from error

    def _disarmed(self, text: str) -> str:
        return self._special_start.sub(rf"\g<0>{_CUT}", text.replace(_CUT, "\ufffd"))


def _plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]} {'endif' if tag[2] else 'if true'} {tag[3]}"


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _unusable(error: Exception) -> ModelError:
    return ModelError(f"The model's chat template failed: {error}. Use another model, or another GGUF of it.")
