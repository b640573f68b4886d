"""Notices edits to a few small folders, by polling, which works on every file system."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path

from llmfun.skills.discovery import NOISE

_POLL_SECONDS = 0.25


async def edits(paths: Sequence[Path], ignored: Sequence[Path] = ()) -> AsyncIterator[None]:
    """Yields once immediately, then after each burst of edits, even those made while the caller ran."""
    skipped = {os.path.realpath(path) for path in ignored}
    seen = await asyncio.to_thread(_stamps, paths, skipped)
    yield
    previous = seen
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        now = await asyncio.to_thread(_stamps, paths, skipped)
        if now == previous != seen:
            seen = now
            yield
        previous = now


def _stamps(paths: Sequence[Path], skipped: set[str]) -> dict[str, tuple[int, int]]:
    files = [str(path) for path in paths if path.is_file()]
    for folder, folders, names in (step for path in paths for step in os.walk(os.path.realpath(path))):
        folders[:] = [name for name in folders if name not in NOISE and f"{folder}/{name}" not in skipped]
        files += [f"{folder}/{name}" for name in names if not name.endswith((".swp", "~"))]
    stamps = {}
    for file in files:
        with suppress(OSError):  # Editors replace files as they save, and one that is gone has no stamp.
            status = os.stat(file)
            stamps[file] = (status.st_ctime_ns, status.st_size)
    return stamps
