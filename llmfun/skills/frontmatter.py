"""Splits a SKILL.md into front matter and body, forgiving the slips that published skills are full of."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

from llmfun.config.yamlfile import YamlError, parse_yaml
from llmfun.errors import ConfigError

MAX_FRONT_MATTER = 64 << 10

# Blank lines and comments, such as a licence, may come first.
_OPENING = re.compile(r"(?>[\s\ufeff]+|<!--.*?-->)*+---[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"([\w-]+)[ \t]*:(.*)", re.DOTALL)
_ENTRY_START = re.compile(r"^(?=[\w][\w-]*[ \t]*:)", re.MULTILINE)


@dataclass(frozen=True)
class FrontMatter:
    fields: dict[str, Any]
    body: str
    slip: YamlError | None = None  # Why the fields had to be read one by one.


def has_front_matter(text: str) -> bool:
    return bool(_OPENING.match(text))


def split(text: str, name: str) -> FrontMatter:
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
    """Each top-level entry on its own: as YAML if it is YAML, else as the text after the colon."""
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
