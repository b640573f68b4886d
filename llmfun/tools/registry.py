"""What a tool is: a parameters model and a short function, joined by the `tool` decorator."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from llmfun.chat import Image, Json, SessionId, ToolSchema, TurnId, Usage
from llmfun.config.schema import Config
from llmfun.errors import ToolError
from llmfun.events import Emit
from llmfun.plugins import declared_in
from llmfun.sandbox.base import Command, CommandResult
from llmfun.workarea.base import Workarea

DEFAULT_RESULT_BYTES = 30_000  # The cap on a result where no model's window sets one.
MCP_PREFIX = "mcp__"  # An MCP server's tool is named `mcp__SERVER__TOOL`.

Side = Literal["sandbox", "host"]
ServiceT = TypeVar("ServiceT")


class Parameters(BaseModel):
    """A tool's parameters: camelCase for the model, snake_case in code."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True)
class EndTurn:
    answer: str
    success: bool
    output: Any = None  # The value that `--output-schema` asks for.


@dataclass(frozen=True)
class WrongOutput:
    """Tells the agent loop that the model tried to end the turn with a value that does not fit."""

    faults: str


@dataclass(frozen=True)
class CompactNow:
    """Asks the agent loop to compact the conversation, and to repeat `note` to the model afterwards."""

    note: str


@dataclass(frozen=True)
class ToolResult:
    text: str
    ok: bool = True
    diff: str = ""  # Shown to the user, not to the model.
    images: tuple[Image, ...] = ()
    usage: Usage = field(default_factory=Usage)  # What the tool itself spent on a model.
    exit_code: int | None = None  # The command's, if the tool ran one.
    action: EndTurn | WrongOutput | CompactNow | None = None
    notes: Json = field(default_factory=dict)  # Stored with the entry; the model does not see them.
    written: tuple[str, ...] = ()  # The paths that an edit wrote, as the worker names them.

    @property
    def stored_notes(self) -> Json:
        """The metadata that the history stores with the result's text."""
        known: dict[str, object] = {"exitCode": self.exit_code, "diff": self.diff or None}
        match self.action:
            case EndTurn(answer, success):
                known |= {"answer": answer, "success": success}
            case CompactNow(note):
                known["compact"] = note
        return {**{key: value for key, value in known.items() if value is not None}, **self.notes}


@dataclass(frozen=True)
class ToolContext:
    """What a tool gets besides its parameters: the settings, the workarea and the host's services."""

    config: Config
    workarea: Workarea
    emit: Emit
    session_id: SessionId
    agent: str
    result_bytes: int  # The cap on a result's text, which shrinks with the model's window.
    services: Mapping[type, Callable[[], object]] = field(default_factory=dict)
    turn: TurnId = TurnId(0)  # noqa: RUF009 - an int
    call_id: str = ""
    for_model: bool = True  # False for the user and for MCP clients, whose programs may parse the results.

    async def run(self, command: str, *, timeout: float | None = None) -> CommandResult:
        """Runs a line of shell in the current workarea."""
        return await (await self.workarea.sandbox()).run(Command(command, timeout))

    def service(self, kind: type[ServiceT]) -> ServiceT:
        """Returns one of the host's stores, which is opened on first use."""
        if kind not in self.services:
            raise ToolError("This tool is not available in this run. Go on without it.")
        return cast(ServiceT, self.services[kind]())


ToolFunction = Callable[[Any, ToolContext], Awaitable[str | ToolResult]]
Describe = Callable[[ToolContext], str]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | Describe
    parameters: type[Parameters]
    function: ToolFunction
    side: Side
    tags: tuple[str, ...] = ()
    writes: bool = False  # Whether it can change the workarea, or for a host tool its store.
    essential: bool = False  # Shown even in small-model mode.
    nullable: tuple[str, ...] = ()  # The parameters for which null is a value.
    advanced: tuple[str, ...] = ()  # The parameters that a small model is not offered.

    def schema(self, context: ToolContext) -> ToolSchema:
        text = self.description if isinstance(self.description, str) else self.description(context)
        return ToolSchema(self.name, text, self.json_schema)

    @cached_property
    def json_schema(self) -> Json:
        schema = _lean(self.parameters.model_json_schema())
        schema.pop("description", None)
        return schema

    @property
    def signature(self) -> str:
        return ToolSchema(self.name, "", self.json_schema).signature

    @cached_property
    def simple(self) -> "Tool":
        """The tool as a small model sees it. Its schema is closed, as a server may make a grammar of it."""
        if isinstance(self, ShapedTool):
            return self
        kept = {key: part for key, part in self.json_schema["properties"].items() if key not in self.advanced}
        whole = {each.name: getattr(self, each.name) for each in fields(Tool)}
        return ShapedTool(
            **whole, shape={**self.json_schema, "properties": kept, "additionalProperties": False}
        )


@dataclass(frozen=True)
class ShapedTool(Tool):
    """A tool whose parameters are described by a user's JSON Schema, so that call grammars enforce it too."""

    shape: Json = field(default_factory=dict)

    @cached_property
    def json_schema(self) -> Json:
        return self.shape


def tool(
    description: str | Describe, *, side: Side, tags: tuple[str, ...] = (), writes: bool = False
) -> Callable[[ToolFunction], Tool]:
    """Makes `async def read_file(params: ReadFile, context: ToolContext)` into the tool `readFile`.

    A tool with tags is hidden until the model asks for one of them. It reports a failure by raising
    `ToolError`.
    """

    def decorate(function: ToolFunction) -> Tool:
        first = next(iter(inspect.signature(function, eval_str=True).parameters.values()))
        head, *rest = function.__name__.split("_")
        name = head + "".join("RAG" if word == "rag" else word.capitalize() for word in rest)
        return Tool(name, description, first.annotation, function, side, tags, writes)

    return decorate


def tools_in(*modules: ModuleType) -> list[Tool]:
    return declared_in(Tool, *modules)


def _lean(schema: Json) -> dict[str, Any]:
    """Drops what costs tokens and tells the model nothing, such as titles and empty defaults."""
    lean = {key: value for key, value in schema.items() if key != "title" and value is not None}
    if lean.get("default") is False or lean.get("default") in ("", [], {}):
        del lean["default"]
    # With no properties, this is all that keeps a call's grammar from allowing any.
    if lean.get("properties") and lean.get("additionalProperties") is False:
        del lean["additionalProperties"]
    if "anyOf" in lean:
        choices = [_lean(choice) for choice in lean.pop("anyOf") if choice.get("type") != "null"]
        lean |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    for key in lean.keys() & {"properties", "$defs"}:
        lean[key] = {name: _lean(part) for name, part in lean[key].items()}
    return lean
