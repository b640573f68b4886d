"""Changes one value in a YAML file, and leaves every other byte as it is.

A library that loads and dumps the file would change its indentation, its line ends and its numbers.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from llmfun.config.shapes import Step
from llmfun.config.yamlfile import parse_yaml
from llmfun.config.yamltree import plain_value
from llmfun.errors import ConfigError
from llmfun.text import decode_document

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LINE_END = re.compile(r"\r\n?|\n")
_COMMENT = re.compile(r"#[^\r\n]*")
_PLAIN = re.compile(r"[\w/~.$][\w/~.$@=+*:-]*( [\w/~.$@=+*&|-]+)*(?<!:)", re.ASCII)
_OLD_SWITCHES = ("yes", "no", "on", "off")  # Other programs that read the file may take them for switches.


class _NoPlace(Exception):
    """The file's layout has no place for the value."""


def with_value(data: bytes, name: str, steps: Sequence[Step], value: object) -> bytes:
    """Returns the file with the value set. Raises `ConfigError` if any other value would change with it."""
    before = parse_yaml(decode_document(data), name).data
    mark, encoding, text = _decoded(data)
    try:
        expected = _assigned(before, steps, value)
        edited = _Editor(text, only_ascii=encoding == "latin-1").set(steps, value)
        result = mark + edited.encode(encoding)
        if parse_yaml(decode_document(result), name).data == expected:
            return result
    except (_NoPlace, ConfigError, yaml.YAMLError):
        pass
    raise ConfigError(
        f"{name} has no place where this value alone can be set: the list has no such item, the section "
        "is not a map, or an anchor shares it with other keys. Edit the file instead."
    )


def value_at(data: Any, steps: Sequence[Step]) -> Any:
    """Returns what a parsed file holds for a setting, or None."""
    for step in steps:
        if not isinstance(data, dict | list):
            return None
        pairs = data.items() if isinstance(data, dict) else enumerate(data)
        data = next((value for key, value in pairs if step.matches(key)), None)
    return data


def _decoded(data: bytes) -> tuple[bytes, str, str]:
    """Returns the byte order mark, the encoding, and the text with its own line ends."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    encoding = _MARKS.get(mark) or json.detect_encoding(data)
    try:
        return mark, encoding, data[len(mark) :].decode(encoding)
    except UnicodeDecodeError:
        return mark, "latin-1", data[len(mark) :].decode("latin-1")


def _assigned(data: Any, steps: Sequence[Step], value: object) -> object:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step.key, int):
        if not isinstance(data, list) or step.key >= len(data):
            raise _NoPlace
        return [_assigned(item, rest, value) if at == step.key else item for at, item in enumerate(data)]
    if not isinstance(data := {} if data is None else data, dict):
        raise _NoPlace
    key = next(filter(step.matches, data), step.key)
    return data | {key: _assigned(data.get(key), rest, value)}


@dataclass
class _Editor:
    text: str
    only_ascii: bool

    def __post_init__(self) -> None:
        self._newline = found[0] if (found := _LINE_END.search(self.text)) else "\n"
        # libyaml refuses these bytes of a file that is not in Unicode. Only their places matter here.
        readable = re.sub("[\x80-\x9f]", "?", self.text) if self.only_ascii else self.text
        roots = yaml.compose_all(readable, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._root: Any = next((root for root in roots if not _is_absent(root)), None)

    def set(self, steps: Sequence[Step], value: object) -> str:
        if self._root is None:
            return self._insert_lines(len(self.text), self._lines(steps, value, 0))
        key, node = None, self._root
        for depth, step in enumerate(steps):
            if isinstance(node, yaml.SequenceNode) and isinstance(step.key, int):
                key, node = None, node.value[step.key]
            elif not isinstance(node, yaml.MappingNode):
                return self._replace(key, node, _assigned(None, steps[depth:], value))
            elif pair := next((pair for pair in node.value if step.matches(pair[0].value)), None):
                key, node = pair
            else:
                return self._add(node, steps[depth:], value)
        return self._replace(key, node, value)

    def _add(self, section: Any, steps: Sequence[Step], value: object) -> str:
        if not section.flow_style:
            lines = self._lines(steps, value, section.value[0][0].start_mark.column)
            return self._insert_lines(self._end(section), lines)
        at = self._end_of_pair(*section.value[-1]) if section.value else section.end_mark.index - 1
        entry = self._written(_assigned(None, steps, value))[1:-1]
        return f"{self.text[:at]}{', ' * bool(section.value)}{entry}{self.text[at:]}"

    def _replace(self, key: Any, node: Any, value: object) -> str:
        """Replaces a node. The comments inside it move to above its line."""
        if key:
            start, end = self._after_colon(key), self._end_of_pair(key, node)
            gap = re.match(r"[ \t]*", self.text[start:end])[0] or " "  # type: ignore[index]
        else:
            start, end, gap = node.start_mark.index, self._end(node), ""
        line = max(self.text.rfind("\n", 0, start), self.text.rfind("\r", 0, start)) + 1
        indent = " " * (len(self.text[line:start]) - len(self.text[line:start].lstrip(" ")))
        comments = "".join(f"{indent}{each}{self._newline}" for each in self._comments(node, start, end))
        head = f"{self.text[:line]}{comments}{self.text[line:start]}"
        return f"{head}{gap}{self._written(value)}{self.text[end:]}"

    def _comments(self, node: Any, start: int, end: int) -> Iterator[str]:
        for scalar in _scalars(node):
            if (first := scalar.start_mark.index) >= start:
                if scalar.style in ("|", ">"):  # A comment may follow the indicator.
                    first += len(_LINE_END.split(self.text[first:], maxsplit=1)[0])
                yield from _COMMENT.findall(self.text, start, first)
                start = scalar.end_mark.index
        yield from _COMMENT.findall(self.text, start, end)

    def _after_colon(self, key: Any) -> int:
        if not (colon := re.compile(r"[ \t]*:").match(self.text, key.end_mark.index)):
            raise _NoPlace
        return colon.end()

    def _end_of_pair(self, key: Any, node: Any) -> int:
        if _is_absent(node):
            return self._after_colon(key)
        if node.start_mark.index >= key.end_mark.index:
            return self._end(node)
        # An alias has the marks of its anchor.
        alias = re.compile(r"\*[\w-]+").search(self.text, key.end_mark.index)
        return alias.end() if alias else self._after_colon(key)

    def _end(self, node: Any) -> int:
        """Returns where a node's own text ends. A block's mark lies past the comments that follow it."""
        if isinstance(node, yaml.ScalarNode) or node.flow_style:
            return len(self.text[: node.end_mark.index].rstrip())
        last = node.value[-1]
        return self._end_of_pair(*last) if isinstance(node, yaml.MappingNode) else self._end(last)

    def _lines(self, steps: Sequence[Step], value: object, column: int) -> list[str]:
        lines = [f"{' ' * (column + 2 * at)}{self._written(step.key)}:" for at, step in enumerate(steps)]
        return [*lines[:-1], f"{lines[-1]} {self._written(value)}"]

    def _insert_lines(self, after: int, lines: list[str]) -> str:
        """Adds lines below the one that holds the index `after`."""
        at = found.end() if (found := _LINE_END.search(self.text, after)) else len(self.text)
        head = self.text[:at]
        head += self._newline if head and head[-1] not in "\r\n" else ""
        return head + "".join(line + self._newline for line in lines) + self.text[at:]

    def _written(self, value: object) -> str:
        """Writes a value on one line, in a form that also holds inside brackets."""
        if isinstance(value, dict):
            pairs = (f"{self._written(key)}: {self._written(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._written, value))}]"
        if not isinstance(value, str):
            return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
        if _PLAIN.fullmatch(value) and plain_value(value) == value and value.lower() not in _OLD_SWITCHES:
            return value
        quoted = yaml.safe_dump(str(value), default_style='"', allow_unicode=not self.only_ascii, width=2**30)
        return quoted.rstrip("\n")


def _is_absent(node: Any) -> bool:
    return bool(node.start_mark.index == node.end_mark.index)


def _scalars(node: Any) -> Iterator[Any]:
    if isinstance(node, yaml.ScalarNode):
        yield node
        return
    for child in node.value:
        for part in child if isinstance(child, tuple) else [child]:
            yield from _scalars(part)
