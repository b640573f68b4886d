"""GBNF rules for JSON values that fit a schema, spaced as `json.dumps` spaces them.

Shapes, choices and item counts are enforced. Patterns and numeric ranges are left to the tool's validation.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from llmfun.chat import Json
from llmfun.errors import ModelError

_MAX_COUNTED_ITEMS = 100  # llama.cpp unrolls counted repetitions, and refuses large ones.
_BASIC_RULES = {
    "string": r'"\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""',
    "natural": '"0" | [1-9] [0-9]{0,17}',
    "integer": '"-"? natural',
    "number": 'integer ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?',
    "boolean": '"true" | "false"',
    "null": '"null"',
    "array": '"[" (any (", " any)*)? "]"',
    "object": '"{" (string ": " any (", " string ": " any)*)? "}"',
    "any": "string | number | boolean | null | array | object",
}


def literal(text: str) -> str:
    return '"' + "".join(_escaped(character) for character in text) + '"'


def _escaped(character: str) -> str:
    return f"\\x{ord(character):02x}" if character in '"\\' or character < " " else character


def either(choices: Iterable[str]) -> str:
    return f"({' | '.join(choices)})"


class Rules:
    def __init__(self) -> None:
        self._bodies = dict(_BASIC_RULES)

    def add(self, body: str) -> str:
        name = f"r{len(self._bodies)}"
        self._bodies[name] = body
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body

    def text(self, root: str) -> str:
        return "".join(f"{name} ::= {body}\n" for name, body in {"root": root, **self._bodies}.items())


class JsonValues:
    """Builds GBNF expressions for the parts of one JSON schema. Each `$ref` is resolved against `root`."""

    def __init__(self, rules: Rules, root: Json) -> None:
        self._rules, self._root = rules, root
        self._references: dict[str, str] = {}

    def value(self, schema: Any) -> str:
        if not isinstance(schema, Mapping):
            return "any"
        if "$ref" in schema:
            return self._reference(schema["$ref"])
        if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
            return either(literal(json.dumps(choice, ensure_ascii=False)) for choice in choices)
        schema = flattened(schema, self._root)
        if not schema.get("properties") and (options := schema.get("anyOf") or schema.get("oneOf")):
            return either(map(self.value, options))
        implied = "object" if "properties" in schema else "array" if "items" in schema else "any"
        kinds = schema.get("type", implied)
        return either(self._of_kind(kind, schema) for kind in ([kinds] if isinstance(kinds, str) else kinds))

    def _of_kind(self, kind: str, schema: Json) -> str:
        if kind == "object":
            return self._object(schema)
        if kind == "array":
            return self._array(schema)
        if kind == "integer" and schema.get("minimum", -1) >= 0:
            return "natural"
        return kind if kind in _BASIC_RULES else "any"

    def _reference(self, pointer: str) -> str:
        if pointer not in self._references:
            # Named before it is built, because a schema may contain itself.
            name = self._references[pointer] = self._rules.add("")
            self._rules.define(name, self.value(_resolved(pointer, self._root)))
        return self._references[pointer]

    def _array(self, schema: Json) -> str:
        if "prefixItems" in schema:
            return '"[" ' + ' ", " '.join(map(self.value, schema["prefixItems"])) + ' "]"'
        least, most = min(schema.get("minItems", 0), _MAX_COUNTED_ITEMS), schema.get("maxItems")
        if most == 0:
            return '"[]"'
        item = self._rules.add(self.value(schema.get("items")))
        further = "" if most is None or most > _MAX_COUNTED_ITEMS else most - 1
        items = f'{item} (", " {item}){{{max(least - 1, 0)},{further}}}'
        return f'"[" ({items}){"" if least else "?"} "]"'

    def _object(self, schema: Json) -> str:
        required, optional = split_properties(schema)
        if not required and not optional:
            if schema.get("additionalProperties") is False:
                return '"{}"'
            pair = self._rules.add(f'string ": " {self.value(schema.get("additionalProperties"))}')
            return f'"{{" ({pair} (", " {pair})*)? "}}"'
        always, maybe = self._pairs(required), self._pairs(optional)
        following = [f'(", " {pair})?' for pair in maybe]
        if always:
            body = " ".join([' ", " '.join(always), *following])
        else:
            body = either(" ".join([first, *following[at + 1 :]]) for at, first in enumerate(maybe)) + "?"
        return f'"{{" {body} "}}"'

    def _pairs(self, properties: Json) -> list[str]:
        keys = {name: literal(f"{json.dumps(name, ensure_ascii=False)}: ") for name in properties}
        return [self._rules.add(f"{keys[name]} {self.value(part)}") for name, part in properties.items()]


def split_properties(schema: Json) -> tuple[Json, Json]:
    """Splits an object's properties into the required and the optional, each in the schema's order."""
    required = schema.get("required", ())
    properties = {**schema.get("properties", {})}
    properties |= {name: {} for name in required if name not in properties}
    return (
        {name: part for name, part in properties.items() if name in required},
        {name: part for name, part in properties.items() if name not in required},
    )


def flattened(schema: Json, root: Json, depth: int = 0) -> Json:
    """Returns `schema` with its own `$ref` and `allOf` merged into it."""
    if depth > 20:
        raise ModelError("A tool's schema refers to itself without end. Correct its $ref.")
    parts = [_resolved(schema["$ref"], root)] if "$ref" in schema else []
    merged = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
    for part in (*parts, *schema.get("allOf", ())):
        part = flattened(part, root, depth + 1) if isinstance(part, Mapping) else {}
        joined = {
            "properties": {**merged.get("properties", {}), **part.get("properties", {})},
            "required": [*merged.get("required", ()), *part.get("required", ())],
        }
        merged = {**part, **merged, **{key: value for key, value in joined.items() if value}}
    return merged


def _resolved(pointer: str, root: Json) -> Any:
    found: Any = root if pointer.startswith("#") else None
    for key in pointer.split("/")[1:]:
        found = found.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(found, Mapping) else None
    if found is None:
        raise ModelError(f"A tool's schema refers to {pointer}, which is not in it. Correct its $ref.")
    return found
