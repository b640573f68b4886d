"""Writes chosen paths of a commit to a folder, with whatever their links lead to. No link leads out."""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from llmfun.errors import UsageError
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.commit_files import CommitFiles, CommittedFile
from llmfun.project.git.commits import FOLDER, GITLINK
from llmfun.project.git.revisions import reading, submodule_with
from llmfun.project.paths import flaw, link_escapes, parents, shown

MAX_PATHS = 50_000
MAX_BYTES = 512 << 20
MAX_FILE_BYTES = 64 << 20
_MAX_LINK_BYTES = 4096
_MAX_LINKS_IN_A_ROW = 40


class _Node(NamedTuple):
    files: CommitFiles  # Those of the repository that holds the entry, which may be a submodule.
    entry: CommittedFile


class CommitExport:
    def __init__(self, checkout: Checkout, commit: str, folder: Path) -> None:
        """`folder` is an empty, private folder, by its real path. It stands for the checkout's root."""
        self._checkout, self._commit, self._folder = checkout, commit, folder
        self.wanted: dict[str, None] = {}  # Each path that was asked for, or that a link led to.
        self.left_out: dict[str, str] = {}  # With the reason.
        self._written: set[str] = set()
        self._bytes = 0

    def add(self, *paths: str) -> None:
        """Writes each file, or folder with all that is below it. A path that the commit lacks is skipped."""
        if not (pending := [(path, 0) for path in reversed(paths) if not self.covers(path)]):
            return
        with self._tree() as tree:
            while pending:
                path, hops = pending.pop()
                if hops <= _MAX_LINKS_IN_A_ROW and not self.covers(path):
                    self.wanted[path] = None
                    self._count()
                    pending += [(target, hops + 1) for target in self._add(tree, path)]

    def covers(self, path: str) -> bool:
        return any(each in self.wanted for each in (path, *parents(path), ""))

    @contextmanager
    def _tree(self) -> Iterator["_Tree"]:
        with ExitStack() as stack:
            yield _Tree(self._checkout, self._commit, stack, self.left_out)

    def _add(self, tree: "_Tree", wanted: str) -> Iterator[str]:
        """Writes one path, and yields where its links lead."""
        path, names = "", wanted.split("/") if wanted else []
        node = tree.root
        while names and node.entry.mode == FOLDER:
            folder, path = path, posixpath.join(path, name := names.pop(0))
            if not (inner := tree.child(folder, node, name)):
                return
            node = inner
        if names and not stat.S_ISLNK(node.entry.mode):
            return
        pending = [(path, node)]
        while pending:
            path, node = pending.pop()
            if node.entry.mode == FOLDER:
                if self._write(path, node.entry.mode, b""):
                    pending += tree.children(path, node)
            elif stat.S_ISLNK(node.entry.mode):
                if (target := self._add_link(path, node)) is not None:
                    yield "/".join(filter(None, (target, *names)))
            elif path not in self._written:
                if (data := node.files.read(node.entry, MAX_FILE_BYTES)) is None:
                    self.left_out[path] = f"it is over {MAX_FILE_BYTES >> 20} MB"
                else:
                    self._write(path, node.entry.mode, data)

    def _add_link(self, path: str, node: _Node) -> str | None:
        """Returns the path that the link leads to, or None if it is left out."""
        data = node.files.read(node.entry, _MAX_LINK_BYTES) or b""
        if link_escapes(path, target := os.fsdecode(data)):
            self.left_out[path] = "it is a link that may lead out of the repository"
        elif self._write(path, node.entry.mode, data):
            found = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
            return "" if found == "." else found
        return None

    def _write(self, path: str, mode: int, data: bytes) -> bool:
        if not path or path in self._written:
            return True
        if problem := flaw(path):
            self.left_out[path] = problem
            return False
        target = self._folder / path
        self._bytes += len(data)
        self._count()
        try:
            if os.path.realpath(target.parent) != str(target.parent):  # `a` and `A` are one name on macOS.
                raise FileExistsError
            target.parent.mkdir(parents=True, exist_ok=True)
            if mode == FOLDER:
                target.mkdir(exist_ok=True)
            elif stat.S_ISLNK(mode):
                os.symlink(os.fsdecode(data), target)
            else:
                with target.open("xb") as file:
                    file.write(data)
                target.chmod(0o755 if mode & 0o100 else 0o644)
        except FileExistsError:
            self.left_out[path] = "this file system takes it for another of the commit's paths"
            return False
        except OSError as error:
            raise UsageError(
                f"Cannot copy {shown(path)} of the commit {self._commit[:12]} to {self._folder}: "
                f"{error.strerror}. Set TMPDIR to a folder that can hold it."
            ) from error
        self._written.add(path)
        return True

    def _count(self) -> None:
        if len(self._written) + len(self.wanted) > MAX_PATHS or self._bytes > MAX_BYTES:
            raise UsageError(
                f"The instructions in the commit {self._commit[:12]}, with what they link to, are over the "
                f"limit of {MAX_PATHS:,} paths or {MAX_BYTES >> 20} MB. It was reached in "
                f"{shown(next(reversed(self.wanted)) or '.')}. Move what is not needed out of that folder."
            )


class _Tree:
    """A commit's tree, in which each submodule that the checkout has is a folder."""

    def __init__(self, checkout: Checkout, commit: str, stack: ExitStack, left_out: dict[str, str]) -> None:
        self._top, self._stack, self._left_out = checkout.root, stack, left_out
        self._folders: dict[str, dict[str, CommittedFile]] = {}
        self._submodules: dict[str, _Node] = {}
        self.root = self._open(checkout, commit)

    def children(self, folder: str, node: _Node) -> list[tuple[str, _Node]]:
        found = ((name, self.child(folder, node, name)) for name in self._entries(folder, node))
        return [(posixpath.join(folder, name), child) for name, child in found if child]

    def child(self, folder: str, node: _Node, name: str) -> _Node | None:
        if not (entry := self._entries(folder, node).get(name)):
            return None
        if entry.mode != GITLINK:
            return _Node(node.files, entry)
        if (path := posixpath.join(folder, name)) not in self._submodules:
            if flaw(path) or not (checkout := submodule_with(self._top / path, entry.id)):
                self._left_out[path] = "it is a submodule, and the checkout lacks that commit of it"
                return None
            self._submodules[path] = self._open(checkout, entry.id.hex())
        return self._submodules[path]

    def _entries(self, folder: str, node: _Node) -> dict[str, CommittedFile]:
        if folder not in self._folders:
            self._folders[folder] = node.files.entries(node.entry, folder and f"{folder}/")
        return self._folders[folder]

    def _open(self, checkout: Checkout, commit: str) -> _Node:
        files = CommitFiles(self._stack.enter_context(reading(checkout, commit)), commit)
        return _Node(files, files.root)
