"""Reads `.gitattributes` files as data, and converts a file's line ends as `git add` would."""

import codecs
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from llmfun.errors import UnsafeFile
from llmfun.project.paths import parents, shown
from llmfun.project.patterns import Patterns

ATTRIBUTES_NAME = ".gitattributes"
MAX_LINE_BYTES = 2047  # Git skips a longer line.
_MAX_RULES = 10_000
_MACRO = "[attr]"
_BUILT_IN = b"[attr]binary -diff -merge -text"
_QUOTED = re.compile(rb'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+)"')
_WORD = re.compile(rb"[^ \t\r]+")
_SETTING = re.compile(r"([-!]?)([\w.][-\w.]*)(?:=(.*))?", re.ASCII | re.DOTALL)
_CONTROL = bytes(set(range(32)) - set(b"\b\t\x1b\f\r\n")) + b"\x7f"

Value = bool | str | None  # Set, unset, given a value, or unspecified.


class _Rule(NamedTuple):
    pattern: str
    settings: Sequence[tuple[str, Value]]


@dataclass(frozen=True)
class Conversion:
    """What git does to one path's contents on their way into a commit."""

    line_ends: Literal["keep", "convert", "guess"]
    driver: str | None = None  # An attribute whose conversion only git can do, such as `filter=lfs`.
    ident: bool = False

    def unsupported(self, data: bytes) -> str | None:
        """Returns the attribute that keeps us from converting these contents, or None."""
        return self.driver or ("ident" if self.ident and b"$Id:" in data else None)

    def to_git(self, data: bytes, committed: Callable[[], bytes]) -> bytes:
        """Converts line ends. When git has to guess, it spares a file that was `committed` with CRLF."""
        if self.line_ends == "keep" or b"\r\n" not in data:
            return data
        if self.line_ends == "guess":
            if _looks_binary(data):
                return data
            if b"\r\n" in (before := committed()) and not _looks_binary(before):
                return data
        return data.replace(b"\r\n", b"\n")


class Attributes:
    """A checkout's attributes. Paths are relative to its root."""

    def __init__(
        self,
        read: Callable[[str], bytes],
        *,
        outer: Sequence[bytes] = (),
        info: bytes = b"",
        autocrlf: bool = False,
        ignore_case: bool = False,
    ) -> None:
        """`read` gives a `.gitattributes` by its path. `outer` has the system's file, then the user's."""
        self._read, self._autocrlf, self._ignore_case = read, autocrlf, ignore_case
        self._count = 0
        self._folders: dict[str, list[_Rule]] = {}
        self._patterns: dict[str, Patterns] = {}
        self._outer = [
            rule for data in (_BUILT_IN, *outer) for rule in self._parse(data, "core.attributesFile")
        ]
        self._info = self._parse(info, ".git/info/attributes")
        self._macros = {
            rule.pattern.removeprefix(_MACRO): rule.settings
            for rule in (*self._outer, *self._in_folder(""), *self._info)
            if rule.pattern.startswith(_MACRO)
        }

    def conversion(self, path: str) -> Conversion:
        found = self._values(path)
        known = (True, False, "input", "auto")
        text = next((found[name] for name in ("text", "crlf") if found.get(name) in known), None)
        line_ends: Literal["keep", "convert", "guess"] = "guess" if self._autocrlf else "keep"
        if text is False:
            line_ends = "keep"
        elif text == "auto":
            line_ends = "guess"
        elif text or found.get("eol") in ("lf", "crlf"):
            line_ends = "convert"
        driver = None
        if isinstance(name := found.get("filter"), str):
            driver = f"filter={name}"
        elif (name := found.get("working-tree-encoding")) and str(name).lower() not in ("utf-8", "utf8"):
            driver = f"working-tree-encoding={name}"
        return Conversion(line_ends, driver, found.get("ident") is True)

    def _values(self, path: str) -> dict[str, Value]:
        """Walks the rules from the strongest to the weakest, so the first value of a name stands."""
        folders = ((self._in_folder(folder), folder and f"{folder}/") for folder in (*parents(path), ""))
        found: dict[str, Value] = {}
        for rules, prefix in ((self._info, ""), *folders, (self._outer, "")):
            for rule in reversed(rules):
                pending = list(rule.settings) if self._matches(rule.pattern, path[len(prefix) :]) else []
                while pending:
                    name, value = pending.pop()
                    if name not in found:
                        found[name] = value
                        pending += self._macros.get(name, ()) if value is True else ()
        return found

    def _matches(self, pattern: str, path: str) -> bool:
        if pattern.startswith((_MACRO, "!")):
            return False
        if pattern not in self._patterns:
            # A quoted pattern may start with `#` or end in a space, which an ignore file has to escape.
            line = re.sub(r"^#| \Z", r"\\\g<0>", pattern)
            self._patterns[pattern] = Patterns([line], ignore_case=self._ignore_case, bytewise=True)
        return bool(self._patterns[pattern].verdict(path))

    def _in_folder(self, folder: str) -> list[_Rule]:
        if folder not in self._folders:
            path = os.path.join(folder, ATTRIBUTES_NAME)
            self._folders[folder] = self._parse(self._read(path), path)
        return self._folders[folder]

    def _parse(self, data: bytes, source: str) -> list[_Rule]:
        rules = []
        for rule in _rules(data):
            rules.append(rule)
            self._count += 1
            if self._count > _MAX_RULES:
                raise UnsafeFile(f"{shown(source)} takes git's attributes past {_MAX_RULES:,} rules")
        return rules


def _rules(data: bytes) -> Iterator[_Rule]:
    for whole in data.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        line = whole.partition(b"\0")[0].lstrip(b" \t\r")
        if not line or line.startswith(b"#") or len(whole.removesuffix(b"\r")) > MAX_LINE_BYTES:
            continue
        if quoted := _QUOTED.match(line):
            pattern, words = codecs.escape_decode(quoted[1])[0], _WORD.findall(line, quoted.end())
        else:
            pattern, *words = _WORD.findall(line)
        settings = [_SETTING.fullmatch(os.fsdecode(word)) for word in words]
        if settings and all(settings):  # Git drops the whole line for one bad name.
            yield _Rule(os.fsdecode(pattern), [(found[2], _value(found)) for found in settings if found])


def _value(setting: re.Match[str]) -> Value:
    if setting[1]:
        return False if setting[1] == "-" else None
    return True if setting[3] is None else setting[3]


def _looks_binary(data: bytes) -> bool:
    """Makes git's guess: a NUL, a lone CR, or more than one control code for 128 other characters."""
    if b"\0" in data or data.count(b"\r") != data.count(b"\r\n"):
        return True
    control = len(data) - len(data.translate(None, _CONTROL))
    other = len(data) - control - data.count(b"\r") - data.count(b"\n")
    return other >> 7 < control - data.endswith(b"\x1a")
