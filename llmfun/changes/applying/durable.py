"""Waits until many files are on the disk, with one call for each file system where that is as safe."""

import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Syncing a file system also waits for other programs' writes, so a few files are synced one by one.
MANY_FILES = 100
_FIRST_LINUX = (5, 17)  # Before it, `syncfs` could keep a failed write to itself.
# The magic numbers of ext4, XFS, Btrfs and F2FS. FUSE, for one, does not pass `syncfs` on, and overlayfs
# reports no write that failed before the call.
_FILE_SYSTEMS = frozenset({0xEF53, 0x58465342, 0x9123683E, 0xF2F52010})


class SyncBatch:
    def __init__(self, count: int) -> None:
        self._is_large = count >= MANY_FILES
        # By device: a file that was opened before the writes, as `syncfs` reports only the errors since.
        self.deferred: dict[int, int | None] = {}

    def add(self, descriptor: int) -> None:
        """Has an open file or folder synced, now or when the batch ends."""
        device = os.fstat(descriptor).st_dev
        if device not in self.deferred:
            self.deferred[device] = os.dup(descriptor) if self._is_large and has_syncfs(descriptor) else None
        if self.deferred[device] is None:
            os.fsync(descriptor)


@contextmanager
def synced(count: int) -> Iterator[SyncBatch]:
    """Yields a batch for about `count` files. All that was added is on the disk once the block has ended."""
    batch = SyncBatch(count)
    try:
        yield batch
        for descriptor in batch.deferred.values():
            if descriptor is not None:
                _syncfs(descriptor)
    finally:
        for descriptor in batch.deferred.values():
            if descriptor is not None:
                os.close(descriptor)


def has_syncfs(descriptor: int) -> bool:
    """Returns True if `syncfs` promises as much as `fsync` on this file's file system."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if sys.platform != "linux" or version < _FIRST_LINUX:
        return False
    import ctypes

    status = ctypes.create_string_buffer(256)  # A `struct statfs`, which starts with the magic number.
    if ctypes.CDLL(None).fstatfs(descriptor, status):
        return False
    return struct.unpack_from("I", status)[0] in _FILE_SYSTEMS


def _syncfs(descriptor: int) -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
