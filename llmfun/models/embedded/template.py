"""Applies a model's chat template in Jinja's sandbox, so that only the template can write special tokens."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from llmfun.errors import ModelError
from llmfun.models.embedded.transcript import TemplateMessage

# A Unicode noncharacter. It marks where a special token's text is cut in two, and is never tokenized.
_CUT = "\ufdd0"
_TRAINING_TAG = re.compile(r"(\{%-?)\s*(end)?generation\s*(-?%\})")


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
        """The prompt, in pieces to tokenize one by one. No piece holds a whole special token from a turn."""
        if not self._takes_system and len(turns) > 1 and turns[0].role == "system":
            turns = [TemplateMessage("user", f"{turns[0].text}\n\n{turns[1].text}"), *turns[2:]]
        return self._render(turns).split(_CUT)

    def _shows_system(self) -> bool:
        """Some templates refuse a system turn, and some drop it."""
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
