"""Looks at the files of a folder on the host, before anything is written there."""

import os
import stat
import time
from itertools import takewhile
from pathlib import Path

from llmfun.changes.capture import digest_on_disk, is_settled, kind_of
from llmfun.changes.snapshot import TreeEntry
from llmfun.project.paths import parents

OTHER = TreeEntry("?", b"")  # A folder or a special file.


class Disk:
    """Reads the project on disk, matching names exactly and never following links. It caches listings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, dict[str, os.DirEntry[str]]] = {}
        self._folders: set[str] = {""}  # Those that were listed, and so are known to be real ones.
        self._hashed: dict[tuple[int, ...], TreeEntry] = {}  # By the file's status.
        self._began_ns = time.time_ns()

    def again(self) -> "Disk":
        """Returns a fresh view, which reads a file a second time only if its status has changed."""
        disk = Disk(self.root)
        disk._hashed = self._hashed
        return disk

    def names(self, folder: str) -> dict[str, os.DirEntry[str]]:
        """Returns a folder's entries by name. Anything but a real folder has none."""
        if folder not in self._listings:
            # From the top down, so that no depth of folders deepens the stack.
            missing = takewhile(lambda each: each not in self._listings, (folder, *parents(folder), ""))
            for level in reversed(dict.fromkeys(missing)):
                if self.is_folder(level):
                    self._listings[level] = {each.name: each for each in os.scandir(f"{self.root}/{level}")}
                    self._folders.add(level)
                else:
                    self._listings[level] = {}
        return self._listings[folder]

    def find(self, path: str) -> os.DirEntry[str] | None:
        folder, _, name = path.rpartition("/")
        return self.names(folder).get(name)

    def is_folder(self, path: str) -> bool:
        if path in self._folders:
            return True
        return (found := self.find(path)) is not None and found.is_dir(follow_symlinks=False)

    def nearest_folder(self, path: str) -> str:
        while not self.is_folder(path := path.rpartition("/")[0]):
            pass
        return path

    def entry(self, path: str) -> TreeEntry | None:
        if not (found := self.find(path)):
            return None
        status = found.stat(follow_symlinks=False)
        mode = status.st_mode
        key = (status.st_dev, status.st_ino, mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if entry := self._hashed.get(key):
            return entry
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return OTHER
        entry = TreeEntry(kind_of(mode), digest_on_disk(found.path, mode))
        if status.st_ino and is_settled(status.st_ctime_ns, self._began_ns):
            self._hashed[key] = entry
        return entry
