"""A node's `when`: `NODE.FIELD`, `not NODE.FIELD`, or a comparison of one with `==` or `!=`."""

import json
import re
from dataclasses import dataclass

from llmfun.chat import Json

_SYNTAX = re.compile(
    r"(?P<not>not\s+)?(?P<node>[\w-]+)\.(?P<field>[\w-]+)"
    r"""(?:\s*(?P<sign>[=!]=)\s*(?P<value>"[^"]*"|'[^']*'|[^\s"'=]+))?"""
)


@dataclass(frozen=True)
class Condition:
    node: str
    field: str
    negated: bool
    value: str | None  # Nothing tests for a value that is true, or not empty.

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not (match := _SYNTAX.fullmatch(text.strip())):
            raise ValueError(
                f"{text!r} is not a condition. Write NODE.FIELD, not NODE.FIELD, NODE.FIELD == VALUE or "
                "NODE.FIELD != VALUE. Quote a value with spaces, and list conditions that must all hold"
            )
        value = match["value"] and match["value"].strip("\"'")
        return cls(match["node"], match["field"], bool(match["not"]) != (match["sign"] == "!="), value)

    def holds(self, facts: Json) -> bool:
        """A field that the node never gave meets no condition, not even a negated one."""
        if self.field not in facts:
            return False
        found = facts[self.field]
        return (bool(found) if self.value is None else _equals(found, self.value)) != self.negated


def _equals(found: object, written: str) -> bool:
    if isinstance(found, str):
        return found.strip() == written
    try:
        return bool(found == json.loads(written.lower()))
    except ValueError:
        return False
