"""Tool calls for llama.cpp servers whose chat template knows no tools."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from llmfun.chat import Json, Message, ToolSchema
from llmfun.events import Emit
from llmfun.models.base import Request
from llmfun.models.remote.call_pieces import DraftCall
from llmfun.models.remote.chat_completions import ChatCompletion
from llmfun.models.remote.history import alternate
from llmfun.models.remote.wire import Body, ModelTarget

_JSON_CALL = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"]*)"\s*,\s*"arguments"\s*:\s*(.*)', re.DOTALL)


class JsonCall(ChatCompletion):
    """Asks for a tool call as constrained JSON.

    The server silently drops the tool list and earlier calls, and does not enforce `tool_choice`.
    """

    def __init__(self, target: ModelTarget, request: Request, emit: Emit) -> None:
        listing = target.prompts.render("JSON_CALLS.md", tools="\n".join(map(_listed, request.tools)))
        system = f"{request.system}\n\n{listing}".lstrip()
        super().__init__(target, replace(request, system=system, tools=()), emit)
        self._schema = _call_schema(request.tools)
        self._written: list[str] = []

    def body(self, history: Sequence[Message]) -> Body:
        response_format = {"type": "json_schema", "json_schema": {"name": "call", "schema": self._schema}}
        return {"response_format": response_format, **super().body(alternate(list(_as_text(history))))}

    def add_text(self, text: str | None) -> None:
        self._written.append(text or "")

    def message(self, origin: str) -> Message:
        written = "".join(self._written)
        if match := _JSON_CALL.match(written):
            arguments = match[2] if self.cut_off else match[2].rstrip().removesuffix("}").rstrip()
            self.calls = [DraftCall(name=match[1], arguments=[arguments])]
        else:
            self._written.clear()  # A capped run asks for the message twice.
            super().add_text(written)
        return super().message(origin)


def _listed(tool: ToolSchema) -> str:
    return f"- {tool.signature}: {tool.description}"


def _call_schema(tools: Sequence[ToolSchema]) -> Json:
    choices = [
        {
            "type": "object",
            "properties": {"name": {"const": tool.name}, "arguments": tool.parameters},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for tool in tools
    ]
    # References are resolved from the root, so the tools' definitions must be there.
    definitions = {name: part for tool in tools for name, part in tool.parameters.get("$defs", {}).items()}
    return {"anyOf": choices, "$defs": definitions}


def _as_text(history: Sequence[Message]) -> Iterator[Message]:
    for message in history:
        if message.calls:
            lines = (
                f'{{"name": {json.dumps(one.name)}, "arguments": {one.arguments}}}' for one in message.calls
            )
            yield replace(message, content="\n".join(lines), calls=())
        elif message.role == "tool":
            yield Message("user", f"Result:\n{message.content}", images=message.images)
        else:
            yield message
