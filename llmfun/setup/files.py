"""A read-only view of a project's files as bounded data. A file that cannot be used gives a warning."""

import configparser
import json
import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import yaml

from llmfun.errors import LlmfunError
from llmfun.project.data import Data, load_toml
from llmfun.setup.plan import Sourced
from llmfun.text import decode_document, paste_advice, shorten

MAX_FILE_BYTES = 8 << 20  # Lock files are the largest that detection reads.
MAX_YAML_BYTES = 512 << 10  # PyYAML is some twenty times slower than the other parsers.
MAX_YAML_VALUES = 100_000
MAX_TOTAL_BYTES = 64 << 20
_PARSE_ERRORS = (ValueError, RecursionError, yaml.YAMLError, configparser.Error)


class ProjectFiles:
    """The regular files of one snapshot. Only `paths` are passed to `read`, so leave links out of them."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes]) -> None:
        self.paths = frozenset(paths)
        self.consulted: set[str] = set()  # The files whose contents were asked for, also through `within`.
        self._read = read
        self._prefix = ""
        self._bytes_left = MAX_TOTAL_BYTES
        self._warnings: dict[Sourced[str], None] = {}
        self._text = cache(self._read_text)
        self._parsed = cache(self._parse)

    def __contains__(self, path: str) -> bool:
        return path in self.paths

    def first(self, *paths: str) -> str:
        """Returns the first of these files that exists, or an empty string."""
        return next((path for path in paths if path in self.paths), "")

    def glob(self, *patterns: str) -> list[str]:
        """Returns the matching paths, sorted. `*` stays within one name; a leading `**/` is any folder."""
        found: set[str] = set()
        for pattern in patterns:
            # A test of the plain ends is many times quicker than a match, and rules out most paths.
            start = re.split(r"[*?\[]", pattern)[0]
            end = re.split(r"[*?\]/]", pattern)[-1]
            likely = [path for path in self.paths if path.endswith(end) and path.startswith(start)]
            found.update(path for path in likely if _matches(path, pattern))
        return sorted(found)

    def text(self, path: str) -> str:
        """Returns a file's text with LF line ends, or an empty string if it is missing or unusable."""
        return self._text(path) if path in self.paths else ""

    def toml(self, path: str) -> Data:
        return self._parsed(path, "TOML", load_toml)

    def json(self, path: str) -> Data:
        return self._parsed(path, "JSON", json.loads)

    def yaml(self, path: str) -> Data:
        """Parses YAML with every scalar as a string, so that `3.10` and `on` stay as they were written."""
        return self._parsed(path, "YAML", _load_yaml)

    def ini(self, path: str) -> Data:
        """Parses an INI file into a table of sections, with no interpolation."""
        return self._parsed(path, "INI", load_ini)

    def parse(self, path: str, kind: str, load: Callable[[str], Any]) -> Data:
        """Parses a file of another format. `load` raises ValueError for a malformed one."""
        return self._parsed(path, kind, load)

    def within(self, folder: str) -> "ProjectFiles":
        """Returns a view of one folder, with paths that start there. Its warnings are added to these."""
        prefix = f"{folder}/"
        paths = [path.removeprefix(prefix) for path in self.paths if path.startswith(prefix)]
        view = ProjectFiles(paths, lambda path: self._read(prefix + path))
        view._warnings, view.consulted, view._prefix = self._warnings, self.consulted, self._prefix + prefix
        return view

    def warn(self, path: str, text: str) -> None:
        self._warnings[Sourced(text, self._prefix + path)] = None

    @property
    def warnings(self) -> tuple[Sourced[str], ...]:
        return tuple(self._warnings)

    def _read_text(self, path: str) -> str:
        self.consulted.add(self._prefix + path)
        if self._bytes_left <= 0:
            self.warn(path, f"{path} was skipped: detection reads {MAX_TOTAL_BYTES >> 20} MB at most.")
            return ""
        try:
            data = self._read(path)
        except (LlmfunError, OSError) as error:
            self.warn(path, f"{path} was skipped, as it cannot be read: {shorten(str(error), 200)}")
            return ""
        self._bytes_left -= len(data)
        if len(data) > MAX_FILE_BYTES:
            self.warn(path, f"{path} was skipped, as it is larger than {MAX_FILE_BYTES >> 20} MB.")
            return ""
        return decode_document(data)

    def _parse(self, path: str, kind: str, load: Callable[[str], Any]) -> Data:
        if not (text := self.text(path)).strip():
            return Data()
        try:
            return Data(load(text))
        except _PARSE_ERRORS as error:
            cause = f"{shorten(str(error), 200)}.{paste_advice(text)}"
            self.warn(path, f"{path} was skipped, as it cannot be read as {kind}: {cause}")
            return Data()


def _matches(path: str, pattern: str) -> bool:
    names, parts = path.split("/"), pattern.split("/")
    if parts[0] == "**":
        parts = parts[1:]
        names = names[-len(parts) :]
    return len(names) == len(parts) and all(map(fnmatchcase, reversed(names), reversed(parts)))


def load_ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text, "")
    return {name: dict(parser[name]) for name in parser.sections()}


def _load_yaml(text: str) -> Any:
    if len(text) > MAX_YAML_BYTES:
        raise ValueError(f"it is larger than {MAX_YAML_BYTES >> 10} KB")
    left = MAX_YAML_VALUES

    # Aliases are counted each time they are used, since a few lines of them can stand for billions of values.
    def plain(node: yaml.Node) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError(f"it expands to more than {MAX_YAML_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        table = {key.value: plain(value) for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        merged = Data(table.pop("<<", None))
        for other in (merged, *merged):
            table = {key: value.value for key, value in other.items()} | table
        return table

    root = yaml.compose(text, yaml.SafeLoader)
    return plain(root) if root else None
