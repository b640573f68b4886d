"""Fits a server's tools to what every provider accepts, as one refused schema would fail each request."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from mcp_types import Tool

from llmfun.chat import Json
from llmfun.project.paths import listed
from llmfun.text import shorten
from llmfun.tools.mcp_client.definitions import ServerDefinition
from llmfun.tools.registry import MCP_PREFIX
from llmfun.tools.schema_references import BadSchema, embeddable

MAX_TOOLS = 100
MAX_SERVER_BYTES = 200_000  # The descriptions and schemas of one server's tools.
MAX_SCHEMA_BYTES = 20_000
MAX_DESCRIPTION = 2000
_MAX_NAME = 64
_MAX_LOOSE_PARAMETERS = 50
_COMBINERS = ("allOf", "anyOf", "oneOf")
_TYPES = ("string", "number", "integer", "boolean", "object", "array")


@dataclass(frozen=True)
class Offer:
    """A server's tool as the model sees it."""

    name: str
    own_name: str  # As the server calls it.
    description: str
    schema: Json
    renamed: dict[str, str]  # The server's name of each parameter, by the model's.
    nullable: tuple[str, ...]
    is_read_only: bool  # By the server's own word.


def offers_of(
    server: ServerDefinition, tools: Sequence[Tool], mask: Callable[[str], str]
) -> tuple[list[Offer], str]:
    """Returns the tools to offer, and a warning about those that did not fit."""
    entry = server.entry
    included = None if entry.include_tools is None or "*" in entry.include_tools else entry.include_tools
    wanted = {
        each.name: each
        for each in tools
        if each.name not in entry.exclude_tools and (included is None or each.name in included)
    }
    offers: dict[str, Offer] = {}
    size = 0
    for tool in list(wanted.values())[:MAX_TOOLS]:
        name = _fitted(f"{MCP_PREFIX}{server.name}__{mask(tool.name)}", tool.name, offers)
        offer = _offer(name, tool, mask)
        if (size := size + len(offer.description) + len(json.dumps(offer.schema))) > MAX_SERVER_BYTES:
            break
        offers[name] = offer
    left_out = [shorten(mask(name), _MAX_NAME) for name in list(wanted)[len(offers) :]]
    warning = left_out and (
        f"The MCP server {server.name} offers more than {MAX_TOOLS} tools or {MAX_SERVER_BYTES // 1000} kB "
        f"of them, so these are left out: {listed(left_out)}. Choose among its tools with includeTools."
    )
    return list(offers.values()), warning or ""


def _offer(name: str, tool: Tool, mask: Callable[[str], str]) -> Offer:
    given = _masked(tool.input_schema, mask)
    try:
        schema = _strict(given)
    except (BadSchema, RecursionError):
        schema = _loose(given)
    names: dict[str, str] = {}
    for own in schema["properties"]:
        names[_fitted(own, own, names)] = own
    properties = {ours: schema["properties"][own] for ours, own in names.items()}
    required = [ours for ours, own in names.items() if own in schema.get("required", ())]
    rest = {key: schema[key] for key in ("additionalProperties", "$defs") if schema.get(key, {}) != {}}
    description = mask(tool.description or tool.title or tool.name).strip()
    return Offer(
        name,
        tool.name,
        description if len(description) <= MAX_DESCRIPTION else f"{description[: MAX_DESCRIPTION - 1]}…",
        {"type": "object", "properties": properties, **({"required": required} if required else {}), **rest},
        {ours: own for ours, own in names.items() if ours != own},
        tuple(key for key in properties if key in required or '"null"' in json.dumps(properties[key])),
        bool(tool.annotations and tool.annotations.read_only_hint),
    )


def _fitted(name: str, identity: str, taken: Collection[str]) -> str:
    """Returns a name of at most 64 letters, digits, `_` and `-`. A cut or repeated one ends in a hash."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if 0 < len(plain) <= _MAX_NAME and plain not in taken:
        return plain
    return f"{plain[: _MAX_NAME - 9]}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _strict(given: Json) -> dict[str, Any]:
    """Returns a valid schema of draft 2020-12, without the choices at its top that providers refuse."""
    if len(json.dumps(given)) > MAX_SCHEMA_BYTES:
        raise BadSchema("it is too large")
    root, definitions = embeddable({key: value for key, value in given.items() if key != "$schema"})

    def resolved(part: Any) -> Json:
        part = (
            definitions[part["$ref"].rpartition("/")[2]]
            if isinstance(part, dict) and "$ref" in part
            else part
        )
        return part if isinstance(part, dict) else {}

    choices = [resolved(part) for key in _COMBINERS for part in root.get(key, ())]
    always = [root, resolved(root), *map(resolved, root.get("allOf", ()))]
    properties: dict[str, Any] = {
        key: {} if isinstance(part, bool) else part
        for each in (*choices, *always)
        for key, part in each.get("properties", {}).items()
    }
    schema = {
        "properties": properties,
        "required": [key for each in always for key in each.get("required", ())],
        "additionalProperties": {} if choices else root.get("additionalProperties", {}),
        "$defs": definitions,
    }
    if len(text := json.dumps(schema)) > MAX_SCHEMA_BYTES:
        raise BadSchema("it is too large")
    fitted: dict[str, Any] = json.loads(text, object_hook=_with_items, parse_constant=lambda _: 0)
    return fitted


def _loose(given: Json) -> dict[str, Any]:
    """Keeps only each parameter's name, type and description. The server checks the rest."""
    properties = given.get("properties")
    kept = {}
    for name, part in list(properties.items() if isinstance(properties, dict) else ())[
        :_MAX_LOOSE_PARAMETERS
    ]:
        kind, text = (part.get("type"), part.get("description")) if isinstance(part, dict) else (None, None)
        kept[name] = _with_items({"type": kind} if kind in _TYPES else {})
        kept[name] |= {"description": shorten(text, 200)} if isinstance(text, str) else {}
    required = given.get("required")
    return {"properties": kept, "required": required if isinstance(required, list) else []}


def _with_items(part: dict[str, Any]) -> dict[str, Any]:
    """OpenAI and Gemini refuse an array without `items`."""
    kind = part.get("type")
    return {"items": {}, **part} if kind == "array" or (isinstance(kind, list) and "array" in kind) else part


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {mask(key): _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value
