"""Parses git's commits, tags and trees, within limits on their size."""

import re
from binascii import unhexlify
from collections.abc import Iterator
from functools import cache
from os import fsdecode
from typing import NamedTuple

from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.index import MAX_PATH, MAX_PATH_BYTES
from llmfun.project.git.store import COMMIT, TREE, ObjectReader

FOLDER, GITLINK = 0o40000, 0o160000

_MAX_PARENTS = 1000
_TAGGED = re.compile(rb"object ([0-9a-f]{40,64})\n")


class GitCommit(NamedTuple):
    time: int
    tree: bytes
    parents: list[bytes]


def read_commit(reader: ObjectReader, name: bytes) -> GitCommit:
    kind, data = reader.read_commit(name)
    start = _commit_pattern(reader.id_bytes).match(data)
    if kind != COMMIT or not start or data.startswith(b"parent ", start.end(2)):
        raise UnreadableGit(f"its commit {name.hex()[:12]} is damaged")
    tree, parents, time = start.groups()
    return GitCommit(int(time or 0), unhexlify(tree), list(map(unhexlify, parents.split()[1::2])))


def raw_id(reader: ObjectReader, digits: str) -> bytes:
    if len(digits) != 2 * reader.id_bytes:
        raise UnreadableGit("it names an object by an id of the wrong length")
    return bytes.fromhex(digits)


def tagged_id(reader: ObjectReader, tag: bytes) -> bytes | None:
    """Returns the id of the object that an annotated tag is for, or None if the tag is damaged."""
    return raw_id(reader, found[1].decode()) if (found := _TAGGED.match(tag)) else None


def tree_of(reader: ObjectReader, commit: bytes) -> bytes:
    return read_commit(reader, commit).tree


def tree_entries(reader: ObjectReader, name: bytes) -> list[bytes]:
    """Returns a tree's entries as they are stored, which is the quickest form to compare."""
    kind, data = reader.read(name)
    entries: list[bytes] = _entry_pattern(reader.id_bytes).findall(data)
    if kind != TREE or (entries and not entries[-1]):
        raise UnreadableGit(f"its tree {name.hex()[:12]} is damaged")
    return entries


def split_entry(entry: bytes, id_bytes: int) -> tuple[int, bytes, bytes]:
    """Returns a tree entry's mode, name and id."""
    mode, _, name = entry[: -id_bytes - 1].partition(b" ")
    return int(mode, 8), name, entry[-id_bytes:]


def tree_files(reader: ObjectReader, root: bytes, folder: str = "") -> Iterator[tuple[str, int, bytes]]:
    """Yields the path, mode and id of everything below a tree that is not a folder, in no order."""
    pending, room = [(folder, root)], MAX_PATH_BYTES
    while pending:
        folder, tree = pending.pop()
        for entry in tree_entries(reader, tree):
            mode, name, inner = split_entry(entry, reader.id_bytes)
            path = folder + fsdecode(name)
            if (room := room - len(path) - 64) < 0:
                raise UnreadableGit("one of its trees holds too many files")
            if mode == FOLDER:
                pending.append((f"{path}/", inner))
            else:
                yield path, mode, inner


@cache
def _commit_pattern(id_bytes: int) -> re.Pattern[bytes]:
    """Matches a commit's tree, its parents, and its time if it has one."""
    name = rb"[0-9a-f]{%d}" % (2 * id_bytes)
    time = rb"(?:(?:author [^\n]{0,2000}+\n)?committer [^>\n]{0,2000}+> (\d{1,18}))?"
    return re.compile(rb"tree (%s)\n((?:parent %s\n){0,%d}+)%s" % (name, name, _MAX_PARENTS, time))


@cache
def _entry_pattern(id_bytes: int) -> re.Pattern[bytes]:
    """Matches an entry, or else the rest of a damaged tree, which would be searched at each byte."""
    return re.compile(rb"([0-7]{5,6} [^\0/]{1,%d}+\0.{%d})|.+" % (MAX_PATH, id_bytes), re.DOTALL)
