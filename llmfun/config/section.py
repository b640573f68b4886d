"""The base class and the list types that all groups of settings share."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel


class Section(BaseModel):
    """A frozen group of settings. Its keys are camelCase in files and snake_case in code."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        frozen=True,
        coerce_numbers_to_str=True,
        defer_build=True,
        protected_namespaces=(),
    )


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


# List types that also accept a single item in place of the list.
Strings = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_listed)]
