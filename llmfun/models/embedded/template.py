"""Frames turns with the model's own chat template.

The template runs in Jinja's sandbox, and only it can write special tokens.
"""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from llmfun.errors import ModelError

Role = Literal["system", "user", "assistant"]

# Unicode noncharacters, which are never tokenized.
_CUT = "\ufdd0"  # Where the text is cut in two, so that no token spans the place.
_REPLY = "\ufdd1"  # Where an earlier reply begins.
_MARKS = re.compile(f"[{_CUT}{_REPLY}]")
# SmolLM3's template obeys these anywhere in the system text and removes them, even from `src/thinker.py`.
_SWITCHES = ("/think", "/no_think", "/system_override")
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
_TRAINING_TAG = re.compile(r"(\{%-?)\s*(end)?generation\s*(-?%\})")


@dataclass(frozen=True)
class TemplateMessage:
    role: Role
    text: str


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
        texts += [switch for switch in _SWITCHES if switch in source]
        self._special_start = re.compile(f"(?={'|'.join(texts) or '(?!)'}).", re.DOTALL)
        self._takes_system = self._shows_system()
        self._lead_in = self._dropped_lead_in()

    def pieces(self, turns: Sequence[TemplateMessage]) -> list[str]:
        """Renders the prompt in pieces to tokenize separately, so no message can form a special token."""
        if not self._takes_system and len(turns) > 1 and turns[0].role == "system":
            turns = [TemplateMessage("user", f"{turns[0].text}\n\n{turns[1].text}"), *turns[2:]]
        return self._render(turns, self._lead_in).split(_CUT)

    def _shows_system(self) -> bool:
        """Returns True if the template renders a system turn. Some refuse one, and some drop it."""
        try:
            return "sample-rule" in self._render(
                [TemplateMessage("system", "sample-rule"), TemplateMessage("user", "Hello")]
            )
        except ModelError:
            return False

    def _dropped_lead_in(self) -> str:
        """Returns what the template writes before a new reply, but not before an earlier one.

        Qwen3's writes an empty think block. Unless that is put back, each step's prompt differs from the
        evaluated tokens where the last reply began, and that reply is evaluated again.
        """
        question = TemplateMessage("user", "Hello")
        try:
            asked = self._render([question])
            later = self._render([question, TemplateMessage("assistant", "sample-reply"), question])
        except ModelError:
            return ""
        before, found, _ = later.partition("sample-reply")
        return asked.removeprefix(before) if found and asked.startswith(before) else ""

    def _render(self, turns: Sequence[TemplateMessage], lead_in: str = "") -> str:
        # The lead-in is added afterwards, as a template that drops it would also cut it out of a message.
        marks = {"assistant": _REPLY} if lead_in else {}
        messages = [
            {"role": turn.role, "content": marks.get(turn.role, "") + self._disarmed(turn.text)}
            for turn in turns
        ]
        try:
            text = self._template.render(messages=messages, add_generation_prompt=True, enable_thinking=False)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise _unusable(error) from error
        # Some templates ignore `enable_thinking`, and always open a think block.
        closing = "\n</think>\n\n" if _OPEN_THOUGHT.search(text) else ""
        # The cut keeps the lead-in's last token as it was when the prompt ended there.
        return text.replace(_REPLY, lead_in + _CUT) + closing

    def _disarmed(self, text: str) -> str:
        return self._special_start.sub(rf"\g<0>{_CUT}", _MARKS.sub("\ufffd", text))


def _plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]} {'endif' if tag[2] else 'if true'} {tag[3]}"


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _unusable(error: Exception) -> ModelError:
    return ModelError(f"The model's chat template failed: {error}. Use another model, or another GGUF of it.")
