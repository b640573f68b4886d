"""Answers one request with a loaded model: chooses the grammar, streams the prose, and reads the call."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from llmfun.chat import Message, ToolCall, ToolSchema
from llmfun.config.prompts import Prompts
from llmfun.errors import ModelError
from llmfun.events import AttemptDiscarded, Emit, TextDelta
from llmfun.models.base import Reply, Request
from llmfun.models.embedded import calls
from llmfun.models.embedded.generator import Generated, Generation, Generator
from llmfun.models.embedded.prompt_text import transcript


def answer(
    generator: Generator, request: Request, prompts: Prompts, emit: Emit, check: Callable[[], None]
) -> Reply:
    """Generates the reply. `check` is called after each token, and raises if the request was cancelled."""
    if any(message.images for message in request.messages):
        raise ModelError("The embedded model cannot see images. Set visionModel to a model that can.")
    generation = Generation(
        transcript(request, prompts),
        transcript(replace(request, messages=[Message("user")]), prompts),
        calls.grammar(request.tools, only_call=request.one_call) if request.tools else None,
        request.max_tokens or generator.max_tokens,
    )
    reply = _attempt(generator, generation, request.tools, emit, check)
    if not (
        request.one_call and len(request.tools) > 1 and _repeats_last_call(reply.message, request.messages)
    ):
        return reply
    # The result cannot have changed, and a small model would go on repeating the call for ever.
    emit(AttemptDiscarded("The model repeated its last call, so it chooses another tool."))
    others = [tool for tool in request.tools if tool.name != reply.message.calls[0].name]
    second = _attempt(
        generator, replace(generation, grammar=calls.grammar(others, only_call=True)), others, emit, check
    )
    spent = reply.usage.output_tokens + second.usage.output_tokens
    return replace(second, usage=replace(reply.usage, output_tokens=spent))


def _attempt(
    generator: Generator,
    generation: Generation,
    tools: Sequence[ToolSchema],
    emit: Emit,
    check: Callable[[], None],
) -> Reply:
    shown = 0

    def show(prose: str) -> None:
        nonlocal shown
        check()
        if len(prose) > shown:
            emit(TextDelta(prose[shown:]))
            shown = len(prose)

    generated = generator.generate(
        generation, emit, (lambda text: show(_certain_prose(text))) if tools else show
    )
    message = _message(generated, tools)
    show(message.content)
    return Reply(message, generated.usage, generated.cut_off)


def _certain_prose(text: str) -> str:
    """Returns the prose so far, without a last line that may yet turn out to begin a call."""
    prose, _ = calls.split(text)
    before, _, last_line = prose.rpartition("\n")
    return before if calls.MARKER.startswith(last_line) else prose


def _message(generated: Generated, tools: Sequence[ToolSchema]) -> Message:
    prose, call = calls.split(generated.text) if tools else (generated.text, "")
    if not call:
        return Message("assistant", prose)
    # A call that was cut off keeps its raw text, which is not JSON, so that nobody runs half of it.
    unfinished = call.removeprefix(calls.MARKER).partition("\n")[0], call
    name, arguments = unfinished if generated.cut_off else calls.parse(call, tools)
    made = ToolCall(f"call_{secrets.token_hex(6)}", name, arguments)
    return Message("assistant", prose.removesuffix("\n"), calls=(made,))


def _repeats_last_call(reply: Message, history: Sequence[Message]) -> bool:
    if len(history) < 2 or history[-1].role != "tool":
        return False
    return (
        [(c.name, c.arguments) for c in history[-2].calls]
        == [(c.name, c.arguments) for c in reply.calls]
        != []
    )
