"""Works out what to send, beside the objects, so that a scratch `.git` has a checkout's refs and index."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from llmfun.changes.blobs import file_chunks
from llmfun.changes.capture import captured_status
from llmfun.project.git_commits import tree_files, tree_of
from llmfun.project.git_files import UnreadableGit, resolve
from llmfun.project.git_index import INTENT_TO_ADD, IndexEntry
from llmfun.project.git_refs import SYMBOLIC
from llmfun.project.git_store import BLOB, ObjectReader
from llmfun.project.listing import Listing
from llmfun.workarea.git_packer import HistoryPacker
from llmfun.workarea.git_selection import PackedHistory
from llmfun.workarea.git_view import CheckoutView
from llmfun_worker.protocol import GIT_CLEAN, GIT_MODIFIED, GIT_UNSURE

_LFS_POINTER = re.compile(rb"version \S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")
# Git in the workarea prints this when a command needs an object that was left out.
_PARTIAL = b"""\
llmfun: This copy lacks the files of older commits, because the history is over
llmfun: workareaConfig.maxHistoryMb, or the user's is a partial clone. Nothing is damaged, and nothing
llmfun: can be fetched. Limit the command to recent commits, for example with a range or --since.
"""
_SECOND = 1_000_000_000

StoreFile = tuple[str, Iterable[bytes]]  # A path below `.git`, and its chunks.


class HistoryTransfer:
    """What one update sends."""

    def __init__(self, view: CheckoutView, packer: HistoryPacker, packed: PackedHistory) -> None:
        self._view, self._packer, self.packed = view, packer, packed

    def refs(self) -> dict[str, str]:
        refs, pointers = self._view.default_refs | self.packed.other_refs, self._view.pointers.items()
        return refs | {name: value for name, value in pointers if value.removeprefix(SYMBOLIC) in refs}

    def settings(self) -> dict[str, str]:
        """Returns the view's settings. Short ids get the host's length, which grows with its objects."""
        digits = max(7, (self.packed.host_objects.bit_length() + 1) // 2)
        return {"core.abbrev": str(digits), **self._view.settings}

    def files(self) -> dict[str, bytes]:
        """Returns the files of `.git` that depend on which objects are sent."""
        files = {name: f"{commit}\n".encode() for name, commit in self.packed.stopped.items()}
        return {**files, "shallow": "".join(f"{commit}\n" for commit in self.packed.shallow).encode()}

    def store_files(self, changed: set[bytes]) -> Iterator[StoreFile]:
        """Yields the objects, and what LFS needs to undo the edits that the user has not committed.

        `changed` are the ids in the index of the files that may have been edited. Read each file's chunks
        before asking for the next file.
        """
        for file in self.packed.files:
            yield file.path, self._packer.chunks(file)
        if self.packed.is_partial:
            yield "llmfun/partial", [_PARTIAL]
        if "lfs" in self._view.filters and (self._packer.request.common_dir / "lfs/objects").is_dir():
            yield from self._lfs_files(changed)

    def _lfs_files(self, changed: set[bytes]) -> Iterator[StoreFile]:
        request, head = self._packer.request, self._view.head
        with ObjectReader(request.common_dir, request.id_bytes) as reader:
            committed = tree_files(reader, tree_of(reader, bytes.fromhex(head))) if head else ()
            replaced = {name for _, _, name in committed}.difference(
                entry.id for entry in self.packed.entries()
            )
            paths = {path for name in replaced | changed if (path := _lfs_path(reader, name))}
        room = request.max_history_bytes
        for path in paths:
            file = request.common_dir / path
            if resolve(file.parent, file.name) == file and file.is_file() and file.stat().st_size <= room:
                room -= file.stat().st_size
                with open(file, "rb") as opened:
                    yield path, file_chunks(opened)


def entry_state(entry: IndexEntry, listing: Listing, prefix: str, written_ns: int) -> tuple[str, int]:
    """Returns whether the project's file equals its entry, as far as its status tells, and its time.

    `written_ns` is the index's own time. As in git, a file that is no older may have changed unnoticed.
    """
    status, indexed = captured_status(listing, prefix + entry.path), entry.stat
    if not status or entry.stage or entry.flags & INTENT_TO_ADD or indexed.size not in (0, status.size):
        return GIT_MODIFIED, 0
    is_same = (
        status.size == indexed.size
        and status.modified_ns == indexed.modified_s * _SECOND + indexed.modified_ns < written_ns
        and status.changed_ns == indexed.changed_s * _SECOND + indexed.changed_ns
    )
    return GIT_CLEAN if is_same else GIT_UNSURE, status.modified_ns


def _lfs_path(reader: ObjectReader, blob: bytes) -> str | None:
    with suppress(UnreadableGit):
        kind, data = reader.read(blob, 1024)
        if kind == BLOB and (pointer := _LFS_POINTER.fullmatch(data)):
            oid = pointer[1].decode()
            return f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
    return None
