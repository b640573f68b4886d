"""Works out what to send, beside the objects, so that a scratch `.git` has a checkout's refs and index."""

import io
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from llmfun.changes.blobs import file_chunks
from llmfun.changes.capture import captured_status
from llmfun.project.git.commits import tree_files, tree_of
from llmfun.project.git.files import UnreadableGit, resolve
from llmfun.project.git.index import INTENT_TO_ADD, KEPT_FLAGS, SKIP_WORKTREE, STAGE
from llmfun.project.git.refs import SYMBOLIC
from llmfun.project.git.store import BLOB, ObjectReader
from llmfun.project.listing import Listing
from llmfun.project.paths import parents
from llmfun.workarea.git.packer import HistoryPacker
from llmfun.workarea.git.selection import PackedHistory
from llmfun.workarea.git.view import CheckoutView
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

    def index_records(self, listing: Listing, prefix: str) -> tuple[bytes, set[bytes]]:
        """Returns the `entries` of a `GitUpdateRequest`, and the ids of the files that may be edited."""
        records, edited, withheld = io.BytesIO(), set(), listing.withheld
        written_ns = self._view.index_status[0]
        has_withheld_folders = any(path.endswith("/") for path in withheld)
        unpack = struct.Struct(f">4I8xI8xI{self._packer.request.id_bytes}sI").unpack
        for own_path, packed in zip(self.packed.paths, self.packed.packed_entries, strict=True):
            changed_s, changed_ns, modified_s, modified_ns, mode, size, name, flags = unpack(packed)
            path, flags = prefix + own_path, flags & KEPT_FLAGS
            status, state, time = captured_status(listing, path), GIT_MODIFIED, 0
            if status and not flags & (STAGE | INTENT_TO_ADD) and size in (0, status.size):
                # As in git, a file that is no older than the index may have changed unnoticed.
                is_same = (
                    status.size == size
                    and status.modified_ns == modified_s * _SECOND + modified_ns < written_ns
                    and status.changed_ns == changed_s * _SECOND + changed_ns
                )
                state, time = GIT_CLEAN if is_same else GIT_UNSURE, status.modified_ns
            # A file that was not copied must not look deleted, or git would put another version in its place.
            if path in withheld or (
                has_withheld_folders and any(f"{each}/" in withheld for each in parents(path))
            ):
                flags |= SKIP_WORKTREE
            if state != GIT_CLEAN:
                edited.add(name)
            records.write(os.fsencode(f"{mode} {name.hex()} {flags} {state} {time} {size} {own_path}\0"))
        return records.getvalue(), edited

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


def _lfs_path(reader: ObjectReader, blob: bytes) -> str | None:
    with suppress(UnreadableGit):
        kind, data = reader.read(blob, 1024)
        if kind == BLOB and (pointer := _LFS_POINTER.fullmatch(data)):
            oid = pointer[1].decode()
            return f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
    return None
