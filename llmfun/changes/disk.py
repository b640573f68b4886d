"""The checks before any write to the project: what is really on the disk, and what is in the way."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from llmfun.changes.capture import disk_chunks, kind_of
from llmfun.changes.snapshot import LINK, Edit, Edits, Entry
from llmfun.project.paths import flaw, fold, link_escapes, parents, shown

OTHER = Entry("?", b"")  # A folder or a special file.


class Disk:
    """The project as it is now, by exact names and never through a link. It remembers folder listings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, dict[str, os.DirEntry[str]]] = {}

    def names(self, folder: str) -> dict[str, os.DirEntry[str]]:
        """Empty for all but a real folder."""
        if folder not in self._listings:
            entries = list(os.scandir(self.root / folder)) if self.is_folder(folder) else []
            self._listings[folder] = {entry.name: entry for entry in entries}
        return self._listings[folder]

    def find(self, path: str) -> os.DirEntry[str] | None:
        folder, _, name = path.rpartition("/")
        return self.names(folder).get(name)

    def is_folder(self, path: str) -> bool:
        found = self.find(path) if path else None
        return not path or (found is not None and found.is_dir(follow_symlinks=False))

    def nearest_folder(self, path: str) -> str:
        return next(filter(self.is_folder, parents(path)), "")

    def entry(self, path: str) -> Entry | None:
        if not (found := self.find(path)):
            return None
        mode = found.stat(follow_symlinks=False).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return OTHER
        digest = hashlib.sha256()
        for chunk in disk_chunks(found.path, mode):
            digest.update(chunk)
        return Entry(kind_of(mode), digest.digest())


def obstacles(root: Path, edits: Edits, read: Callable[[bytes], bytes]) -> dict[str, str]:
    """The paths that cannot be written safely, each with the reason."""
    check = _Check(Disk(root), edits, read)
    return {path: reason for path, edit in edits.items() if (reason := check.obstacle(path, edit))}


class _Check:
    def __init__(self, disk: Disk, edits: Edits, read: Callable[[bytes], bytes]) -> None:
        self._disk = disk
        self._read = read
        self._removed = {path for path, edit in edits.items() if not edit.new}
        self._spellings: dict[str, dict[str, set[str]]] = {}

    def obstacle(self, path: str, edit: Edit) -> str | None:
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
        if not os.access(self._disk.root / self._disk.nearest_folder(path), os.W_OK | os.X_OK):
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
        """Whether nothing but empty folders is left there after the removals."""
        if not self._disk.is_folder(path):
            return path in self._removed
        return all(self._vanishes(f"{path}/{name}") for name in self._disk.names(path))

    def _twin(self, path: str) -> str | None:
        """Another spelling of a new name, on the disk or among the new names seen so far."""
        folder, slash, name = path.rpartition("/")
        if folder not in self._spellings:
            self._spellings[folder] = {}
            for present in self._disk.names(folder):
                self._spellings[folder].setdefault(fold(present), set()).add(present)
        spellings = self._spellings[folder].setdefault(fold(name), set())
        spellings.add(name)
        twins = (folder + slash + other for other in sorted(spellings - {name}))
        return next((twin for twin in twins if not self._vanishes(twin)), None)

    def _leads_out(self, path: str, link: Entry) -> bool:
        target = os.fsdecode(self._read(link.digest))
        if link_escapes(path, target):
            return True
        named = os.path.normpath(os.path.join(os.path.dirname(path), target))
        return not Path(os.path.realpath(self._disk.root / named)).is_relative_to(self._disk.root)
