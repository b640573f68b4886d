"""A small versioned JSON object on disk, which several processes may update."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from llmfun.errors import StoreError
from llmfun.safefs import locked, set_aside, write_atomically

VERSION = 1


class Fields(BaseModel):
    """The base of each file's fields. Keys that this version does not know are kept."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="allow", frozen=True, defer_build=True
    )
    version: int = VERSION


FieldsT = TypeVar("FieldsT", bound=Fields)


class JsonFile(Generic[FieldsT]):
    """Reads and writes one such file. A missing or damaged one reads as the defaults of `shape`."""

    def __init__(self, path: Path, shape: type[FieldsT]) -> None:
        self._path = path
        self._shape = shape

    def read(self) -> FieldsT:
        try:
            data = json.loads(self._path.read_bytes())
            if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > VERSION:
                raise StoreError(f"{self._path} was written by a newer llmfun. Upgrade llmfun to open it.")
            return self._shape.model_validate(data)
        except FileNotFoundError:
            return self._shape()
        except ValueError as error:
            set_aside(self._path, str(error).partition("\n")[0])
            return self._shape()

    def update(self, **values: Any) -> FieldsT:
        return self.change(lambda old: old.model_copy(update=values))

    def change(self, edit: Callable[[FieldsT], FieldsT]) -> FieldsT:
        """Edits the file under a lock, so call it on a thread."""
        with locked(self._path.with_suffix(".lock")):
            return self.write(edit(self.read()))

    def write(self, fields: FieldsT) -> FieldsT:
        """Replaces the file. It takes no lock, so it is for a file that nobody else can be editing."""
        write_atomically(self._path, json.dumps(fields.model_dump(by_alias=True)).encode(), durable=False)
        return fields
