"""Remembers which files ripgrep finds in a folder, as listing them adds up to half to a search's time.

That depends only on the names in each folder and on git's ignore files, so their statuses are the key.
"""

import os
from collections.abc import Callable, Set
from typing import NamedTuple

from llmfun_worker.files.access import BULKY_FOLDERS
from llmfun_worker.tree.index import Status, settled, status_of

_RULE_FILES = {".gitignore": ".gitignore", ".git": ".git/info/exclude"}  # By the name that reveals each.


class _Folder(NamedTuple):
    status: Status
    subfolders: list[str]
    rule_files: list[str]


class _Survey(NamedTuple):
    top: str
    folders: dict[str, _Folder]
    rule_files: dict[str, Status | None]  # None for one that is missing.


class _Unsure(Exception):
    """A change could go unnoticed, or looking for one would cost more than it saves."""


class WalkCache:
    """Holds the latest walk's result."""

    def __init__(self) -> None:
        self._folders: dict[str, _Folder] = {}
        self._latest: tuple[_Survey, Set[str]] | None = None

    def files(self, top: str, walk: Callable[[], Set[str]], max_folders: int) -> Set[str]:
        """Returns what `walk` finds below `top`, which is absolute. It is called unless nothing changed."""
        try:
            survey = self._survey(top, max_folders)
        except (OSError, _Unsure):
            return walk()
        if not (latest := self._latest) or latest[0] != survey:
            latest = self._latest = survey, walk()
        return latest[1]

    def _survey(self, top: str, max_folders: int) -> _Survey:
        """Looks at ignored folders too, since only ripgrep knows which those are."""
        if len(self._folders) > 2 * max_folders:
            self._folders = {}
        folders, pending, above = {}, [top], top
        rule_files: list[str] = []
        while above != (above := os.path.dirname(above)):
            rule_files += [os.path.join(above, name) for name in _RULE_FILES.values()]
        while pending:
            path = pending.pop()
            folder, status = self._folders.get(path), status_of(os.lstat(path))
            if not folder or folder.status != status:
                folder = self._folders[path] = _read_folder(path, _certain(status))
            folders[path] = folder
            pending += folder.subfolders
            rule_files += folder.rule_files
            if len(folders) > max_folders:
                raise _Unsure
        return _Survey(top, folders, {path: _rule_status(path) for path in rule_files})


def _read_folder(path: str, status: Status) -> _Folder:
    folder = _Folder(status, [], [])
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name in _RULE_FILES:
                folder.rule_files.append(f"{path}/{_RULE_FILES[entry.name]}")
            if entry.is_dir(follow_symlinks=False) and entry.name not in BULKY_FOLDERS:
                folder.subfolders.append(entry.path)
    return folder


def _rule_status(path: str) -> Status | None:
    """Raises `NotADirectoryError` where `.git` is a file, whose rules lie elsewhere."""
    try:
        return _certain(status_of(os.stat(path)))
    except FileNotFoundError:
        return None


def _certain(status: Status) -> Status:
    if not settled(status):
        raise _Unsure
    return status
