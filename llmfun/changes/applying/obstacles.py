"""Finds what keeps edits from being written to the project safely."""

import os
from collections.abc import Callable, Iterator
from functools import cache

from llmfun.changes.applying.disk import Disk
from llmfun.changes.snapshot import LINK, Edit, Edits, TreeEntry
from llmfun.errors import ApplyRefused
from llmfun.project.paths import capped, flaw, link_leads_out, parents, shown
from llmfun.safefs import fold


def check_writable(disk: Disk, edits: Edits, read: Callable[[bytes], bytes]) -> None:
    """Raises `ApplyRefused`, with each path and its reason, unless all the edits can be written."""
    check = _Check(disk, edits, read)
    if found := [f"{shown(path)}: {why}" for path, e in edits.items() if (why := check.obstacle(path, e))]:
        advice = "Move what is in the way, or leave those paths out (`llmfun discard PATH` drops a change)."
        lines = (f"  {line}" for line in capped(found))
        raise ApplyRefused("\n".join(["Nothing was written.", *lines, advice]))


class _Check:
    def __init__(self, disk: Disk, edits: Edits, read: Callable[[bytes], bytes]) -> None:
        self._disk, self._read = disk, read
        self._is_writable = cache(lambda folder: os.access(f"{disk.root}/{folder}", os.W_OK | os.X_OK))
        self._removed = {path for path, edit in edits.items() if not edit.new}
        self._spellings: dict[str, dict[str, set[str]]] = {}

    def obstacle(self, path: str, edit: Edit) -> str | None:
        """Returns why the edit cannot be written safely, or None if it can."""
        try:
            return flaw(path) or next(self._problems(path, edit), None)
        except OSError as error:
            return f"it cannot be checked ({error.strerror})"

    def _problems(self, path: str, edit: Edit) -> Iterator[str]:
        if not edit.old:
            yield from self._in_the_way(path)
        elif self._disk.entry(path) != edit.old:
            yield "it has changed on the disk"
        if edit.new and edit.new.kind == LINK and self._leads_out(path, edit.new):
            yield "it is a link that leads outside the project"
        if not self._is_writable(self._disk.nearest_folder(path)):
            yield "its folder is not writable"

    def _in_the_way(self, path: str) -> Iterator[str]:
        if self._disk.find(path) and not self._vanishes(path):
            yield "it is new, but something of that name is on the disk (it may be ignored or withheld)"
        for folder in parents(path):
            if self._disk.find(folder) and not self._disk.is_folder(folder) and folder not in self._removed:
                yield f"{shown(folder)} is a link or a file on the disk, not a folder"
        for level in (path, *parents(path)):
            if not self._disk.find(level) and (twin := self._twin(level)):
                yield f"{shown(level)} differs only in case or accents from {shown(twin)}"

    def _vanishes(self, path: str) -> bool:
        """Returns True if the removals leave nothing at `path` except empty folders."""
        pending = [path]
        for each in pending:
            if self._disk.is_folder(each):
                pending += [f"{each}/{name}" for name in self._disk.names(each)]
            elif each not in self._removed:
                return False
        return True

    def _twin(self, path: str) -> str | None:
        """Returns a name, on disk or also new, that differs from `path` only in case or accents."""
        folder, slash, name = path.rpartition("/")
        if folder not in self._spellings:
            self._spellings[folder] = {}
            for present in self._disk.names(folder):
                self._spellings[folder].setdefault(fold(present), set()).add(present)
        spellings = self._spellings[folder].setdefault(fold(name), set())
        spellings.add(name)
        twins = (folder + slash + other for other in sorted(spellings - {name}))
        return next((twin for twin in twins if not self._vanishes(twin)), None)

    def _leads_out(self, path: str, link: TreeEntry) -> bool:
        return link_leads_out(self._disk.root, path, os.fsdecode(self._read(link.digest)))
