"""Lists the files of a commit, and refuses trees that git itself would not check out."""

import stat
from collections.abc import Callable, Iterator
from os import fsdecode
from typing import NamedTuple

from llmfun.errors import UsageError
from llmfun.project.git.commits import FOLDER, GITLINK, read_commit, split_entry, tree_entries
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.index import MAX_PATH_BYTES
from llmfun.project.git.store import BLOB, MAX_OBJECT_BYTES, ObjectReader, ObjectTooLarge
from llmfun.project.paths import shown
from llmfun.safefs import names_git


class CommittedFile(NamedTuple):
    """An entry of a tree: a file, a link, a submodule or a folder."""

    mode: int
    id: bytes


class CommitFiles:
    def __init__(self, reader: ObjectReader, commit: str) -> None:
        self._reader, self._commit = reader, commit
        self.root = CommittedFile(FOLDER, read_commit(reader, bytes.fromhex(commit)).tree)
        self._room = MAX_PATH_BYTES

    def find(self, path: str) -> CommittedFile | None:
        """Returns the entry at a path, where "" is the top. No link is followed."""
        found, folder = self.root, ""
        for name in filter(None, path.split("/")):
            if found.mode != FOLDER or not (inner := self.entries(found, folder).get(name)):
                return None
            found, folder = inner, f"{folder}{name}/"
        return found

    def below(
        self, folder: str, enters: Callable[[str], bool] = lambda folder: True
    ) -> Iterator[tuple[str, CommittedFile]]:
        """Yields all but the folders below `folder`, by paths relative to it. `enters` picks subfolders."""
        top = self.find(folder)
        pending = [("", top)] if top and top.mode == FOLDER else []
        while pending:
            prefix, tree = pending.pop()
            for name, entry in self.entries(tree, prefix).items():
                if entry.mode != FOLDER:
                    yield prefix + name, entry
                elif enters(f"{prefix}{name}/"):
                    pending.append((f"{prefix}{name}/", entry))

    def read(self, file: CommittedFile, limit: int) -> bytes | None:
        """Returns a file's bytes or a link's target, or None if that has more than `limit` bytes."""
        try:  # A small file may be stored as a delta of a larger one.
            kind, data = self._reader.read(file.id, max(limit, MAX_OBJECT_BYTES))
        except ObjectTooLarge:
            return None
        if kind != BLOB:
            raise UnreadableGit(f"its object {file.id.hex()[:12]} is not the file that a tree says it is")
        return data if len(data) <= limit else None

    def entries(self, tree: CommittedFile, prefix: str) -> dict[str, CommittedFile]:
        """Returns what one folder holds, by name. `prefix` is its path, for messages."""
        found: dict[str, CommittedFile] = {}
        for entry in tree_entries(self._reader, tree.id):
            mode, raw, inner = split_entry(entry, self._reader.id_bytes)
            name = fsdecode(raw)
            self._room -= len(prefix) + len(name) + 64
            if self._room < 0:
                raise UnreadableGit(f"its commit {self._commit[:12]} holds too many files")
            if name in found:
                raise self._refused(f"has {shown(prefix + name)} twice")
            if name in (".", "..") or names_git(name):
                raise self._refused(f"has the path {shown(prefix + name)}")
            if mode not in (FOLDER, GITLINK) and not (stat.S_ISREG(mode & 0xFFFF) or mode == stat.S_IFLNK):
                raise self._refused(f"has {shown(prefix + name)} with the mode {mode:o}")
            found[name] = CommittedFile(mode & 0xFFFF, inner)
        return found

    def _refused(self, problem: str) -> UsageError:
        return UsageError(
            f"The commit {self._commit[:12]} {problem}, which git does not allow. "
            "It may have been made as an attack, so choose another."
        )
