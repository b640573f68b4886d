"""Inspects pydantic models: which keys a model has, and what type of value each one takes."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo


def fold(key: object) -> str:
    """Reduces `maxSteps`, `MAXSTEPS`, `max_steps` and `max-steps` to one spelling."""
    return re.sub(r"[-_]", "", str(key)).lower()


def dotted(path: Iterable[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    spellings = {fold(choice): choice for choice in choices}
    matches = difflib.get_close_matches(fold(word)[:100], spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


@cache
def fields_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Returns a model's fields, under the keys that files use."""
    generate = model.model_config.get("alias_generator")
    return {
        _aliases(field)[0] if _aliases(field) else generate(name) if callable(generate) else name: field
        for name, field in model.model_fields.items()
    }


@cache
def spellings_of(model: type[BaseModel]) -> dict[str, str]:
    """Maps each folded spelling that the model takes to its proper key."""
    return {fold(name): key for key, field in fields_of(model).items() for name in (*_aliases(field), key)}


def _aliases(field: FieldInfo) -> list[str]:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [name for name in choices if isinstance(name, str)]


def alternatives(annotation: Any) -> list[Any]:
    """Returns the types that an annotation allows, without `Annotated` and unions around them."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def is_optional(annotation: Any) -> bool:
    return any(kind in (NoneType, Any, object) for kind in alternatives(annotation))


def models_in(annotation: Any) -> list[type[BaseModel]]:
    plain = [kind for kind in alternatives(annotation) if not get_origin(kind) and isinstance(kind, type)]
    return [kind for kind in plain if issubclass(kind, BaseModel)]


def item_type(annotation: Any) -> Any:
    """Returns the type of a list's items, or None if the annotation allows no list."""
    lists = (tuple, list, set, frozenset, Sequence)
    return next((get_args(kind)[0] for kind in alternatives(annotation) if get_origin(kind) in lists), None)


def value_type(annotation: Any) -> Any:
    """Returns the type of a map's values, or None if the annotation allows no map with free keys."""
    maps = (dict, Mapping)
    return next((get_args(kind)[1] for kind in alternatives(annotation) if get_origin(kind) in maps), None)


def find_key(model: type[BaseModel], words: Sequence[str]) -> tuple[tuple[str, ...], FieldInfo] | None:
    """Returns the proper path and the field for `words` in any spelling, or None if it is no setting."""
    key = spellings_of(model).get(fold(words[0]))
    if key is None:
        return None
    field = fields_of(model)[key]
    if len(words) == 1:
        return (key,), field
    found = next(filter(None, (find_key(inner, words[1:]) for inner in models_in(field.annotation))), None)
    return ((key, *found[0]), found[1]) if found else None
