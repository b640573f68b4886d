"""Builds git's trees and commits on top of a repository's own, in memory, for `RepositoryWriter` to store."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from llmfun.project.git.config import GitConfig
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import BLOB, COMMIT, KIND_NAMES, TREE, ObjectReader
from llmfun.project.paths import shown
from llmfun.safefs import fold

_ID_BYTES = 20
_TREE_LINE = re.compile(rb"tree ([0-9a-f]{40})\n")
_NOT_IN_A_NAME = re.compile("[<>\x00-\x1f\x7f]")
_TRIMMED = " ,:;\"\\'"  # Git takes these off both ends of a name or an address.


class GitEntry(NamedTuple):
    mode: int
    name: str  # The object's id, in hex.


class PathClash(Exception):
    """A path cannot be added to a tree. The message says what is in its way."""


class NewObject(NamedTuple):
    kind: int
    read: Callable[[], bytes]  # A blob is read again when it is stored, so that only one is in memory.


def object_id(kind: int, data: bytes) -> str:
    return hashlib.sha1(_with_header(kind, data), usedforsecurity=False).hexdigest()


def _with_header(kind: int, data: bytes) -> bytes:
    return b"%s %d\0%s" % (KIND_NAMES[kind], len(data), data)


def signature(config: GitConfig, role: str) -> bytes | None:
    """Returns who the "author" or "committer" is, with the time, or None if the user has not told git."""

    def part(key: str, fallback: str = "") -> str:
        named = os.environ.get(f"GIT_{role}_{key}".upper()) or config.get(f"{role}.{key}")
        return _NOT_IN_A_NAME.sub("", named or config.get(f"user.{key}") or fallback).strip(_TRIMMED)

    name, address, now = part("name"), part("email", os.environ.get("EMAIL", "")), int(time.time())
    zone = time.strftime("%z", time.localtime(now))
    return os.fsencode(f"{name} <{address}> {now} {zone}") if name and address else None


class ObjectBuilder:
    """Reads a repository's objects, checking each against its id, and collects new ones in `made`."""

    def __init__(self, objects: ObjectReader, max_blob_bytes: int) -> None:
        self._objects, self._max_blob_bytes = objects, max_blob_bytes
        self._trees: dict[str, dict[str, GitEntry]] = {}
        self.made: dict[str, NewObject] = {}

    def tree_of(self, commit: str) -> str:
        if not (found := _TREE_LINE.match(self._read(commit, COMMIT))):
            raise UnreadableGit(f"its commit {commit[:12]} is damaged")
        return found[1].decode()

    def blob(self, name: str) -> bytes:
        return self._read(name, BLOB)

    def along(self, tree: str | None, path: str) -> Iterator[tuple[str, GitEntry]]:
        """Yields each level of the path that the tree has, from the top, with its entry."""
        names = path.split("/")
        for depth, name in enumerate(names, 1):
            if not (entry := self._entries(tree).get(name)):
                return
            yield "/".join(names[:depth]), entry
            tree = entry.name if stat.S_ISDIR(entry.mode) else None

    def find(self, tree: str | None, path: str) -> GitEntry | None:
        return dict(self.along(tree, path)).get(path)

    def add_blob(self, read: Callable[[], bytes]) -> str:
        self.made[name := object_id(BLOB, read())] = NewObject(BLOB, read)
        return name

    def add_tree(self, tree: str | None, delta: Mapping[str, GitEntry | None]) -> str:
        """Returns the tree with files set, or removed where the value is None. May raise `PathClash`."""
        return self._changed(tree, delta, "") or self._add(TREE, b"")

    def add_commit(self, tree: str, parent: str | None, author: bytes, committer: bytes, message: str) -> str:
        lines = f"tree {tree}\n" + (f"parent {parent}\n" if parent else "")
        people = b"author %s\ncommitter %s\n\n" % (author, committer)
        return self._add(COMMIT, lines.encode() + people + message.encode())

    def missing(self) -> Iterator[tuple[str, bytes]]:
        """Yields the new objects to store, with their headers.

        One that the repository claims to have is checked, since git would take a forged one on trust.
        """
        for name, (kind, read) in self.made.items():
            if bytes.fromhex(name) in self._objects:
                self._read(name, kind)
            else:
                yield name, _with_header(kind, read())

    def _changed(self, tree: str | None, delta: Mapping[str, GitEntry | None], prefix: str) -> str | None:
        before = self._entries(tree)
        entries = dict(before)
        files = {path: entry for path, entry in delta.items() if "/" not in path}
        folders: dict[str, dict[str, GitEntry | None]] = {}
        for path in delta.keys() - files.keys():
            name, _, rest = path.partition("/")
            folders.setdefault(name, {})[rest] = delta[path]
        # Removals come first, then folders, then files, as each can make room for the next.
        for name in files:
            if name in entries and not stat.S_ISDIR(entries[name].mode):
                del entries[name]
        for name, inner in folders.items():
            old = entries.get(name)
            if old and not stat.S_ISDIR(old.mode):
                if any(inner.values()):
                    raise PathClash(f"{shown(prefix + name)} would be both a file and a folder")
            elif changed := self._changed(old.name if old else None, inner, f"{prefix}{name}/"):
                entries[name] = GitEntry(stat.S_IFDIR, changed)
            else:
                entries.pop(name, None)
        for name, entry in files.items():
            if entry and entries.setdefault(name, entry) is not entry:
                raise PathClash(f"{shown(prefix + name)} would be both a file and a folder")
        _check_spellings(entries, before, prefix)
        return self._add_entries(entries) if entries else None

    def _add_entries(self, entries: dict[str, GitEntry]) -> str:
        from dulwich.objects import ObjectID, serialize_tree  # Too slow to import for a plain `apply`.

        rows = [(os.fsencode(name), mode, ObjectID(sha.encode())) for name, (mode, sha) in entries.items()]
        rows.sort(key=lambda row: row[0] + b"/" * stat.S_ISDIR(row[1]))
        name = self._add(TREE, b"".join(serialize_tree(rows)))
        self._trees[name] = entries
        return name

    def _add(self, kind: int, data: bytes) -> str:
        self.made[name := object_id(kind, data)] = NewObject(kind, partial(bytes, data))
        return name

    def _entries(self, tree: str | None) -> Mapping[str, GitEntry]:
        if tree and tree not in self._trees:
            from dulwich.objects import parse_tree

            data = self._read(tree, TREE)
            try:
                rows = list(parse_tree(data, _ID_BYTES))
            except Exception as error:  # dulwich has no common base for what bad data makes it raise.
                raise UnreadableGit(f"its tree {tree[:12]} is damaged") from error
            self._trees[tree] = {os.fsdecode(name): GitEntry(mode, sha.decode()) for name, mode, sha in rows}
            if len(self._trees[tree]) != len(rows):
                raise UnreadableGit(f"its tree {tree[:12]} has a name twice")
        return self._trees[tree] if tree else {}

    def _read(self, name: str, kind: int) -> bytes:
        limit = {"limit": self._max_blob_bytes} if kind == BLOB else {}
        found = self._objects.read(bytes.fromhex(name), **limit)
        if found.kind != kind or object_id(*found) != name:
            raise UnreadableGit(f"its object {name[:12]} is damaged or forged")
        return found.data


def _check_spellings(entries: Mapping[str, GitEntry], before: Mapping[str, GitEntry], prefix: str) -> None:
    """Refuses a new name that some file systems take for another, which a checkout would write through."""
    if new := sorted(entries.keys() - before.keys()):
        spellings = {fold(name): name for name in entries.keys() & before.keys()}
        for name in new:
            if (twin := spellings.setdefault(fold(name), name)) != name:
                raise PathClash(f"{shown(prefix + name)} differs only in case or accents from {shown(twin)}")
