"""Measures the container's resource use: the cgroup's OOM kills and refused forks, and folder sizes."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress

OOM_KILLS = (b"oom_kill", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
REFUSED_FORKS = (b"max", "/sys/fs/cgroup/pids.events", "/sys/fs/cgroup/pids/pids.events")
REMEASURE_SECONDS = 30


class Counter:
    """Reads one count from a cgroup file of version 1 or 2. The count is zero if there is no such file."""

    def __init__(self, key: bytes, *paths: str) -> None:
        self._key = key
        self._files = [os.open(path, os.O_RDONLY) for path in paths if os.access(path, os.R_OK)]

    def read(self) -> int:
        words = os.pread(self._files[0], 512, 0).split() if self._files else []
        return int(words[words.index(self._key) + 1]) if self._key in words else 0


class DiskWatch:
    """Watches the size of some folders. Measuring is slow, so it is done rarely, or when free space drops."""

    def __init__(self, folders: Sequence[str], limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._folders = folders
        self._tolerated = limit
        self._free = self._free_bytes()
        self._filled = 0
        self._measured_at = time.monotonic()

    def grew_past_limit(self) -> bool:
        free = self._free_bytes()
        self._filled += max(0, self._free - free)
        self._free = free
        if self._filled < self.limit / 20 and time.monotonic() - self._measured_at < REMEASURE_SECONDS:
            return False
        self._measure()
        if self.size <= self.limit:
            self._tolerated = self.limit
        return self.size > self._tolerated

    def tolerate(self) -> None:
        """Lifts the limit to just above the current size, so that commands can run to clean up."""
        self._measure()
        self._tolerated = max(self.limit, self.size + self.limit // 20)

    def _measure(self) -> None:
        self.size = _size_of(self._folders)
        self._filled, self._measured_at = 0, time.monotonic()

    def _free_bytes(self) -> int:
        try:
            status = os.statvfs(self._folders[0])
        except OSError:  # A command removed the folder, which is possible outside a container.
            return 0
        return status.f_bfree * status.f_frsize


def _size_of(folders: Sequence[str]) -> int:
    size, pending = 0, list(folders)
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:  # Files come and go meanwhile.
            for entry in entries:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
                    size += status.st_blocks * 512 // max(1, status.st_nlink)
    return size
