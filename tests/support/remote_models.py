"""A remote model joined to a scripted server, and the pieces of conversation that its tests share."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from llmfun.chat import Image, Message, ProviderState, ToolCall, ToolSchema
from llmfun.config.schema import Config
from llmfun.events import Event
from llmfun.models.base import Model, Reply, Request
from llmfun.models.select import choose_model, open_model
from tests.support.model_server import ModelServer

TASK = Message("user", "Fix the bug.")
PICTURE = Image("image/png", "aGVsbG8=")
READ_FILE = ToolSchema(
    "readFile",
    "Reads a file.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)


def asked(*call_ids: str, name: str = "readFile", arguments: str = '{"path":"a"}') -> Message:
    return Message("assistant", calls=tuple(ToolCall(call_id, name, arguments) for call_id in call_ids))


def result(call_id: str, text: str = "contents", **fields) -> Message:
    return Message("tool", text, call_id=call_id, tool="readFile", **fields)


def chunk(finish: str | None = None, **delta) -> dict:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def piece(name: str | None = None, arguments=None, **fields) -> dict:
    """A chunk with one piece of a tool call."""
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@dataclass
class Link:
    model: Model
    server: ModelServer
    events: list[Event] = field(default_factory=list)

    async def ask(self, *messages: Message, **options) -> Reply:
        request = Request("Be brief.", messages or (TASK,), **{"tools": (READ_FILE,), **options})
        return await self.model.complete(request, self.events.append)

    @property
    def sent(self) -> dict:
        return self.server.requests[-1]

    def emitted(self, kind: type[Event]) -> list:
        return [event for event in self.events if isinstance(event, kind)]


@asynccontextmanager
async def connect(script, *, window=None, pages=None, strict=False, server=None, **settings):
    """`server` and `settings` are keys of the configuration, as a user writes them."""
    with ModelServer(script, window, pages=pages, strict=strict) as listening:
        entry = {"modelName": "m", "server": {"url": listening.root, "backoffMs": 0, **(server or {})}}
        config = Config.model_validate({"codeModels": [entry | settings]})
        events: list[Event] = []
        model = open_model(choose_model(config), config, events.append)
        try:
            yield Link(model, listening, events)
        finally:
            await model.close()


def error(message: str, **fields) -> dict:
    return {"error": {"message": message, **fields}}


def saved_and_loaded(message):
    return replace(
        message,
        provider=ProviderState(message.provider.origin, json.loads(json.dumps(message.provider.fields))),
    )
