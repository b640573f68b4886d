"""Keeps a project's blob store within its limits, by dropping the versions of files that are least needed.

What base, head, unapplied work and the agent's commits refer to always stays. Undo has an allowance.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from llmfun import logs
from llmfun.changes.blobs import BlobStore
from llmfun.changes.commits import COMMITS_NAME, CommitRecord
from llmfun.changes.log import LOG_NAME, ChangeLog
from llmfun.changes.snapshot import TreeEntry
from llmfun.changes.state import ChangeState, LogRecord
from llmfun.changes.storage import store_errors
from llmfun.config.schema import Config
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import LlmfunError
from llmfun.project.root import store_dirs

_LARGE = MEGABYTE  # Old versions over this size are the first to go.
_WORTH_A_REWRITE = 4 * MEGABYTE


def room_in_store(blobs: BlobStore, config: Config) -> int:
    """Returns how many more bytes a workarea may add to the store."""
    return max(0, 4 * config.workarea_config.max_project_mb * MEGABYTE - blobs.pack_bytes)


def beyond_undo(state: ChangeState, turn: int, blobs: BlobStore) -> set[str]:
    """Returns the paths on which the turn cannot be undone, as a version that it takes was dropped."""
    blobs.refresh()
    return {
        path
        for edits in state.reversals(turn)
        for path, edit in edits.items()
        if any(entry and entry.digest not in blobs for entry in edit)
    }


class Collector:
    """Gives back the space in one project's store."""

    def __init__(self, store_dir: Path, blobs: BlobStore, config: Config) -> None:
        self._store_dir, self._blobs = store_dir, blobs
        limit_mb = min(config.workarea_config.max_project_mb, config.sandbox_config.disk_limit_mb)
        self._allowance = limit_mb * MEGABYTE // 2  # For the versions that only undo needs.
        self._due_at = 2 * self._allowance

    @property
    def is_due(self) -> bool:
        """True if the store has grown enough for `tidy` to be worth a look. It costs one `stat`."""
        return self._blobs.pack_bytes > self._due_at

    def tidy(self, own: ChangeLog | None = None, *, eagerly: bool = False) -> None:
        """Shrinks the store, unless it is in use. `own` is the caller's log. A failure is only a warning."""
        size = self._blobs.pack_bytes
        least = max(_WORTH_A_REWRITE, size // 10) if eagerly else self._allowance // 2
        try:
            spare = size - (self._current_bytes(own) if own else 0)
            if spare > (least if eagerly else 2 * self._allowance):
                if own:
                    self._join_layers(own)
                if self._blobs.compact(lambda: self.wanted(own), least) is None:
                    return
        except LlmfunError as error:
            logs.warning(f"The content store was not shrunk. {error}")
        self._due_at = max(2 * self._allowance, self._blobs.pack_bytes + self._allowance // 2)

    def wanted(self, own: ChangeLog | None = None) -> set[bytes]:
        """Returns the digests to keep. Of those that only undo needs, small and recent ones come first."""
        self._blobs.refresh()
        size = self._blobs.known_size
        kept: set[bytes] = set()
        older: list[bytes] = []
        for log in self._logs(own):
            with log.reading() as state:
                kept.update(_digests(_essential(state)))
                for path, digest in _for_undo(state):
                    if digest in self._blobs and not (size(digest) > _LARGE and path in state.discarded):
                        older.append(digest)
        for file in self._files(COMMITS_NAME):
            kept.update(CommitRecord.load(file.parent).digests())
        room = self._allowance
        for digest in sorted(older, key=lambda each: size(each) > _LARGE):
            if digest not in kept and size(digest) <= room:
                kept.add(digest)
                room -= size(digest)
        return kept

    def _logs(self, own: ChangeLog | None) -> Iterator[ChangeLog]:
        yield from [own] if own else []
        yield from (ChangeLog(file.parent) for file in self._files(LOG_NAME))

    def _files(self, name: str) -> list[Path]:
        found = (file for folder in ("chat", "scratch") for file in (self._store_dir / folder).rglob(name))
        return sorted(found, reverse=True)

    def _current_bytes(self, log: ChangeLog) -> int:
        self._blobs.refresh()
        with log.reading() as state:
            return sum(map(self._blobs.known_size, {*_digests((*state.base.values(), *state.head.values()))}))

    def _join_layers(self, log: ChangeLog) -> None:
        """Joins the edits to a large file into one, so that only undo needs the versions between."""
        with log.writing() as state:
            paths = [
                path
                for path, layers in state.work.items()
                if len(layers) > 1
                and path in state.changed
                and path not in state.conflicts
                and all(layer.base == state.base.get(path) for layer in layers)
                and any(
                    self._blobs.known_size(each) > _LARGE for each in _digests(x.edit.new for x in layers)
                )
            ]
            if paths:  # A record with no cause starts the work on the paths that it names afresh.
                log.append(LogRecord(conflicts=dict.fromkeys(paths)), durable=True)


def free_space(store_dir: Path, config: Config) -> None:
    """Shrinks one project's store if that frees much, as it may once a chat session is deleted."""
    with store_errors(store_dir), closing(BlobStore(store_dir)) as blobs:
        Collector(store_dir, blobs, config).tidy(eagerly=True)


def collect_garbage(data_dir: Path, config: Config | None = None) -> int:
    """Frees unused blobs and returns their size. It skips a project that another process is using."""
    folders = [folder for folder in store_dirs(data_dir) if (folder / "contents").is_dir()]
    return sum(_collect(folder, config or Config()) for folder in folders)


def _collect(store_dir: Path, config: Config) -> int:
    scratch_bytes = 0

    def wanted() -> set[bytes]:
        nonlocal scratch_bytes
        scratch_bytes = _remove_scratch(store_dir / "scratch")
        return Collector(store_dir, blobs, config).wanted()

    with store_errors(store_dir), closing(BlobStore(store_dir)) as blobs:
        if (freed := blobs.compact(wanted)) is None:
            logs.warning(f"The project {store_dir.name} is in use, so it was not pruned.")
    return scratch_bytes + (freed or 0)


def _remove_scratch(folder: Path) -> int:
    """Removes the throwaway state that killed processes left, and returns its size."""
    size = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
    for left in folder.glob("*"):
        shutil.rmtree(left)
    return size


def _essential(state: ChangeState) -> Iterator[TreeEntry | None]:
    """Yields base, head, the unapplied work, and the version that each workarea holds."""
    yield from (*state.base.values(), *state.head.values(), *state.work_entries())
    for match in state.matches.values():
        yield from state.back_to(match.version).values()


def _for_undo(state: ChangeState) -> Iterator[tuple[str, bytes]]:
    """Yields the versions that undoing each turn takes, with their paths, newest first."""
    for turn in dict.fromkeys(move.turn for move in reversed(state.moves)):
        if turn is not None and turn not in state.undone:
            for edits in state.reversals(turn):
                yield from ((path, digest) for path, edit in edits.items() for digest in _digests(edit))


def _digests(entries: Iterable[TreeEntry | None]) -> Iterator[bytes]:
    return (entry.digest for entry in entries if entry)
