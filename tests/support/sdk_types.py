"""Checks a request body against an SDK's typed dictionaries, where pydantic would let unknown keys pass."""

import collections.abc
import functools
import types
import typing

from typing_extensions import get_type_hints, is_typeddict


def mismatch(value, kind, path="body") -> str | None:
    """Where `value` departs from `kind`, if it does."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return mismatch(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        faults = [mismatch(value, option, path) for option in arguments]
        return max(faults, key=len) if all(faults) else None
    if is_typeddict(kind) and isinstance(value, dict):
        return _in_fields(value, _fields(kind), path)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        return _first(mismatch(item, arguments[0], f"{path}[{index}]") for index, item in enumerate(value))
    return None if _is_plain(value, kind) else f"{path} has the wrong type"


def _is_plain(value, kind) -> bool:
    origin = typing.get_origin(kind)
    if origin is typing.Literal:
        return value in typing.get_args(kind)
    plain = (int, float) if kind is float else origin or kind
    return plain in (object, str, int, bool, dict, type(None), (int, float)) and isinstance(value, plain)


@functools.cache
def _fields(kind) -> dict:
    return get_type_hints(kind, include_extras=True)


def _in_fields(value: dict, fields: dict, path: str) -> str | None:
    required = {name for name, kind in fields.items() if typing.get_origin(kind) is typing.Required}
    if odd := (value.keys() - fields.keys()) | (required - value.keys()):
        return f"{path}: {min(odd)}?"
    return _first(mismatch(item, fields[name], f"{path}.{name}") for name, item in value.items())


def _first(faults) -> str | None:
    return next(filter(None, faults), None)
