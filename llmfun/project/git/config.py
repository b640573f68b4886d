"""Reads git's settings as data: the system's and the user's, which are trusted, and a repository's.

dulwich has a parser, but it is too slow to import for every command, and does not say where a value is from.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from llmfun.project.git.files import UnreadableGit, read_git_file, read_own, resolve
from llmfun.safefs import MAX_FILE_BYTES

_MAX_FILES = 50
_MAX_BYTES = 2 * MAX_FILE_BYTES  # Of all files together.
_TOKEN = re.compile(
    r"""(?:\s|[#;].*+)*+ (?:
        \[ (?P<section>[\w.-]++) (?:[ \t]++ "(?P<subsection>(?:[^"\\\n]|\\.)*+)")? \]
      | (?P<name>[A-Za-z][\w-]*+) [ \t]*+
        (?: = [ \t]*+ (?P<value>(?:[^"\\\n#;]|\\[\s\S]|"(?:[^"\\\n]|\\[\s\S])*+")*+) )?
    )""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE_OR_QUOTE = re.compile(r'\\([\s\S])|"')
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
_FALSE = ("false", "no", "off", "0", "")


class GitSetting(NamedTuple):
    key: str  # As `git config --list` prints it: only a subsection keeps its capitals.
    value: str
    trusted: bool  # False if the repository set it. Never open a path that such a value names.


class GitConfig:
    """The settings in the order that git reads them, so the last value of a key is the one in force."""

    def __init__(self, settings: Sequence[GitSetting]) -> None:
        self.settings = settings
        self._last = {setting.key: setting for setting in settings}

    def find(self, key: str) -> GitSetting | None:
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        return self._last.get(f"{section.lower()}.{subsection}{dot}{name.lower()}")

    def get(self, key: str, default: str = "") -> str:
        return setting.value if (setting := self.find(key)) else default

    def flag(self, key: str, default: bool = False) -> bool:
        return setting.value.lower() not in _FALSE if (setting := self.find(key)) else default

    def trusted(self) -> "GitConfig":
        """Returns the settings without those of the repository."""
        return GitConfig([setting for setting in self.settings if setting.trusted])

    def untrusted(self) -> "GitConfig":
        """Returns only the repository's own settings."""
        return GitConfig([setting for setting in self.settings if not setting.trusted])

    def subsections(self, section: str) -> list[str]:
        """Returns names such as those of the remotes, for "remote"."""
        keys = (key.removeprefix(f"{section}.") for key in self._last if key.startswith(f"{section}."))
        return list(dict.fromkeys(key.rpartition(".")[0] for key in keys if "." in key))


class RepositoryPlace(NamedTuple):
    """What an include's condition is tested against, and where a repository's own includes may lie."""

    root: Path
    git_dir: Path
    common_dir: Path
    branch: str | None


def read_config(place: RepositoryPlace | None = None) -> GitConfig:
    """Reads the settings in force in a repository, or outside any. A file over 1 MB counts as empty."""
    reader = _ConfigReader(place)
    settings = [setting for file in _own_files() for setting in reader.read(file, trusted=True)]
    if place:
        settings += reader.read(place.common_dir / "config", trusted=False)
        if GitConfig(settings).flag("extensions.worktreeConfig"):
            settings += reader.read(place.git_dir / "config.worktree", trusted=False)
    return GitConfig(settings)


def user_git_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"


def parse_config(data: bytes) -> Iterator[tuple[str, str]]:
    """Yields each key and value, up to the first line that is not valid. A key alone means "true"."""
    text = os.fsdecode(data).removeprefix("\ufeff").replace("\r\n", "\n").partition("\0")[0]
    section, position = "", 0
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token["section"]:
            section = token["section"].lower()
            if token["subsection"] is not None:
                section += "." + re.sub(r"\\(.)", r"\1", token["subsection"])
            if len(section) > 1000:  # Each key repeats it.
                return
        else:
            value = "true" if token["value"] is None else token["value"].rstrip(" \t")
            yield f"{section}.{token['name'].lower()}", _ESCAPE_OR_QUOTE.sub(_unescaped, value)


def _unescaped(found: re.Match[str]) -> str:
    return _ESCAPES.get(found[1], found[1] or "")


def _own_files() -> list[Path]:
    system = os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")
    files = [Path(system)] if os.environ.get("GIT_CONFIG_NOSYSTEM", "").lower() in _FALSE else []
    if (named := os.environ.get("GIT_CONFIG_GLOBAL")) is not None:
        return [*files, Path(named)]
    return [*files, user_git_folder() / "config", Path.home() / ".gitconfig"]


class _ConfigReader:
    def __init__(self, place: RepositoryPlace | None) -> None:
        self._place = place
        self._files_left, self._bytes_left = _MAX_FILES, _MAX_BYTES

    def read(self, file: Path, *, trusted: bool) -> Iterator[GitSetting]:
        self._files_left -= 1
        if self._files_left < 0 or self._bytes_left < 0:
            return
        data = b""
        with suppress(UnreadableGit):
            data = read_own(file) if trusted else self._inside(file)
        self._bytes_left -= len(data)
        for key, value in parse_config(data):
            yield GitSetting(key, value, trusted)
            if self._files_left > 0 and self._includes(key, file, trusted):
                yield from self.read(file.parent / os.path.expanduser(value), trusted=trusted)

    def _inside(self, file: Path) -> bytes:
        folders = (self._place.common_dir, self._place.git_dir, self._place.root) if self._place else ()
        return next(filter(None, (read_git_file(folder, str(file)) for folder in folders)), b"")

    def _includes(self, key: str, file: Path, trusted: bool) -> bool:
        """Returns True if the key includes a file. Only the user's own conditions are tested."""
        found = trusted and re.fullmatch(r"includeif\.(gitdir|gitdir/i|onbranch):(.+)\.path", key)
        if not (found and self._place):
            return key == "include.path"
        kind, pattern = found[1], found[2] + "*" * found[2].endswith("/")
        if kind == "onbranch":
            return fnmatchcase(self._place.branch or "", pattern)
        if pattern.startswith(("~", "./")):
            pattern = str(resolve(file.parent, os.path.expanduser(pattern)))
        pattern, folder = pattern if pattern.startswith("/") else f"*/{pattern}", str(self._place.git_dir)
        return fnmatchcase(*((folder, pattern) if kind == "gitdir" else (folder.lower(), pattern.lower())))
