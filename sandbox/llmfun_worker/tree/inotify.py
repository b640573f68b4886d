"""Linux's change notifications, for which the standard library has no module."""

import os
import re
import struct
import sys
from typing import NamedTuple

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_ONLY_FOLDER, _NO_FOLLOW, _NO_UNLINKED = 0x1000000, 0x2000000, 0x4000000
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVE | _CREATE | _DELETE
_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")  # The watch, the mask, a cookie, and the length of the name that follows.
_READ_BYTES = 64 << 10
_MAX_EVENT_BYTES = _EVENT.size + 4096
_MAX_READS = 32
# On these, every write passes through this kernel. That is not so on NFS, FUSE, or gVisor's and a VM's 9p.
_LOCAL_FILESYSTEMS = ("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")


class Event(NamedTuple):
    watch: int
    name: str  # Empty if the event is about the watched folder itself.


class Inotify:
    """One queue of events. A call that the kernel refuses raises `OSError`."""

    def __init__(self) -> None:
        import ctypes

        self._libc, self._errno = ctypes.CDLL(None, use_errno=True), ctypes.get_errno
        self._queue = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, folder: str) -> int:
        """Returns the number of the folder's watch, which stays the same if the folder is moved."""
        mask = _CHANGES | _ONLY_FOLDER | _NO_FOLLOW | _NO_UNLINKED
        return self._checked(self._libc.inotify_add_watch(self._queue, os.fsencode(folder), mask))

    def remove(self, watch: int) -> None:
        """Ends a watch, unless it has ended with its folder."""
        self._libc.inotify_rm_watch(self._queue, watch)

    def read(self) -> set[Event] | None:
        """Empties the queue. Returns None if events were lost, or if they come faster than they are read."""
        events, is_whole = set(), True
        for _ in range(_MAX_READS):
            try:
                data, start = os.read(self._queue, _READ_BYTES), 0
            except BlockingIOError:
                data, start = b"", 0
            while start < len(data):
                watch, mask, _, length = _EVENT.unpack_from(data, start)
                start += _EVENT.size + length
                events.add(Event(watch, os.fsdecode(data[start - length : start].rstrip(b"\0"))))
                is_whole &= not mask & _OVERFLOW
            if len(data) < _READ_BYTES - _MAX_EVENT_BYTES:
                return events if is_whole else None
        return None

    def close(self) -> None:
        os.close(self._queue)

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(self._errno(), os.strerror(self._errno()))
        return result


def watch_limit() -> int:
    """Returns how many watches all of a user's programs may have together."""
    with open("/proc/sys/fs/inotify/max_user_watches", "rb") as file:
        return int(file.read())


def reports_all_changes(folder: str) -> bool:
    """Returns True if the folder lies on a local filesystem of Linux, and nothing is mounted below it."""
    if sys.platform != "linux":
        return False
    inside, nearest, filesystem = os.fsencode(folder).rstrip(b"/") + b"/", b"", b""
    with open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            point = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
            point = point.rstrip(b"/") + b"/"
            if inside.startswith(point) and len(point) >= len(nearest):
                nearest, filesystem = point, line.partition(b" - ")[2].split(b" ")[0]
            elif point.startswith(inside):
                return False
    return os.fsdecode(filesystem) in _LOCAL_FILESYSTEMS
