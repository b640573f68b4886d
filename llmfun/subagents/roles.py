"""A role file: what an agent is told, what it may use and change, and the shape of its output."""

import posixpath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, field_validator

from llmfun.chat import Json
from llmfun.config.section import Strict, Words, split_items
from llmfun.config.yamltree import leaves
from llmfun.project.paths import flaw

DEFAULT_ROLE = "default"
EVERYWHERE = "."
_VERDICT = {
    "feedback": {"type": "string", "description": "What must change, or why the work is good."},
    "approved": {"type": "boolean", "description": "True only if nothing must change."},
}


def _in_project(path: str) -> str:
    path = posixpath.normpath(path)
    if path != EVERYWHERE and flaw(path):
        raise ValueError(f"{path} must be a path inside the project, such as docs/plan.md")
    return path


def _as_paths(value: object) -> object:
    if isinstance(value, bool):
        return [EVERYWHERE] if value else []
    if isinstance(value, str) and value.lower() in ("yes", "no", "on", "off", "true", "false"):
        return _as_paths(value.lower() in ("yes", "on", "true"))
    return split_items(value) if isinstance(value, str) else value


ProjectPaths = Annotated[tuple[Annotated[str, AfterValidator(_in_project)], ...], BeforeValidator(_as_paths)]


class Role(Strict):
    description: str = ""
    prompt: str
    tools: Words | None = None
    model: str | None = None
    writes: ProjectPaths = (EVERYWHERE,)
    review: bool = False
    output: dict[str, Any] | None = None

    @field_validator("output")
    @classmethod
    def _check_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        return None if schema is None else _checked(schema)

    def as_reviewer(self) -> "Role":
        """Returns this role as a reviewer, which gives a verdict and cannot change what it judges."""
        own: Json = self.output or {"type": "object", "properties": {}}
        required = [*(name for name in own.get("required", ()) if name not in _VERDICT), *_VERDICT]
        output = {**own, "properties": {**own["properties"], **_VERDICT}, "required": required}
        return self.model_copy(update={"review": True, "writes": (), "output": output})


def _checked(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"it is not a JSON Schema (at {error.json_path}: {error.message})") from None
    if schema.get("type", "object") != "object" or not schema.get("properties"):
        raise ValueError("it must be a JSON Schema of `type: object`, with `properties`")
    for key, value in leaves(schema):
        if key[-1] in ("$ref", "$dynamicRef") and not str(value).startswith("#"):
            raise ValueError(f"{key[-1]} may point only into the schema itself, so it must start with #")
    return {"type": "object", **schema}
