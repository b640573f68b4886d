"""Turns pydantic's errors into messages for the person who wrote the file: where, which key, and the fix."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from llmfun.config.shapes import dotted
from llmfun.config.yamltree import KeyPath
from llmfun.errors import ConfigError

_MAX_REPORTED = 8
_SECRET_KEY = re.compile(r"(key|token|secret|password|passwd|authorization|credentials?|cookie)$", re.I)
_MAP = "must be a map, with `key: value` lines indented under it"
_LIST = "must be a list, such as `[a, b]`, or `- item` lines"
_DEMANDS = {
    "bool": "must be true or false",
    "dict": _MAP,
    "float": "must be a number",
    "int": "must be a whole number",
    "list": _LIST,
    "model": _MAP,
    "path": "must be a path",
    "tuple": _LIST,
}


def is_secret(key: object) -> bool:
    return bool(_SECRET_KEY.search(str(key)))


def holds_secret(key: object) -> bool:
    """Returns True if the setting is never shown. A key's command may have a password among its arguments."""
    return is_secret(key) or key in ("headers", "apiKeyCommand", "mcpServers")


def explain(error: ValidationError, data: Any, where: Callable[[KeyPath], str]) -> ConfigError:
    """Builds an error with a line for each wrong key. `where` names the file or variable that set a key."""
    problems: dict[KeyPath, str] = {}
    for details in error.errors(include_url=False):
        path = _path(details, data)
        if path[-2:-1] == ("headers",) and ":" in str(path[-1]):  # In `{Name:value}`, all of it is the key.
            problems[path] = f"{where(path)}: {dotted(path[:-1])} needs a space after each name's colon."
            continue
        problems.setdefault(
            path, f"{where(path)}: {dotted(path) or 'the top level'} {_demand(details, path)}"
        )
    lines = list(problems.values())
    rest = [f"There are {len(lines) - _MAX_REPORTED} more."] if len(lines) > _MAX_REPORTED else []
    return ConfigError("\n".join(lines[:_MAX_REPORTED] + rest))


def _path(details: ErrorDetails, data: Any) -> KeyPath:
    """Returns the error's location without the names of union members, which are not in the file."""
    path: KeyPath = ()
    for part in details["loc"]:
        in_list = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if in_list or (isinstance(data, dict) and part in data):
            path, data = (*path, part), data[part]
    return (*path, details["loc"][-1]) if details["type"] == "missing" else path


def _demand(details: ErrorDetails, path: KeyPath) -> str:
    kind, message = details["type"], details["msg"]
    if kind == "missing":
        return "is required. Add it."
    if kind == "extra_forbidden":
        return "is not a known key. Correct it or remove it."
    if kind in ("value_error", "assertion_error"):
        return f"is not valid: {message.partition(', ')[2].rstrip('.')}."
    found = _found(details["input"], path)
    if kind == "string_type":
        return f"must be text, but is {found}. Put it in quotes."
    demand = _DEMANDS.get(kind.partition("_")[0]) or re.sub(r"^\w+ should", "must", message)
    return f"{demand if demand.startswith('must') else f'is not valid ({demand})'}, but is {found}."


def _found(value: object, path: KeyPath) -> str:
    if value is None:
        return "empty"
    if isinstance(value, dict | list | tuple):
        return "a map" if isinstance(value, dict) else "a list"
    if any(map(holds_secret, path)):
        return "something else"
    return repr(value[:60]) if isinstance(value, str) else str(value).lower()


def first_problem(error: ValidationError) -> tuple[str, str]:
    """Returns the dotted place and the text of the first problem, for a file that a program wrote."""
    first = error.errors()[0]
    return ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
