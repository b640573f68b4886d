"""Checks that a skill works in any client, as the reference validator skills-ref does. Loading is laxer."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml

from llmfun.config.yamlfile import Document, parse_yaml
from llmfun.errors import ConfigError
from llmfun.safefs import lies_in
from llmfun.skills.skill import MAX_DESCRIPTION, MAX_NAME, SKILL_FILE, read_skill_bytes

FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")

_MAX_LENGTHS = {"description": MAX_DESCRIPTION, "compatibility": 500}
_ADVISED_LINES = 500
_FLOW = "Inline lists and maps are not allowed. Put the value in quotes, or each item on its own line."
_FORBIDDEN_TOKENS = {
    yaml.FlowSequenceStartToken: _FLOW,
    yaml.FlowMappingStartToken: _FLOW,
    yaml.AnchorToken: "Anchors are not allowed. Write the value out.",
    yaml.TagToken: "Tags are not allowed. Remove the tag, or put the value in quotes.",
}
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_LOCAL_LINK = re.compile(r"\]\(([^\s):#/][^\s):#]{0,200})[)#]")


@dataclass(frozen=True)
class Verdict:
    folder: Path
    errors: tuple[str, ...]
    advice: tuple[str, ...] = ()  # Does not make the skill invalid.


def validate(folder: Path, project: Path | None = None) -> Verdict:
    """Checks a skill's folder against the standard. No link is followed out of `project`."""
    file = next((folder / name for name in (SKILL_FILE, "skill.md") if (folder / name).exists()), None)
    if file is None:
        return Verdict(folder, (f"{folder} is not a folder with a {SKILL_FILE} in it.",))
    try:
        header, body = _parts(file, project if project and lies_in(project, file.parent) else None)
        document = parse_yaml(header, str(file))
        fields = _fields(header, document)
    except ConfigError as error:
        return Verdict(folder, (str(error),))
    errors = (f"{document.where([key])}: {problem}" for key, problem in _problems(fields, folder.name))
    return Verdict(folder, tuple(errors), (*document.warnings, *_advice(file, body)))


def name_problems(name: str) -> Iterator[str]:
    name = unicodedata.normalize("NFKC", name)
    if not 0 < len(name) <= MAX_NAME:
        yield f"The name must have 1 to {MAX_NAME} characters, but has {len(name)}."
    if name != name.lower() or not all(character.isalnum() or character == "-" for character in name):
        yield f"The name {name!r} may hold only lower-case letters, digits and hyphens."
    if name.startswith("-") or name.endswith("-") or "--" in name:
        yield f"The name {name!r} may not start or end with a hyphen, or have two in a row."


def _parts(file: Path, project: Path | None) -> tuple[str, str]:
    try:
        text = re.sub("\r\n?", "\n", read_skill_bytes(file, project).decode())
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not in UTF-8. Save it as UTF-8, without a byte order mark.") from None
    if text.startswith("\ufeff"):
        raise ConfigError(f"{file} starts with a byte order mark. Save it as UTF-8 without one.")
    parts = text.split("---", 2)  # Not by line: the reference ends the front matter even inside a value.
    if len(parts) < 3 or parts[0]:
        raise ConfigError(f"{file}, line 1: The file must start with front matter between two --- lines.")
    return parts[1], parts[2]


def _fields(header: str, document: Document) -> dict[str, Any]:
    """Parses the front matter as skills-ref does: in a subset of YAML where every value is text."""
    try:
        for token in yaml.scan(header):
            if reason := _FORBIDDEN_TOKENS.get(type(token)):
                line = token.start_mark.line + 1 if token.start_mark else 1
                raise ConfigError(f"{document.name}, line {line}: {reason}")
        fields = yaml.load(header, yaml.BaseLoader)
        _check_indentation(yaml.compose(header, yaml.BaseLoader), document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{document.name}, line {line}: {error.problem}. Check for tabs.") from None
    if not isinstance(fields, dict):
        raise ConfigError(f"{document.where(())}: The front matter must be `key: value` lines.")
    return fields


def _check_indentation(node: Any, document: Document) -> None:
    if isinstance(node, yaml.CollectionNode):
        is_map = isinstance(node, yaml.MappingNode)
        children = [value for _, value in node.value] if is_map else node.value
        marks = [child.start_mark for child in children if is_map and isinstance(child, yaml.MappingNode)]
        for mark in marks:
            if mark.column != marks[0].column:
                raise ConfigError(f"{document.name}, line {mark.line + 1}: Indent this as the map above it.")
        for child in children:
            _check_indentation(child, document)


def _problems(fields: dict[str, Any], folder_name: str) -> Iterator[tuple[str, str]]:
    for key in (key for key in fields if key not in FIELDS):
        better = "metadata.llmfun-always-apply" if key == "alwaysApply" else f"metadata.{key}"
        yield key, f"{key} is not a field of the standard. Make it {better}."
    for key in ("name", "description"):
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            yield key, f"{key} is required, and must be text."
    if not isinstance(fields.get("compatibility", ""), str):
        yield "compatibility", "compatibility must be text."
    for key, limit in _MAX_LENGTHS.items():
        if len(fields.get(key, "")) > limit:
            yield key, f"{key} has {len(fields[key]):,} characters. Shorten it to {limit:,}."
    if isinstance(name := fields.get("name"), str) and (name := name.strip()):
        yield from (("name", problem) for problem in name_problems(name))
        if unicodedata.normalize("NFKC", name) != unicodedata.normalize("NFKC", folder_name):
            yield "name", f"The name {name!r} must equal the folder's name, {folder_name!r}."


def _advice(file: Path, body: str) -> Iterator[str]:
    if body.count("\n") > _ADVISED_LINES:
        yield f"{file} has more than {_ADVISED_LINES} lines. Move details to references/."
    for target in dict.fromkeys(_LOCAL_LINK.findall(_CODE.sub("", body))):
        if not os.path.exists(file.parent / unquote(target)):
            yield f"{file} links to {target}, which is not in the skill."
