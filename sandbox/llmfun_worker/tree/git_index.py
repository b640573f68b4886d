"""Writes the index of a scratch `.git`: the host's own entries, or a baseline of the files as they are."""

import hashlib
import os
import shutil
import struct
from typing import NamedTuple

from llmfun_worker.protocol import GIT_CLEAN
from llmfun_worker.tree.git_command import OWN, GitCommand, join_records, split_records

INCOMING = f"{OWN}/incoming"
NEW_INDEX = f"{INCOMING}/index"
HOST_FILES = f"{INCOMING}/originals"  # The host's version of each file that the agent has changed.
SKIP_WORKTREE, ASSUME_UNCHANGED = 0x4000, 0x8000_0000

_GITLINK = 0o160000
_EXTENDED = 0x4000_0000
_WORD = 0xFFFF_FFFF
_STAT = struct.Struct(">10I")
_BASELINE_INDEX = f"{OWN}/baseline-index"
_BASELINE_MESSAGE = "The project as llmfun found it"
# Every blob goes into one pack, uncompressed: several times faster than a loose object for each file.
_BULK = ("-c", "core.bigFileThreshold=0", "-c", "pack.compression=0", "-c", "core.looseCompression=0")


class HostEntry(NamedTuple):
    """An entry of the host's index, as `GitUpdateRequest` describes it."""

    mode: int
    id: str
    flags: int
    state: str
    modified_ns: int
    size: int
    path: bytes

    @classmethod
    def parse(cls, record: bytes) -> "HostEntry":
        mode, name, flags, state, modified_ns, size, path = record.split(b" ", 6)
        return cls(int(mode), name.decode(), int(flags), state.decode(), int(modified_ns), int(size), path)


def write_index(git: GitCommand, entries: list[HostEntry], hash_name: str) -> int:
    """Writes `NEW_INDEX`. Returns how many entries lack a file status, so that git must read their files.

    A file that still has the time and size that the host's git recorded keeps that hash, and is not read.
    """
    extended = any(entry.flags & 0xFFFF for entry in entries)
    parts, unknown = [struct.pack(">4sII", b"DIRC", 3 if extended else 2, len(entries))], 0
    # An absolute path would pass through the image's file system, which is slow if that is a FUSE mount.
    root = os.fsencode(os.path.relpath(git.root)) + b"/"
    for entry in entries:
        if (
            entry.mode == _GITLINK
            and not entry.flags & SKIP_WORKTREE
            and not os.path.lexists(root + entry.path)
        ):
            os.makedirs(root + entry.path)  # A submodule that is not checked out is an empty folder.
        status = entry.state == GIT_CLEAN and _status(
            root + entry.path, entry.mode, entry.modified_ns, entry.size
        )
        unknown += not status
        flags = entry.flags | min(len(entry.path), 0xFFF) << 16
        packed = (flags | _EXTENDED).to_bytes(4) if flags & 0xFFFF else (flags >> 16).to_bytes(2)
        status = status or _STAT.pack(0, 0, 0, 0, 0, 0, entry.mode, 0, 0, entry.size)
        record = status + bytes.fromhex(entry.id) + packed + entry.path
        parts.append(record + bytes(8 - len(record) % 8))
    data = b"".join(parts)
    git.write(NEW_INDEX, data + hashlib.new(hash_name, data, usedforsecurity=False).digest())
    return unknown


def _status(file: bytes, mode: int, modified_ns: int, size: int) -> bytes | None:
    try:
        found = os.lstat(file)
    except OSError:
        return None
    if found.st_mtime_ns != modified_ns or found.st_size != size:
        return None
    changed_s, changed_ns = divmod(found.st_ctime_ns, 10**9)
    seconds, rest = divmod(modified_ns, 10**9)
    place = found.st_dev & _WORD, found.st_ino & _WORD
    return _STAT.pack(
        changed_s & _WORD, changed_ns, seconds & _WORD, rest, *place, mode, found.st_uid, found.st_gid, size
    )


def commit_baseline(git: GitCommand, names: list[bytes], nested: list[str], earlier: str | None) -> str:
    """Commits the host's version of the named files, with no parent, and leaves them in `NEW_INDEX`.

    Returns `earlier` if that is a baseline of the same files.
    """

    def update(paths: list[bytes], *words: str, before: tuple[str, ...] = (), check: bool = True) -> None:
        if paths:
            line = (*_BULK, *before, "update-index", *words, "-z", "--stdin")
            git.run(*line, feed=join_records(paths), index=NEW_INDEX, check=check)

    # It spares git the files that are unchanged.
    if is_baseline := os.path.exists(git.path(_BASELINE_INDEX)):
        os.replace(git.path(_BASELINE_INDEX), git.path(NEW_INDEX))
        gone = set(split_records(git.run("ls-files", "-z", index=NEW_INDEX))).difference(names)
        update(sorted(gone), "--force-remove")
    apart = {name for name in names if _is_sent(git, name)} if os.path.isdir(git.path(HOST_FILES)) else set()
    update([name for name in names if name not in apart], "--add", "--remove", "--replace")
    update(sorted(apart), "--add", "--replace", before=("-C", git.path(HOST_FILES), "--work-tree=."))
    for folder in nested:  # One without a commit cannot be added.
        update([os.fsencode(folder)], "--add", check=False)
    tree = git.line("write-tree", index=NEW_INDEX)
    if os.path.exists(git.path(NEW_INDEX)):
        shutil.copy2(git.path(NEW_INDEX), git.path(_BASELINE_INDEX))
    if is_baseline and earlier and git.line("rev-parse", f"{earlier}^{{tree}}", check=False) == tree:
        return earlier
    return git.line("commit-tree", "--no-gpg-sign", "-m", _BASELINE_MESSAGE, tree)


def forget_baseline(git: GitCommand) -> None:
    git.remove(_BASELINE_INDEX)


def _is_sent(git: GitCommand, name: bytes) -> bool:
    return os.path.lexists(git.path(f"{HOST_FILES}/{os.fsdecode(name)}"))
