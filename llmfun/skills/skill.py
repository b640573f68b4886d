"""Reads one Agent Skill from its SKILL.md, tolerating the mistakes that published skills often have."""

import os
import re
import textwrap
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from llmfun.config.shapes import fold
from llmfun.config.yamlfile import YamlError, parse_yaml
from llmfun.errors import ConfigError, UnsafeFile
from llmfun.safefs import read_inside, read_regular
from llmfun.text import decode_document

Source = Literal["project", "user", "system", "built-in"]

SKILL_FILE = "SKILL.md"
MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_FRONT_MATTER = 64 << 10

# Blank lines and comments, such as a licence, may come first.
_OPENING = re.compile(r"(?>[\s\ufeff]+|<!--.*?-->)*+---[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"([\w-]+)[ \t]*:(.*)", re.DOTALL)
_ENTRY_START = re.compile(r"^(?=[\w][\w-]*[ \t]*:)", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str  # Letters, digits and hyphens, so it is safe as a folder's name.
    description: str
    body: str
    file: Path
    source: Source
    project: Path | None = None  # For a project's skill: no read may leave this folder.
    version: str = ""
    environment: str | None = None
    always_apply: bool = False
    listed: bool = True  # False for a skill that is loaded only when the user asks for it by name.
    warning: str | None = None

    @property
    def folder(self) -> Path | None:
        """The skill's folder, or None for a skill that is a single Markdown file."""
        return self.file.parent if is_skill_file(self.file.name) else None


@dataclass(frozen=True)
class FrontMatter:
    fields: dict[str, Any]
    body: str
    slip: YamlError | None = None  # The YAML error, if the fields had to be parsed one by one.


def is_skill_file(name: str) -> bool:
    return name.lower() == SKILL_FILE.lower()


def slug(name: str) -> str:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())
    return "-".join(words).encode()[:200].decode(errors="ignore")


def read_skill_text(file: Path, project: Path | None) -> str:
    return decode_document(read_skill_bytes(file, project))


def read_skill_bytes(file: Path, project: Path | None) -> bytes:
    try:
        return read_inside(project, file) if project else read_regular(Path(os.path.realpath(file)))
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from None
    except UnsafeFile as error:
        raise ConfigError(str(error)) from None


def parse_skill(text: str, file: Path, source: Source, project: Path | None = None) -> Skill:
    """Parses a SKILL.md. Unreadable front matter or no description is an error; lesser mistakes warn."""
    front = split_front_matter(text, str(file))
    fields = _folded(front.fields)
    metadata = _folded(fields.get("metadata"))
    description = _text(fields.get("description"))
    if not description:
        raise front.slip or ConfigError(f"{file} has no description. Add one that says when to use it.")
    from_path = file.parent.name if is_skill_file(file.name) else file.stem
    written = _text(fields.get("name"))
    name = slug(written) or slug(from_path)
    if not name:
        raise ConfigError(f"{file} has no name with a letter or a digit in it. Add one.")
    return Skill(
        name=name,
        description=description,
        body=front.body,
        file=file,
        source=source,
        project=project,
        version=_text(metadata.get("version", fields.get("version"))),
        environment=_text(metadata.get("llmfunenvironment")) or None,
        always_apply=_is_on(metadata.get("llmfunalwaysapply", fields.get("alwaysapply"))),
        listed=not _is_on(fields.get("disablemodelinvocation")),
        warning=_warning(front, file, name, from_path),
    )


def reread(skill: Skill) -> Skill:
    return parse_skill(read_skill_text(skill.file, skill.project), skill.file, skill.source, skill.project)


def _warning(front: FrontMatter, file: Path, name: str, from_path: str) -> str | None:
    if front.slip:
        return f"{front.slip} The skill {name} was loaded all the same."
    if name != slug(from_path):
        return f"{file}: the skill was loaded as {name}, which differs from its folder's name."
    if len(name) > MAX_NAME:
        return f"{file}: the skill was loaded, but its name is longer than {MAX_NAME} characters."
    return None


def _folded(fields: Any) -> dict[str, Any]:
    return {fold(key): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _text(value: Any) -> str:
    """Flattens a value to one line. An unquoted `[text]` or `Use when: x` parses as a list or a map."""
    if isinstance(value, dict):
        return " ".join(f"{key}: {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None else " ".join(str(value).split())


def _is_on(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


def has_front_matter(text: str) -> bool:
    return bool(_OPENING.match(text))


def split_front_matter(text: str, name: str) -> FrontMatter:
    opening = _OPENING.match(text)
    if not opening:
        raise YamlError(name, 1, "There is no front matter. Put name and description between two --- lines.")
    lines_before = text.count("\n", 0, opening.end())
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise YamlError(name, lines_before, "The front matter is never closed. End it with a --- line.")
    header, body = text[opening.end() : closing.start()], text[closing.end() :].strip()
    if len(header) > MAX_FRONT_MATTER:
        raise ConfigError(f"{name}: the front matter passes the limit of {MAX_FRONT_MATTER:,} characters.")
    try:
        return FrontMatter(_strictly("\n" * lines_before + header, name), body)
    except YamlError as slip:
        fields = _leniently(header, name)
        if not fields or slip.past_limit:
            raise
        return FrontMatter(fields, body, slip)


def _strictly(header: str, name: str) -> dict[str, Any]:
    document = parse_yaml(header, name)
    if not isinstance(document.data, dict):
        raise YamlError(name, document.line_of(()), "Front matter is `key: value` lines.")
    return document.data


def _leniently(header: str, name: str) -> dict[str, Any]:
    """Reads each top-level entry on its own: as YAML if it is YAML, else as the text after the colon."""
    fields: dict[str, Any] = {}
    for entry in _ENTRY_START.split(textwrap.dedent(header.expandtabs(2))):
        if match := _ENTRY.match(entry):
            fields.setdefault(match[1], _value(match[1], match[2], name))
    return fields


def _value(key: str, text: str, name: str) -> Any:
    try:
        return _strictly(f"{key}: {text}", name).get(key)
    except YamlError:
        first, _, rest = text.partition("\n")
        nested = rest and not first.strip() and key.lower() == "metadata"
        return _nested(rest) if nested else _unquoted(text)


def _nested(text: str) -> dict[str, str]:
    entries = (_ENTRY.match(line.strip()) for line in text.split("\n"))
    return {entry[1]: _unquoted(entry[2]) for entry in entries if entry}


def _unquoted(text: str) -> str:
    words = re.sub(r"^[|>][-+]? ", "", " ".join(text.split()))
    return words[1:-1] if len(words) > 1 and words[0] == words[-1] and words[0] in "'\"" else words
