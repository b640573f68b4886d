"""Reads hand-edited YAML files, with errors that give the file, the line, the key and the fix."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from llmfun import logs
from llmfun.config.normalise import Normaliser, UnknownKey
from llmfun.config.problems import explain
from llmfun.config.shapes import dotted, fold
from llmfun.config.yamltree import TOO_DEEP, KeyPath, Refused, Tree
from llmfun.errors import ConfigError, UnsafeFile
from llmfun.safefs import MAX_FILE_BYTES, read_regular
from llmfun.text import decode_document

ModelT = TypeVar("ModelT", bound=BaseModel)


class YamlError(ConfigError):
    """The text is not valid YAML, or uses a part of YAML that llmfun refuses."""

    def __init__(self, name: str, line: int, reason: str, *, past_limit: bool = False) -> None:
        super().__init__(f"{name}, line {line}: {reason}")
        self.past_limit = past_limit


@dataclass(frozen=True)
class Document:
    name: str
    data: Any  # Maps have text keys. An empty file is an empty map.
    lines: Mapping[KeyPath, int]
    warnings: tuple[str, ...] = ()

    def line_of(self, key_path: Sequence[str | int]) -> int:
        """Returns the line of a key in any spelling, or else of the nearest key that encloses it."""
        for length in range(len(key_path), 0, -1):
            path = tuple(key_path[:length])
            if line := self.lines.get(path) or self._folded_lines.get(tuple(map(fold, path))):
                return line
        return self.lines.get((), 1)

    def where(self, key_path: Sequence[str | int]) -> str:
        return f"{self.name}, line {self.line_of(key_path)}"

    def validate(self, model: type[ModelT], at: KeyPath = ()) -> ModelT:
        """Validates the data, or its part at `at`. An unknown key only warns, unless the model forbids it."""
        normaliser = Normaliser(keep_unknown=True)
        data = self.normalised(model, normaliser, at)
        unknown = list(map(self.describe_unknown, normaliser.unknown))
        if unknown and model.model_config.get("extra") == "forbid":
            raise ConfigError("\n".join(unknown).replace(" and has no effect", ""))
        for warning in (*(() if at else self.warnings), *unknown):
            logs.warning(warning)
        try:
            return model.model_validate(data)
        except ValidationError as error:
            raise explain(error, data, lambda path: self.where((*at, *path))) from None

    def normalised(self, model: type[BaseModel], normaliser: Normaliser, at: KeyPath = ()) -> Any:
        data = self.data
        for part in at:
            data = data[part]
        data = normaliser.normalise(data, model, at)
        for path in normaliser.repeated:
            raise ConfigError(f"{self.where(path)}: {dotted(path)} is given in two spellings. Remove one.")
        return data

    def describe_unknown(self, key: UnknownKey, advice: str = "") -> str:
        advice = advice or (
            f"Did you mean {key.suggestion}?" if key.suggestion else "Correct it or remove it."
        )
        return f"{self.where(key.path)}: {dotted(key.path)} is not a known key and has no effect. {advice}"

    @cached_property
    def _folded_lines(self) -> dict[KeyPath, int]:
        return {tuple(map(fold, path)): line for path, line in self.lines.items()}


def read_yaml(path: Path) -> Document:
    """Reads a file that the user named. Read a project's file with `safefs.read_inside` instead."""
    return parse_yaml(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        return "" if str(path) == os.devnull else decode_document(read_regular(Path(os.path.realpath(path))))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnsafeFile as error:
        raise ConfigError(str(error)) from None


def parse_yaml(text: str, name: str) -> Document:
    """Parses one YAML document. Messages call it `name`."""
    if len(text) > MAX_FILE_BYTES:
        raise ConfigError(f"{name} is larger than the limit of {MAX_FILE_BYTES:,} bytes. Shorten it.")
    text = text.lstrip("\ufeff").replace("\r\n", "\n")
    tree = _tree(text, name)
    cut = "YAML reads the text from # on as a comment. If it is part of the value, put the value in quotes."
    warnings = tuple(f"{name}, line {line}: {cut}" for line in tree.cut_lines)
    return Document(name, {} if tree.data is None else tree.data, tree.lines, warnings)


def _tree(text: str, name: str) -> Tree:
    if unprintable := yaml.reader.Reader.NON_PRINTABLE.search(text):
        reason = f"The character U+{ord(unprintable[0]):04X} is not allowed. Save the file as UTF-8 text."
        raise YamlError(name, text.count("\n", 0, unprintable.start()) + 1, reason)
    try:
        return Tree(text)
    except Refused as refusal:
        raise YamlError(name, refusal.line, str(refusal), past_limit=refusal.past_limit) from None
    except yaml.MarkedYAMLError as error:
        line, reason = _syntax_problem(error, text.split("\n"))
        if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and meets its own limit first.
            raise YamlError(name, line, TOO_DEEP, past_limit=True) from None
        raise YamlError(name, line, reason) from None


def _syntax_problem(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """Returns the line of a syntax error, and a fix. It never quotes the line, which may hold a secret."""
    problem, context = error.problem or "", error.context or ""
    unclosed = "flow" in context or "quoted" in context or "simple key" in context
    mark = error.context_mark if unclosed and "escape" not in problem else error.problem_mark
    row, column = (min(mark.line, len(lines) - 1), mark.column) if mark else (0, 0)
    indent = lines[row][: len(lines[row]) - len(lines[row].lstrip())]
    fixes = (
        ("\t" in indent, "Indent with spaces, not tabs."),
        (
            "\xa0" in "".join(lines[max(row - 1, 0) : row + 1]),
            "Retype the no-break space here or just above.",
        ),
        (lines[row].startswith("```"), "Remove the Markdown fence."),
        (lines[row][column : column + 1] in ("@", "`", "%"), "Quote a value that starts with @, ` or %."),
        ("escape" in problem or "hexdecimal" in problem, "Use single quotes around a value with a \\."),
        ("simple key" in context, "Write `key: value`, with a space after the colon."),
        (unclosed, "Close the bracket or quote that opens here, and quote values that hold { or [."),
        ("mapping values" in problem, "Quote a value that holds a colon, and check the indentation."),
        (True, "Check the indentation, and quote values that hold punctuation."),
    )
    return row + 1, f"This is not valid YAML ({problem}). {next(fix for suits, fix in fixes if suits)}"
