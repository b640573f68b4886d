"""Remembers what the host believes is in the workarea, so that a scan reads only the files that changed."""

import os
import threading
import time

Status = tuple[int, int, int, int]
Identity = bytes  # The record kind, then the SHA-256 of the contents.

_SECOND = 1_000_000_000
_TICK = _SECOND // 50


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

    def remember(self, path: str, identity: Identity, status: Status | None) -> None:
        self.statuses[path], self.identities[path] = status, identity
        folder = path[: path.rfind("/") + 1]
        while folder and folder not in self.folders:
            self.folders.add(folder)
            folder = folder[: folder.rfind("/", 0, -1) + 1]

    def forget(self, path: str) -> None:
        self.statuses.pop(path, None)
        self.identities.pop(path, None)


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
