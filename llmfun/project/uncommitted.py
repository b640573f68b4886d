"""Says which of a project's files differ from the commit that is checked out. It runs no git."""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from llmfun.cancellation import stop_if_cancelled
from llmfun.errors import UnsafeFile
from llmfun.project.git.blobs import blob_id
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.commit_files import CommitFiles, CommittedFile
from llmfun.project.git.commits import GITLINK
from llmfun.project.git.files import read_git_file
from llmfun.project.git.index import MAX_BYTES, SKIP_WORKTREE, IndexEntry
from llmfun.project.git.revisions import reading
from llmfun.project.listing import FileStatus, Listing
from llmfun.project.paths import flaw, parents, prefix_of
from llmfun.safefs import read_regular

MAX_FILES = 20_000
MAX_READ_BYTES = 64 << 20
_SECOND = 1_000_000_000


def uncommitted(root: Path, checkout: Checkout, commit: str, listing: Listing) -> list[str] | None:
    """Returns the paths that are new, changed or deleted, staged or not, or None if that takes too long.

    Raises `LlmfunError` if git's files cannot be read.
    """
    if len(listing.files) > MAX_FILES:
        return None
    prefix = prefix_of(root, checkout.root)
    entries = checkout.index()
    index = {each.path[len(prefix) :]: each for each in entries if each.path.startswith(prefix)}
    committed: Mapping[str, CommittedFile | IndexEntry] = index
    with reading(checkout) as reader:
        files = CommitFiles(reader, commit)
        if not _is_index_of(checkout, entries, files.root.id):
            committed = dict(islice(files.below(prefix), MAX_FILES + 1))
    written_ns = os.stat(checkout.git_dir / "index").st_mtime_ns if index else 0
    doubtful = {
        path: status
        for path, status in listing.files.items()
        if path in committed and not _is_known_clean(status, index.get(path), committed[path].id, written_ns)
    }
    if len(committed) > MAX_FILES or sum(status.size for status in doubtful.values()) > MAX_READ_BYTES:
        return None
    changed = [path for path, status in doubtful.items() if _differs(root / path, status, committed[path].id)]
    nested = set(listing.nested_checkouts)
    new = [path for path in listing.files.keys() - committed.keys() if nested.isdisjoint(parents(path))]
    sparse = {path.rstrip("/") for path, entry in index.items() if entry.flags & SKIP_WORKTREE}
    deleted = [
        path
        for path in committed.keys() - listing.files.keys()
        if committed[path].mode != GITLINK
        and not flaw(path)  # An index can name a path outside the project.
        and sparse.isdisjoint((path, *parents(path)))
        and not os.path.lexists(root / path)
    ]
    return sorted([*changed, *new, *deleted])


def _is_index_of(checkout: Checkout, entries: list[IndexEntry], tree: bytes) -> bool:
    """Returns True if nothing is staged, by the top of the index's cache tree. Then no tree need be read."""
    top = re.compile(rb"TREE....\x00%d \d{1,9}\n%s" % (len(entries), re.escape(tree)), re.DOTALL)
    is_sparse = any(each.path.endswith("/") for each in entries)
    return not is_sparse and bool(top.search(read_git_file(checkout.git_dir, "index", MAX_BYTES)))


def _is_known_clean(status: FileStatus, entry: IndexEntry | None, blob: bytes, index_ns: int) -> bool:
    """Goes by size and time, as git does. A file that is no older than the index may have changed unseen."""
    if not entry or entry.id != blob or status.modified_ns >= index_ns:
        return False
    known = entry.stat
    return (status.size, status.modified_ns) == (known.size, known.modified_s * _SECOND + known.modified_ns)


def _differs(path: Path, status: FileStatus, blob: bytes) -> bool:
    """Takes CRLF for git's own conversion if the commit has the same text with LF."""
    stop_if_cancelled()
    with suppress(OSError, UnsafeFile):
        data = (
            os.fsencode(os.readlink(path)) if stat.S_ISLNK(status.mode) else read_regular(path, status.size)
        )
        return all(blob_id(form, len(blob)) != blob for form in (data, data.replace(b"\r\n", b"\n")))
    return True
