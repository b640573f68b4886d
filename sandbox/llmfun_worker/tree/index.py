"""What the host believes is in the workarea, with each file's status, so a scan reads only changes."""

import os
import threading
import time
from dataclasses import dataclass, field

Status = tuple[int, int, int, int]
Identity = bytes  # The kind, then the SHA-256 of the contents.

_SECOND = 1_000_000_000
_TICK = _SECOND // 50


@dataclass
class TreeIndex:
    lock: threading.Lock = field(default_factory=threading.Lock)
    adopted: bool = False
    statuses: dict[str, Status | None] = field(
        default_factory=dict
    )  # None makes the next scan read the file.
    identities: dict[str, Identity] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)  # Those that a scan enters, each with a trailing slash.
    skipped: set[str] = field(default_factory=set)  # Those that the host said to ignore.
    refused: set[str] = field(default_factory=set)  # Skipped ones that the host lists until they are gone.
    unreadable: set[str] = field(default_factory=set)  # Folders.
    listings: dict[str, tuple[Status | None, list[tuple[str, str]]]] = field(default_factory=dict)

    def clear(self) -> None:
        for part in (
            self.statuses,
            self.identities,
            self.folders,
            self.skipped,
            self.refused,
            self.unreadable,
        ):
            part.clear()

    def remember(self, path: str, identity: Identity, status: Status | None) -> None:
        self.statuses[path], self.identities[path] = status, identity
        folder = path[: path.rfind("/") + 1]
        while folder and folder not in self.folders:
            self.folders.add(folder)
            folder = folder[: folder.rfind("/", 0, -1) + 1]

    def forget(self, path: str) -> None:
        self.statuses.pop(path, None)
        self.identities.pop(path, None)


MEMORY = TreeIndex()


def status_of(found: os.stat_result) -> Status:
    """No program can set the change time, and every write, chmod and rename moves it."""
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino


def settled(status: Status | None) -> Status | None:
    """None for a file changed in this clock tick, which could change again and keep its status."""
    if status is None:
        return None
    tick = _TICK if status[0] % (_SECOND // 100) else 2 * _SECOND
    return status if status[0] + tick < time.time_ns() else None
