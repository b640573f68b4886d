"""Tries a model with four short requests, which need all that an agent's run needs of it and its server."""

import asyncio
import json
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from llmfun.chat import Message, ToolSchema, Usage
from llmfun.config.prompts import Prompts
from llmfun.errors import ModelError
from llmfun.events import AttemptDiscarded, Emit, Event, TextDelta
from llmfun.models.base import Model, Reply, Request

LAST_NUMBER = 150
_ENOUGH_TEXT = 1500
_LONGEST_QUOTE = 120
_CALL_AS_TEXT = re.compile(r'<tool_call|<function|\[TOOL_CALLS\]|"(arguments|parameters)"\s*:|readFile\(')
_READ_FILE = ToolSchema(
    "readFile",
    "Reads a file.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)

Verdict = Literal["ok", "warning", "failed"]
_Judged = tuple[Verdict, str]


@dataclass(frozen=True)
class Outcome:
    step: str
    verdict: Verdict
    detail: str


class ModelTrial:
    """The model's calls are never run: their results are made up here."""

    def __init__(self, model: Model, prompts: Prompts, emit: Emit, seconds: float) -> None:
        self.usage = Usage()
        self._model, self._prompts, self._emit, self._seconds = model, prompts, emit, seconds
        self._messages: list[Message] = []
        self.has_replied = False
        self._deadline = 0.0
        self._enough: asyncio.Timeout | None = None  # Stops the long reply.
        self._written = 0
        self._waits_for = ""

    async def run(self) -> AsyncIterator[Outcome]:
        """Yields each step's outcome. A step that needs one which failed is left out."""
        self._deadline = asyncio.get_running_loop().time() + self._seconds
        yield (first := await self._step("call", self._call))
        if first.verdict != "failed":
            yield await self._step("result", self._result)
            if self._messages[-1].role == "assistant":
                yield await self._step("turn", self._turn)
        if self.has_replied and asyncio.get_running_loop().time() < self._deadline:
            yield await self._step("length", self._length)

    async def _step(self, name: str, step: Callable[[], Awaitable[_Judged]]) -> Outcome:
        started = time.monotonic()
        try:
            async with asyncio.timeout_at(self._deadline):
                verdict, detail = await step()
        except ModelError as error:
            return Outcome(name, "failed", str(error))
        except TimeoutError:
            state = f"{self._written:,} characters of this reply had come"
            cause = self._waits_for or "If the model is that slow, raise --max-time."
            return Outcome(name, "failed", f"The {self._seconds:g} seconds ran out when {state}. {cause}")
        return Outcome(name, verdict, f"{detail} ({time.monotonic() - started:.1f} s)")

    async def _call(self) -> _Judged:
        reply = await self._converse(Message("user", self._prompts.render("trial/call.md")), wants_call=True)
        return _judge_call(reply, "notes.txt", "called a tool with the right argument")

    async def _result(self) -> _Judged:
        number = str(random.randint(1000, 9999))
        reply = await self._converse(*self._results(f"The number is {number}."))
        said = reply.message.content + "".join(call.arguments for call in reply.message.calls)
        if number in said.replace(",", ""):
            return "ok", "answered from the tool's result"
        return "failed", (
            f"The tool's result held {number}, but {_told(reply)}. The server's chat template may drop "
            "results, or the model may be too small for an agent."
        )

    async def _turn(self) -> _Judged:
        task = Message("user", self._prompts.render("trial/turn.md"))
        reply = await self._converse(*self._results("Done."), task, wants_call=True)
        return _judge_call(reply, "plan.txt", "took its own replies back in a second turn, and called again")

    async def _length(self) -> _Judged:
        task = Message("user", self._prompts.render("trial/length.md", last=LAST_NUMBER))
        try:
            async with asyncio.timeout(None) as self._enough:
                reply = await self._ask(Request(self._prompts.render("trial/system.md"), [task]))
        except TimeoutError:
            return "ok", f"streamed over {_ENOUGH_TEXT:,} characters, and was stopped there"
        finally:
            self._enough = None
        written = len(
            set(re.findall(r"\d+", reply.message.content)) & set(map(str, range(1, LAST_NUMBER + 1)))
        )
        if written == LAST_NUMBER:
            return "ok", f"wrote a reply of {len(reply.message.content):,} characters, whole"
        share = f"{written} of {LAST_NUMBER} numbers"
        if reply.cut_off:
            return "failed", f"The reply was cut off after {share}. Raise maxTokens, or the server's limit."
        return "warning", f"The reply ended by itself with {share}, so a long one was not tested."

    def _results(self, text: str) -> list[Message]:
        calls = self._messages[-1].calls
        return [Message("tool", text, call_id=call.id, tool=call.name) for call in calls]

    async def _converse(self, *messages: Message, wants_call: bool = False) -> Reply:
        self._messages += messages
        one_call = wants_call and (await self._model.info()).embedded  # As in an agent's run.
        system = self._prompts.render("trial/system.md")
        reply = await self._ask(Request(system, tuple(self._messages), (_READ_FILE,), one_call=one_call))
        self._messages.append(reply.message)
        return reply

    async def _ask(self, request: Request) -> Reply:
        self._written, self._waits_for = 0, ""
        reply = await self._model.complete(request, self._watch)
        self.usage += reply.usage
        self.has_replied = True
        return reply

    def _watch(self, event: Event) -> None:
        if isinstance(event, AttemptDiscarded):
            self._written, self._waits_for = 0, event.reason
        elif isinstance(event, TextDelta):
            self._written += len(event.text)
            if self._written > _ENOUGH_TEXT and self._enough:  # A small model may never stop.
                self._enough.reschedule(0)
                self._enough = None
        self._emit(event)


def _judge_call(reply: Reply, path: str, praise: str) -> _Judged:
    calls = reply.message.calls
    if not calls and _CALL_AS_TEXT.search(reply.message.content):
        return "failed", (
            f"The server did not parse the model's call, as {_told(reply)}. Start llama-server with --jinja, "
            "or vLLM with --enable-auto-tool-choice and the model's --tool-call-parser."
        )
    if not calls:
        advice = "Raise maxTokens." if reply.cut_off else "Use a model that is trained to call tools."
        return "failed", f"The model was asked to call a tool, but {_told(reply)}. {advice}"
    try:
        is_right = calls[0].name == _READ_FILE.name and json.loads(calls[0].arguments)["path"].endswith(path)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return (
            "failed",
            f"The call's arguments are not the tool's: {_told(reply)}. Check the server's parser.",
        )
    return ("ok", praise) if is_right else ("warning", f"It was asked to read {path}, but {_told(reply)}.")


def _told(reply: Reply) -> str:
    if calls := reply.message.calls:
        return f"it called {_short(f'{calls[0].name} with {calls[0].arguments}')}"
    if text := _short(reply.message.content):
        return f"it wrote `{text}`"
    return "its reply was cut off before any text" if reply.cut_off else "its reply was empty"


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."
