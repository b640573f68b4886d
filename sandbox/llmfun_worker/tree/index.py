"""Remembers what the host believes is in the workarea, so that a scan reads only the files that changed."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

Status = tuple[int, int, int, int]
Identity = bytes  # The record kind, then the SHA-256 of the contents.

_SECOND = 1_000_000_000
_TICK = _SECOND // 50
_SMALL_FILES, _SMALL_BYTES = 1_000, 16 << 20
_MAX_LISTINGS = 100_000


class TreeIndex:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.listings: dict[str, tuple[Status | None, list[tuple[str, str]]]] = {}
        self.clear()

    def clear(self) -> None:
        self.adopted = False
        self.statuses: dict[str, Status | None] = {}  # None makes the next scan read the file.
        self.identities: dict[str, Identity] = {}
        self.folders: set[str] = set()  # Those that a scan enters, each with a trailing slash.
        self.skipped: set[str] = set()  # Paths that the host said to ignore.
        self.refused: set[str] = set()  # Skipped paths that the host reports as left out.
        self.unreadable: set[str] = set()  # Folders that the last scan could not read.
        self.ignored: list[str] | None = None  # The ignored paths, as last sent to the host.
        self.ignored_from: dict[str, Status | None] | None = None  # What was read for that list, if current.
        self.setup_outputs: dict[str, str] | None = None  # What setup commands made, with its stamp then.
        self.touched: set[str] = set()  # Files whose status a command has changed.
        self.linked: dict[str, int] = {}  # Files with several names, and their inodes.
        self.unfinished: set[str] = set()  # Paths to look at again, though no event may come for them.
        self.is_watched = False  # True if the watcher has been shown every folder that a scan enters.
        self.filled_ns = 0  # When the host last sent a file.

    def remember(self, path: str, identity: Identity, status: Status | None) -> None:
        """Records a file that the host sent, or expects."""
        self.filled_ns, self.is_watched = time.time_ns(), False
        self.note(path, identity, status)

    def note(self, path: str, identity: Identity, status: Status | None) -> None:
        self.statuses[path], self.identities[path] = status, identity
        folder = path[: path.rfind("/") + 1]
        while folder and folder not in self.folders:
            self.folders.add(folder)
            folder = folder[: folder.rfind("/", 0, -1) + 1]

    def forget(self, path: str) -> None:
        self.statuses.pop(path, None)
        self.identities.pop(path, None)
        self.touched.discard(path)
        self.linked.pop(path, None)

    def doubt_statuses(self) -> None:
        """Makes the next scan read every file that may have been written with no change of its status.

        A write through a shared memory map moves the timestamps at most once. A small project is read whole,
        and of a large one, the files that a command has touched and those that are mapped now.
        """
        statuses = self.statuses
        is_small = len(statuses) <= _SMALL_FILES
        is_small = is_small and sum(status[2] for status in statuses.values() if status) <= _SMALL_BYTES
        doubted = statuses.keys() if is_small else statuses.keys() & self.touched.union(mapped_files())
        statuses.update(dict.fromkeys(doubted))


INDEX = TreeIndex()


def status_of(found: os.stat_result) -> Status:
    """Returns the stat fields that reveal a change. Every write, chmod and rename updates the ctime."""
    # Unlike the mtime, the ctime cannot be set back by a program.
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino


def settled(status: Status | None) -> Status | None:
    """Returns `status`, or None if it is so recent that another write could leave it unchanged."""
    if status is None:
        return None
    tick = _TICK if status[0] % (_SECOND // 100) else 2 * _SECOND
    return status if status[0] + tick < time.time_ns() else None


def listing(prefix: str, folder: int) -> list[tuple[str, str]]:
    """Returns each name in a folder but `.git`, with its path, which for a folder ends in a slash.

    It is cached while the folder's status is the same.
    """
    status = status_of(os.fstat(folder))
    listed_at, entries = INDEX.listings.get(prefix, (None, []))
    if listed_at != status:
        listed_at = settled(status)
        with os.scandir(folder) as found:
            entries = [
                (entry.name, prefix + entry.name + "/" * entry.is_dir(follow_symlinks=False))
                for entry in found
                if entry.name != ".git"
            ]
        if len(INDEX.listings) > _MAX_LISTINGS:
            INDEX.listings.clear()
        INDEX.listings[prefix] = listed_at, entries
    return entries


def mapped_files(processes: Iterable[str] | None = None) -> Iterator[str]:
    """Yields the workarea's files that those processes, or any, have mapped as shared. Only Linux tells."""
    root = os.fsencode(os.getcwd()) + b"/"
    if processes is None:
        processes = filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ())
    for process in processes:
        try:
            with open(f"/proc/{process}/maps", "rb") as maps:
                rows = [line[:-1].split(maxsplit=5) for line in maps if root in line]
        except OSError:  # It has ended, or is another user's.
            continue
        yield from (os.fsdecode(row[-1].removeprefix(root)) for row in rows if row[1].endswith(b"s"))


def descendants() -> Iterator[str]:
    """Yields the ids of the processes that commands have left running. Orphans become the worker's own."""
    parents = ["self"]
    while parents:
        threads = f"/proc/{parents.pop()}/task"
        with suppress(OSError):  # It has ended.
            for thread in os.listdir(threads):
                with suppress(OSError), open(f"{threads}/{thread}/children") as file:
                    children = file.read().split()
                    parents += children
                    yield from children
