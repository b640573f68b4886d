"""Renders docs/settings.md from the schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from llmfun.config.resources import user_data_dir
from llmfun.config.schema import Config
from llmfun.config.shapes import alternatives, fields_of, item_type, models_in, value_type
from llmfun.config.upstream import NO_EFFECT

_INTRODUCTION = """# Settings

This page lists every setting. A key under a heading such as `agent` is written `agent.maxSteps` for
`llmfun config set`, and is nested under `agent:` in a file. [Configuration](configuration.md) says where the
files go and which one wins, and [Commands](commands.md) explains the flags.
`make docs` generates this page."""
_TYPE_NAMES = {bool: "true/false", int: "whole number", float: "number", str: "text", Path: "path"}
_HEAD = ("| Key | Type | Default | Meaning |", "|---|---|---|---|")


def render_reference() -> str:
    titles = _titles(Config, "", {Config: "Top level"})
    parts = [_INTRODUCTION, *("\n".join(_table(model, titles)) for model in titles), "\n".join(_idle_keys())]
    return "\n\n".join(parts) + "\n"


def _titles(model: type[BaseModel], prefix: str, titles: dict[type, str]) -> dict[type, str]:
    """Maps each section to its title. A section that several keys share is titled by the first key."""
    for key, field in sorted(fields_of(model).items()):
        for inner in _sections_in(field.annotation):
            if inner not in titles:
                titles[inner] = prefix + key
                _titles(inner, f"{prefix}{key}.", titles)
    return titles


def _sections_in(annotation: Any) -> list[type[BaseModel]]:
    inner = item_type(annotation) or value_type(annotation)
    return models_in(annotation) + (_sections_in(inner) if inner else [])


def _table(model: type, titles: dict[type, str]) -> Iterator[str]:
    yield from (f"## {titles[model]}", "", *_HEAD)
    for key, field in sorted(
        fields_of(model).items(), key=lambda item: bool(_sections_in(item[1].annotation))
    ):
        cells = (f"`{key}`", _type(field.annotation, titles), _default(field), field.description or "")
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _type(annotation: Any, titles: dict[type, str]) -> str:
    names = (_one_type(kind, titles) for kind in alternatives(annotation) if kind is not NoneType)
    return " or ".join(dict.fromkeys(names))


def _one_type(kind: Any, titles: dict[type, str]) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{word}`" for word in get_args(kind))
    if item := item_type(kind):
        return f"list of {_type(item, titles)}"
    if value := value_type(kind):
        return f"map of {_type(value, titles)}"
    if kind in titles:
        return f"[section](#{titles[kind].replace('.', '').lower()})"
    return _TYPE_NAMES.get(kind, "anything" if kind in (Any, object) else "text")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value == user_data_dir():
        return "`$XDG_DATA_HOME/llmfun`"
    if isinstance(value, BaseModel) or value in (None, "", (), {}):
        return ""
    return f"`{json.dumps(to_jsonable_python(value))}`"


def _idle_keys() -> Iterator[str]:
    yield from ("## Upstream keys with no effect", "", "| Key | Why, or what to use |", "|---|---|")
    yield from (f"| `{key}` | {reason} |" for key, reason in NO_EFFECT.items())
