"""Rewrites a call in our own names. It runs before every guard and filter, so they all see what will run.

Nothing is guessed. What has no single meaning is left as it is, and the dispatcher then refuses it by name.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from llmfun.chat import Entry, ToolCall
from llmfun.text import encodable
from llmfun.tools.registry import Tool
from llmfun.tools.variants import names
from llmfun.tools.variants.names import folded
from llmfun.tools.variants.shapes import Draft, as_scalar, reshape

CALL_TOOL = "callTool"
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_MAX_WRAPPINGS = 3


def resolve(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
    """Returns the call that is meant, or `call` itself. The tool that it names may not be among `tools`."""
    given = _object_in(call.arguments)
    spoken, arguments = call.name, given
    is_wrapped = CALL_TOOL not in tools and _name_of(spoken, tools) == CALL_TOOL
    if is_wrapped and given and isinstance(given.get("name"), str):
        inner = given.get("arguments") or {
            key: given[key] for key in given if key not in ("name", "arguments")
        }
        text = inner if isinstance(inner, str) else _dumped(inner)
        call = replace(call, name=given["name"], arguments=text)
        spoken, arguments = call.name, _object_in(text)
    name = _name_of(spoken, tools)
    if arguments is None and name == "applyPatch" and not call.arguments.lstrip().startswith("{"):
        arguments = {"patch": call.arguments}  # Codex's tool takes plain text.
    if arguments is None:
        return replace(call, name=name)
    draft = Draft(name, dict(arguments), folded(_bare(spoken)), is_foreign=spoken != name)
    with suppress(RecursionError):
        if name not in tools or not (_is_users(tools[name]) or name in (names.EDITOR, "search_files")):
            reshape(draft, lambda each: _rename(each, tools.get(each.name)))
        if draft.name == call.name and draft.arguments == _strictly(call.arguments):
            return call
        return replace(call, name=draft.name, arguments=_dumped(draft.arguments))
    return call


def calls_in(entries: Iterable[Entry], tools: Iterable[Tool]) -> Iterator[ToolCall]:
    """Yields the calls in a history as they ran. The history itself keeps the model's own words."""
    by_name = {each.name: each for each in tools}
    return (resolve(call, by_name) for entry in entries for call in entry.message.calls)


def _name_of(spoken: str, tools: Mapping[str, Tool]) -> str:
    if spoken in tools:
        return spoken
    key = folded(_bare(spoken))
    alike = [name for name in (*tools, CALL_TOOL, "applyPatch") if folded(name) == key]
    if len(set(alike)) == 1:
        return alike[0]
    return spoken if alike else names.TOOLS.get(key, spoken)


def _bare(name: str) -> str:
    """Removes a namespace, as in `functions.shell`, and a chat template's token that leaked into the name."""
    return re.split("[.:]", name.partition("<|")[0].strip())[-1]


def _is_users(tool: Tool) -> bool:
    """Returns True for a tool that takes any parameter, since each name may then mean something to it."""
    return tool.parameters.model_config.get("extra") != "forbid"


def _dumped(arguments: object) -> str:
    """Returns JSON that people can read. Only half of a character is escaped, as no file can store it."""
    return encodable(json.dumps(arguments, ensure_ascii=False))


def _strictly(text: str) -> object:
    try:
        return json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        return None


def _object_in(text: str) -> dict[str, Any] | None:
    """Reads arguments that may be fenced, be encoded twice, or have raw line breaks in their strings."""
    value: object = text.strip() or "{}"
    for _ in range(_MAX_WRAPPINGS):
        if not isinstance(value, str):
            break
        fenced = _FENCED.fullmatch(value.strip())
        try:
            value = json.loads(fenced[1] if fenced else value, strict=False)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def _rename(draft: Draft, tool: Tool | None) -> None:
    """Gives the arguments our parameters' names and types, and drops the remarks."""
    if tool is None:
        return
    fields = {field.alias or name: field for name, field in tool.parameters.model_fields.items()}
    meanings = {key: ours for key, ours in names.parameters_of(draft.name).items() if ours in fields}
    meanings |= {folded(ours): ours for ours in fields}
    arguments = draft.arguments
    draft.accepted = frozenset(fields)
    for key in [key for key in arguments if key not in fields]:
        ours = meanings.get(folded(key))
        if ours is None and folded(key) in names.REMARKS:
            del arguments[key]
        elif ours and arguments[key] is not None and arguments.get(ours) in (None, arguments[key]):
            arguments[ours] = arguments.pop(key)
    for key, schema in tool.json_schema.get("properties", {}).items():
        if key in arguments and key not in tool.nullable:
            arguments[key] = _as_type(arguments[key], schema)


def _as_type(value: object, schema: Any) -> object:
    """Undoes the work of a server that parses each parameter without knowing its type."""
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind == "string" and type(value) is int:  # A float would not do: 1.10 has lost a digit.
        return str(value)
    if kind == "array" and isinstance(value, str) and isinstance(parsed := _strictly(value), list):
        return parsed
    return as_scalar(value) if kind in ("integer", "number") else value
