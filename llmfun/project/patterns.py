"""Gitignore patterns, compiled to one regular expression per file.

Projects write these patterns, so wildcards become atomic groups: none can stall the host by backtracking.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_NEVER = "(?!)"


class Patterns:
    """A list of gitignore patterns. The path of a folder must be given with a trailing slash."""

    def __init__(self, lines: Iterable[str], *, ignore_case: bool = False) -> None:
        trimmed = (_trim(line) for line in lines if not line.startswith("#"))
        self._lines = [line for line in trimmed if line.strip("!/")][::-1]
        self._flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)

    @classmethod
    def parse(cls, data: bytes) -> "Patterns":
        return cls(re.split("\r?\n", os.fsdecode(data).removeprefix("\ufeff")))

    def __bool__(self) -> bool:
        return bool(self._lines)

    def verdict(self, path: str) -> bool | None:
        """Returns whether the last pattern matching this exact path is not negated, or None if none match."""
        name = path[path.rfind("/", 0, -1) + 1 :]
        first = len(self._lines)
        for regex, numbers, anchored in self._compiled:
            if match := regex.fullmatch(path if anchored else name):
                first = min(first, numbers[(match.lastindex or 1) - 1])
        return not self._lines[first].startswith("!") if first < len(self._lines) else None

    def covers(self, path: str) -> bool:
        """Returns True if the path, or a folder above it, is selected."""
        return bool(self) and any(map(self.verdict, levels(path)))

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[str], list[int], bool]]:
        """Compiles the patterns. Those without a slash see only the last name, which is much faster."""
        compiled = []
        for anchored in (False, True):
            numbers = [n for n, line in enumerate(self._lines) if ("/" in line.rstrip("/")) == anchored]
            if numbers:
                source = "|".join(f"{_translate(self._lines[n].removeprefix('!'))}()" for n in numbers)
                compiled.append((re.compile(source, self._flags), numbers, anchored))
        return compiled


def levels(path: str) -> list[str]:
    """Returns each step of a path: `a/b/c` gives `a/`, `a/b/` and `a/b/c`."""
    return [path[: match.end()] for match in re.finditer("[^/]+/?", path)]


def _trim(line: str) -> str:
    bare = line.rstrip(" ")
    return line[: len(bare) + 1] if bare.endswith("\\") else bare


def _translate(pattern: str) -> str:
    names = pattern.strip("/").split("/")
    if names[-1] == "**":
        names.append("*")
    runs: list[list[str]] = [[]]
    for name in names:
        if name == "**":
            runs.append([])
        else:
            runs[-1].append(_translate_name(name))
    *leading, last = runs
    folders = ["".join(f"{name}/" for name in run) for run in leading]
    source = "".join(folders[:1]) + "".join(f"(?>(?:[^/]++/)*?{run})" for run in folders[1:])
    source += ("(?:[^/]++/)*" if leading else "") + "/".join(last)
    return source + ("/" if pattern.endswith("/") else "/?")


def _translate_name(name: str) -> str:
    runs = [""]
    for token in _TOKEN.findall(name):
        if token == "*":
            runs.append("")
        else:
            runs[-1] += _translate_token(token)
    if len(runs) == 1:
        return runs[0]
    middle = "".join(f"(?>[^/]*?{run})" for run in runs[1:-1])
    return f"{runs[0] or '(?=[^/])'}{middle}[^/]*{runs[-1]}"


def _translate_token(token: str) -> str:
    if token == "?":
        return "[^/]"
    if token in ("[", "\\"):
        return _NEVER
    if not token.startswith("["):
        return re.escape(token[-1])
    negated = token[1] in "!^"
    members = "".join(_translate_member(*found) for found in _MEMBER.findall(token[1 + negated : -1]))
    return f"(?!/)[{'^' * negated}{members}]" if members else _NEVER


def _translate_member(named: str, low: str, high: str) -> str:
    if named:
        return _CLASSES.get(named, "")
    return re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
