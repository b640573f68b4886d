"""Inspects pydantic models: which keys a model has, and what type of value each one takes."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo

_MOST_HOMES = 3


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


@dataclass(frozen=True)
class Step:
    """One part of a key's path: a section's key, a map's own key, or a list's index."""

    key: str | int
    annotation: Any
    section: type[BaseModel] | None = None

    def matches(self, written: object) -> bool:
        return self.key == (spellings_of(self.section).get(fold(written)) if self.section else written)


def step_into(annotation: Any, word: str) -> Step | None:
    """Returns what `word` names inside a value of this type, or None if it names nothing."""
    for model in models_in(annotation):
        if key := spellings_of(model).get(fold(word)):
            return Step(key, fields_of(model)[key].annotation, model)
    if (item := item_type(annotation)) and re.fullmatch("[0-9]{1,9}", word):
        return Step(int(word), item)
    kind = Any if annotation is Any else value_type(annotation)
    return Step(word, kind) if kind and word else None


def keys_of(model: type[BaseModel]) -> Iterator[str]:
    """Yields the dotted key of each setting that is not a section."""
    for key, field in fields_of(model).items():
        inner = [f"{key}.{each}" for section in models_in(field.annotation) for each in keys_of(section)]
        yield from dict.fromkeys(inner or [key])


def homes_of(model: type[BaseModel], word: str) -> list[tuple[tuple[str, ...], str]]:
    """Returns the outermost sections that have a key, each with the key's proper spelling."""
    level: list[tuple[tuple[str, ...], type[BaseModel]]] = [((), model)]
    while level:
        found = [(path, key) for path, one in level if (key := spellings_of(one).get(fold(word)))]
        if found:
            return found[:_MOST_HOMES]
        level = [
            ((*path, key), inner)
            for path, one in level
            for key, field in fields_of(one).items()
            for inner in models_in(field.annotation)
        ]
    return []
