"""Reads globs as people write them: `*.py`, `.py`, `src/**/*.{js,ts}`, `*.c, *.h` or `!tests`."""

import re
from collections.abc import Callable
from fnmatch import translate

from llmfun_worker.protocol import Refusal

_MOST_CHARACTERS, _MOST_CHOICES = 2000, 200
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def alternatives(text: str) -> list[str]:
    """Splits a list at its commas, bars and spaces, after expanding braces. Quotes are dropped."""
    if len(text) > _MOST_CHARACTERS:
        raise Refusal(f"path and glob take at most {_MOST_CHARACTERS:,} characters. Search a whole folder.")
    pending = re.findall(r"(?:\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,;|])+", re.sub(r"\{[^{}]*\}", _closed_up, text))
    found: list[str] = []
    while pending:
        word = pending.pop().strip("'\"")
        if choice := _CHOICE.search(word):
            pending += [word[: choice.start()] + each + word[choice.end() :] for each in choice[1].split(",")]
        elif word:
            found.append(word)
        if len(found) + len(pending) > _MOST_CHOICES:
            raise Refusal(f"That stands for over {_MOST_CHOICES} globs. Give fewer, or wider ones.")
    return found[::-1]


def _closed_up(braces: re.Match[str]) -> str:
    return re.sub(r",\s+", ",", braces[0])


class Globs:
    """Matches a file if a glob fits its path, or that of a folder above it, and no `!` glob does."""

    def __init__(self, words: list[str], root: str, anchored: bool = False) -> None:
        """Unless `anchored`, a glob can start in any folder, so it may be relative to the searched one."""
        self._wanted: list[_Glob] = []
        self._unwanted: list[_Glob] = []
        for word in words:
            globs = self._unwanted if word.startswith("!") else self._wanted
            word = word.removeprefix("!").removeprefix(f"{root}/").removeprefix("/workarea/")
            word = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", word)  # As in `src/**.py`.
            parts = [part for part in word.split("/") if part not in ("", ".")]
            globs.append(_Glob(parts if anchored and len(parts) > 1 else ["**", *parts]))
            if re.fullmatch(r"\.?\w+", word):  # It may be a suffix.
                globs.append(_Glob(["**", f"*.{word.removeprefix('.')}"]))

    def match(self, path: str) -> bool:
        names = path.split("/")
        is_wanted = not self._wanted or any(glob.match(names) for glob in self._wanted)
        return is_wanted and not any(glob.match(names) for glob in self._unwanted)


class _Glob:
    def __init__(self, parts: list[str]) -> None:
        self._tests = [None if part == "**" else _name_test(part) for part in parts]
        # `*.js` is not meant to take in all of a folder `chart.js`.
        self._files_only = parts[-1].startswith("*.")

    def match(self, names: list[str]) -> bool:
        """Tracks each number of names that the parts so far can take up, so it never backtracks."""
        if self._files_only and (last := self._tests[-1]) and not last(names[-1]):
            return False
        taken = {0}
        for test in self._tests:
            if test is None:
                taken = set(range(min(taken), len(names) + 1))
            elif not (taken := {count + 1 for count in taken if count < len(names) and test(names[count])}):
                return False
        return not self._files_only or len(names) in taken


def _name_test(part: str) -> Callable[[str], object]:
    """A name also matches itself, as `[id].tsx` must."""
    return re.compile(f"{translate(part)}|{re.escape(part)}\\Z").match
