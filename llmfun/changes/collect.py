"""Frees the blobs that no chat session refers to any more."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import structlog

from llmfun.changes.blobs import BlobStore
from llmfun.changes.log import LOG_NAME, ChangeLog, ChangeState
from llmfun.changes.snapshot import Delta
from llmfun.changes.storage import store_errors
from llmfun.project.root import store_dirs


def collect_garbage(data_dir: Path) -> int:
    """Frees unused blobs and returns their size. It skips a project that another process is using."""
    return sum(_collect(folder) for folder in store_dirs(data_dir) if (folder / "contents").is_dir())


def _collect(store_dir: Path) -> int:
    with store_errors(store_dir):
        try:
            blobs = BlobStore(store_dir, alone=True)
        except BlockingIOError:
            structlog.get_logger().warning(f"The project {store_dir.name} is in use, so it was not pruned.")
            return 0
        with closing(blobs):
            return _remove_scratch(store_dir / "scratch") + blobs.keep_only(set(_referenced(store_dir)))


def _remove_scratch(folder: Path) -> int:
    """Removes the throwaway state that killed processes left, and returns its size."""
    size = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
    for left in folder.glob("*"):
        shutil.rmtree(left)
    return size


def _referenced(store_dir: Path) -> Iterator[bytes]:
    for log in (store_dir / "chat").rglob(LOG_NAME):
        with ChangeLog(log.parent).reading() as state:
            yield from (entry.digest for delta in _needed(state) for entry in delta.values() if entry)


def _needed(state: ChangeState) -> Iterator[Delta]:
    """Yields the entries to keep: base, head, what undo needs, and the version that each workarea holds."""
    yield from (state.base, state.head)
    for move in state.moves:
        if move.turn is not None and move.turn not in state.undone:
            yield from (move.old, move.new)
    yield from (state.back_to(match.version) for match in state.matches.values())
