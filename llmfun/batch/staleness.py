"""Tells what a task ran on, so that a later run can see that its result no longer fits."""

import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from llmfun.changes.capture import digest_on_disk, kind_of
from llmfun.config.schema import Config
from llmfun.project.listing import FileStatus, inside, list_files


class ProjectDigests:
    """Hashes the files that a workarea would get. A project is read again only if a file's status changed."""

    def __init__(self, ignored: Sequence[Path]) -> None:
        self._ignored = ignored
        self._by_status: dict[tuple[Path, bytes], str] = {}
        self._locks: dict[Path, threading.Lock] = {}  # Tasks that start together read their project once.

    def of(self, root: Path, config: Config) -> str:
        """Goes by names, contents and execute bits, so a new clone of the same files has the same digest."""
        files = sorted(list_files(root, config, private=inside(root, self._ignored)).files.items())
        key = root, hashlib.sha256(ascii(files).encode()).digest()
        with self._locks.setdefault(root, threading.Lock()):
            if key not in self._by_status:
                whole = hashlib.sha256()
                for path, status in files:
                    with suppress(OSError):  # A workarea gets no file that cannot be read.
                        whole.update(_row(root, path, status))
                self._by_status[key] = whole.hexdigest()[:16]
        return self._by_status[key]


def _row(root: Path, path: str, status: FileStatus) -> bytes:
    return (
        kind_of(status.mode).encode() + digest_on_disk(root / path, status.mode) + os.fsencode(path) + b"\0"
    )
