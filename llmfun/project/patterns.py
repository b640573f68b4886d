"""Matches gitignore patterns as git does.

Projects write these patterns, so no step of parsing or matching may be long: a regular expression holds
every thread up, and with them the handling of signals. Wildcards therefore become atomic groups, which
cannot backtrack, and are compiled in small batches.
"""

import math
import os
import re
import string
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from llmfun.cancellation import stop_if_cancelled

_TOKEN = re.compile(r"\*++|\\.|\[[!^]?+\]?+(?:\[:\w*+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w*+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_PLAIN_NAME = re.compile(r"(\*(?=\.))?+([^*?\[\\/]++/?)")
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LONGEST_PATH = 4096
_BATCH_CHARACTERS = 1024


class OutOfTime(Exception):
    """Matching went past its deadline."""


class _MatchesNothing(Exception):
    """A pattern is malformed, or longer than any path. Git passes over such a line."""


@dataclass
class _Batch:
    """Wildcard patterns that share one regular expression, highest priority first."""

    anchored: bool  # Otherwise they see only a path's last name, which is much faster.
    flags: int
    patterns: dict[int, str] = field(default_factory=dict)  # By rank.
    size: int = 0

    @cached_property
    def compiled(self) -> tuple[re.Pattern[str], list[int]]:
        source = "|".join(f"{_translate(pattern)}()" for pattern in self.patterns.values())
        return re.compile(source, self.flags), list(self.patterns)


class Patterns:
    """A list of gitignore patterns. The path of a folder must be given with a trailing slash."""

    def __init__(self, lines: Iterable[str], *, ignore_case: bool = False, bytewise: bool = False) -> None:
        """With `bytewise`, `?` and `[...]` match one byte of a name, as in git, and not one character."""
        self._ignore_case, self._bytewise = ignore_case, bytewise
        trimmed = (_trim(self._spelled(line)) for line in lines if not line.startswith("#"))
        ranked = [line for line in trimmed if line.removeprefix("!").strip("/")][::-1]
        self._negated = [line.startswith("!") for line in ranked]
        self._names: dict[str, int] = {}  # The rank of each plain name. Most patterns are that, or a suffix.
        self._suffixes: dict[str, int] = {}
        self._batches: list[_Batch] = []
        filling: dict[bool, _Batch] = {}
        for rank, line in enumerate(ranked):
            self._add(rank, line.removeprefix("!"), filling)

    @classmethod
    def parse(cls, data: bytes, *, ignore_case: bool = False) -> "Patterns":
        """Reads an ignore file's bytes."""
        lines = os.fsdecode(data.removeprefix(b"\xef\xbb\xbf")).split("\n")
        bare = (line.removesuffix("\r").partition("\0")[0] for line in lines)
        return cls(bare, ignore_case=ignore_case, bytewise=True)

    def __len__(self) -> int:
        return len(self._negated)

    def verdict(self, path: str, deadline: float = math.inf) -> bool | None:
        """Returns whether the last pattern matching this exact path is not negated, or None if none match.

        It raises `OutOfTime` once `time.thread_time()` has passed `deadline`.
        """
        path = self._spelled(path)
        name = path[path.rfind("/", 0, -1) + 1 :]
        best = self._plain_rank(name)
        for batch in self._batches:
            if deadline != math.inf and time.thread_time() > deadline:
                raise OutOfTime
            stop_if_cancelled()
            regex, ranks = batch.compiled
            if match := regex.fullmatch(path if batch.anchored else name):
                best = min(best, ranks[(match.lastindex or 1) - 1])
        return not self._negated[best] if best < len(self) else None

    def covers(self, path: str) -> bool:
        """Returns True if the path, or a folder above it, is selected."""
        return bool(self) and any(map(self.verdict, levels(path)))

    def _spelled(self, text: str) -> str:
        return os.fsencode(text).decode("latin-1") if self._bytewise and not text.isascii() else text

    def _add(self, rank: int, pattern: str, filling: dict[bool, _Batch]) -> None:
        if plain := _PLAIN_NAME.fullmatch(pattern):
            table = self._suffixes if plain[1] else self._names
            key = lower_ascii(plain[2]) if self._ignore_case else plain[2]
            table.setdefault(key, rank)
            table.setdefault(key.removesuffix("/") + "/", rank)
            return
        anchored = "/" in pattern.removesuffix("/")
        batch = filling.get(anchored)
        if not batch or batch.size > _BATCH_CHARACTERS:
            flags = re.DOTALL | re.ASCII | (re.IGNORECASE if self._ignore_case else 0)
            batch = filling[anchored] = _Batch(anchored, flags)
            self._batches.append(batch)
        batch.patterns[rank] = pattern
        batch.size += len(pattern)

    def _plain_rank(self, name: str) -> int:
        name = lower_ascii(name) if self._ignore_case else name
        best, dot = self._names.get(name, len(self._negated)), -1
        while self._suffixes and (dot := name.find(".", dot + 1)) >= 0:
            best = min(best, self._suffixes.get(name[dot:], best))
        return best


def lower_ascii(text: str) -> str:
    """Folds letter case as git does, which is for ASCII only."""
    return text.lower() if text.isascii() else text.translate(_LOWER)


def levels(path: str) -> list[str]:
    """Returns each step of a path: `a/b/c` gives `a/`, `a/b/` and `a/b/c`."""
    return [path[: match.end()] for match in re.finditer("[^/]+/?", path)]


def _trim(line: str) -> str:
    """Drops trailing spaces, but not one that a backslash escapes."""
    bare = line.rstrip(" ")
    return line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]


def _translate(pattern: str) -> str:
    runs: list[list[str]] = [[]]  # The names between one `**` and the next.
    try:
        names = list(_names(pattern.removesuffix("/").removeprefix("/")))
        for name in [*names, ["*"]] if names[-1] == ["**"] else names:
            if name != ["**"]:
                runs[-1].append(_translate_name(name))
            elif runs[-1] or len(runs) == 1:
                runs.append([])
    except _MatchesNothing:
        return "(?!)"
    *leading, last = runs
    folders = ["".join(f"{name}/" for name in run) for run in leading]
    source = "".join(folders[:1]) + "".join(f"(?>(?:[^/]++/)*?{run})" for run in folders[1:])
    source += ("(?:[^/]++/)*" if leading else "") + "/".join(last)
    return source + ("/" if pattern.endswith("/") else "/?")


def _names(pattern: str) -> Iterator[list[str]]:
    """Splits a pattern at its slashes, and yields the tokens of each name."""
    name: list[str] = []
    needed = 0  # The least length of a path that matches.
    for match in _TOKEN.finditer(pattern):
        token = match[0][:2] if match[0].startswith("*") else match[0]
        is_slash = token in ("/", "\\/")
        needed += not token.startswith("*") and not (is_slash and name == ["**"])
        if token in ("[", "\\") or needed > _LONGEST_PATH or (is_slash and not name):
            raise _MatchesNothing
        if is_slash:
            yield name
            name = []
        else:
            name.append(token)
    if not name:
        raise _MatchesNothing
    yield name


def _translate_name(tokens: list[str]) -> str:
    runs = [""]  # What lies between one star and the next.
    for token in tokens:
        if token.startswith("*"):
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
    if not token.startswith("["):
        return re.escape(token[-1])
    negated = token[1] in "!^"
    found = dict.fromkeys(match.groups() for match in _MEMBER.finditer(token[1 + negated : -1]))
    return f"(?!/)[{'^' * negated}{''.join(_translate_member(*member) for member in found)}]"


def _translate_member(named: str | None, low: str, high: str | None) -> str:
    if named is None:
        return re.escape(low) + (f"-{re.escape(high)}" if high and high > low else "")
    if named not in _CLASSES:
        raise _MatchesNothing
    return _CLASSES[named]
