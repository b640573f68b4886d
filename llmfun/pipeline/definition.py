"""The format of a pipeline file: its nodes, and the conditions in their `when`."""

import json
import re
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from llmfun.chat import Json
from llmfun.config.section import CheckCommand, Strict, Strings, Words
from llmfun.events import MAIN_AGENT
from llmfun.subagents.roles import ProjectPaths

_SYNTAX = re.compile(
    r"(?P<not>not\s+)?(?P<node>[\w-]+)\.(?P<field>[\w-]+)"
    r"""(?:\s*(?P<sign>[=!]=)\s*(?P<value>"[^"]*"|'[^']*'|[^\s"'=]+))?"""
)

Kind = Literal["role", "run", "verify", "ask"]
_KINDS: tuple[Kind, ...] = ("role", "run", "verify", "ask")
_AGENT_KEYS = ("prompt", "review", "reads", "creates")
_MAX_NODES = 200


@dataclass(frozen=True)
class Condition:
    node: str
    field: str
    negated: bool
    value: str | None  # With None, the field must be true, or not empty.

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
        """Returns True if the facts meet the condition. A missing field gives False, even when negated."""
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


class Node(Strict):
    id: str
    role: str | None = None
    run: CheckCommand | None = None
    verify: bool = False
    ask: str | None = None

    needs: Words = Field((), validation_alias=AliasChoices("needs", "dependsOn"))
    when: Strings = Field((), validation_alias=AliasChoices("when", "if"))
    enabled: bool = True
    optional: bool = False
    retry: str | None = None
    max_rounds: int = Field(3, ge=1, le=100)

    prompt: str = ""
    review: bool = False
    reads: ProjectPaths = ()
    creates: ProjectPaths = ()

    @property
    def kind(self) -> Kind:
        return self._kinds[0]

    @property
    def conditions(self) -> list[Condition]:
        return [Condition.parse(text) for text in self.when]

    @property
    def _kinds(self) -> list[Kind]:
        return [kind for kind in _KINDS if (value := getattr(self, kind)) and str(value).strip()]

    @field_validator("id")
    @classmethod
    def _check_id(cls, name: str) -> str:
        if name == MAIN_AGENT or not re.fullmatch(r"\w[\w-]{0,49}", name):
            raise ValueError(f"use up to 50 letters, digits, - and _, and any name but {MAIN_AGENT}")
        return name

    @field_validator("when")
    @classmethod
    def _check_conditions(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            Condition.parse(text)
        return texts

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if len(self._kinds) != 1:
            raise ValueError(f"give the node {self.id} exactly one of role, run, verify and ask")
        if self.kind != "role" and (keys := [key for key in _AGENT_KEYS if getattr(self, key)]):
            raise ValueError(f"{keys[0]} is only for a node with a role. Remove it from {self.id}")
        if "max_rounds" in self.model_fields_set and not self.retry:
            raise ValueError(f"maxRounds does nothing alone. Add `retry: NODE` to {self.id}")
        return self


class PipelineFile(Strict):
    description: str = ""
    nodes: tuple[Node, ...] = Field(min_length=1, max_length=_MAX_NODES)
