"""Identifies a base, so that two clones can tell whether they hold the same files, and how they differ."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from llmfun.changes.blobs import BlobStore
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.diff import MODES
from llmfun.changes.snapshot import LINK, Edit, Edits, Snapshot, TreeEntry
from llmfun.project.git.blobs import LFS_POINTER, blob_id
from llmfun.project.git.checkout import Checkout, checkout_at, enclosing_checkout
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.index import SKIP_WORKTREE, IndexEntry
from llmfun.project.git.store import ObjectReader, damage_as
from llmfun.project.paths import folders_of

T = TypeVar("T")
_KINDS = {int(mode, 8): kind for kind, mode in MODES.items()}
_LFS_VERSION = "https://git-lfs.github.com/spec/v1"


@dataclass
class BaseTree:
    """A base as git would commit it, and how it departs from its commit. Outside a checkout it cannot."""

    commit: str | None
    files: dict[str, TreeEntry] = field(default_factory=dict)
    converted: set[str] = field(default_factory=set)  # Checked out with CRLF, and counted with LF.
    uncommitted: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)  # Tracked, but hidden, too large or not checked out.
    lfs_pointers: set[str] = field(default_factory=set)

    def hash(self) -> str:
        rows = sorted((os.fsencode(path), entry) for path, entry in self.files.items())
        digest = hashlib.sha256()
        for path, entry in rows:
            digest.update(f"{MODES[entry.kind]} {entry.digest.hex()} ".encode() + path + b"\0")
        return f"sha256:{digest.hexdigest()}"

    def with_line_ends(self, edits: Edits, end: bytes, blobs: BlobStore) -> Edits:
        """Returns the edits with `end` as the line end of each converted file."""

        def converted(entry: TreeEntry | None) -> TreeEntry | None:
            if not entry or entry.kind == LINK or b"\0" in (data := blobs.read(entry.digest)):
                return entry
            return entry._replace(digest=blobs.add(data.replace(b"\r\n", b"\n").replace(b"\n", end)))

        result = {
            path: Edit(*map(converted, edit)) if path in self.converted else edit
            for path, edit in edits.items()
        }
        return {path: edit for path, edit in result.items() if edit.old != edit.new}


def base_tree(changes: ChangeSet) -> BaseTree:
    """Reads every tracked file of base. It waits for a lock."""
    with changes.state() as state:
        base, tree = dict(state.base), BaseTree(state.position.commit or None, dict(state.base))
    root = changes.project.root
    nested = changes.listing.nested_checkouts if changes.listing else ()
    tracked: set[str] = set()
    if outer := enclosing_checkout(root):
        for checkout in filter(None, (outer, *(checkout_at(root / folder) for folder in nested))):
            with suppress(UnreadableGit):  # Its files then count as untracked, as they do in a listing.
                tracked.update(_compare(tree, base, root, checkout, changes.blobs))
        tree.uncommitted |= base.keys() - tracked
    return tree


def _compare(tree: BaseTree, base: Snapshot, root: Path, checkout: Checkout, blobs: BlobStore) -> list[str]:
    """Notes in `tree` how base differs from one checkout's files. Returns the paths that it tracks."""
    index, config, folders = checkout.index(), checkout.config(), folders_of(base)
    entries = dict(_in_project(((each.path, each) for each in index), checkout, root))
    keeps_modes, keeps_links = (
        config.get(f"core.{key}").lower() != "false" for key in ("fileMode", "symlinks")
    )
    for path, indexed in entries.items():
        if entry := base.get(path):
            if entry.kind != LINK and not (keeps_links if stat.S_ISLNK(indexed.mode) else keeps_modes):
                entry = entry._replace(kind=_KINDS.get(indexed.mode, entry.kind))
            data = blobs.read(entry.digest)
            if LFS_POINTER.fullmatch(data):
                tree.lfs_pointers.add(path)
            is_indexed = any(_is_blob(form, indexed) for form in (data, _lfs_pointer(entry, len(data))))
            if not is_indexed and (lf := _without_added_crs(data)) and _is_blob(lf, indexed):
                entry, is_indexed = entry._replace(digest=hashlib.sha256(lf).digest()), True
                tree.converted.add(path)
            tree.files[path] = entry
            if not is_indexed or entry.kind != _KINDS.get(indexed.mode):
                tree.uncommitted.add(path)
        elif path not in folders:  # A folder is a submodule, whose own checkout is compared.
            is_kept_out = indexed.flags & SKIP_WORKTREE or os.path.lexists(root / path)
            (tree.left_out if is_kept_out else tree.uncommitted).add(path)
    with suppress(UnreadableGit):  # As in a clone that borrows its objects. It only explains a difference.
        staged = _in_project(((path, None) for path in _staged(checkout, index)), checkout, root)
        tree.uncommitted.update(
            path for path, _ in staged if path in base or not os.path.lexists(root / path)
        )
    return list(entries)


def _in_project(rows: Iterable[tuple[str, T]], checkout: Checkout, root: Path) -> Iterator[tuple[str, T]]:
    """Makes a checkout's paths relative to the project, which may lie above or below its top."""
    outer, ours = os.path.join(checkout.root, ""), os.path.join(root, "")
    lead, prefix = ours[len(outer) :], outer[len(ours) :]
    return ((prefix + path[len(lead) :], value) for path, value in rows if path.startswith(lead))


def _staged(checkout: Checkout, index: list[IndexEntry]) -> set[str]:
    """Returns the paths where the index and HEAD differ. It reads only the folders that the index has."""
    from dulwich.objects import parse_tree

    indexed = {(each.path.rstrip("/"), each.mode, each.id.hex()) for each in index}
    committed, folders = set(), folders_of(path for path, *_ in indexed)
    with ObjectReader(checkout.common_dir, checkout.id_bytes()) as objects, damage_as("HEAD is damaged"):
        head = checkout.head()
        pending = {"": objects.read(bytes.fromhex(head)).data.split(maxsplit=2)[1].decode()} if head else {}
        while pending:
            prefix, tree = pending.popitem()
            try:
                rows = list(parse_tree(objects.read(bytes.fromhex(tree)).data, objects.id_bytes))
            except Exception as error:  # dulwich has no common base for what bad data makes it raise.
                raise UnreadableGit("one of its trees is damaged") from error
            for name, mode, sha in rows:
                objects.deadline.check()
                if stat.S_ISDIR(mode) and (path := prefix + os.fsdecode(name)) in folders:
                    pending[f"{path}/"] = sha.decode()
                else:
                    committed.add((prefix + os.fsdecode(name), mode, sha.decode()))
    return {path for path, *_ in indexed ^ committed}


def _without_added_crs(data: bytes) -> bytes | None:
    """Undoes a checkout's conversion, which gives CRLF to every line of a text. Else it returns None."""
    is_converted = b"\0" not in data and data.count(b"\n") == data.count(b"\r\n") > 0
    return data.replace(b"\r\n", b"\n") if is_converted else None


def _is_blob(data: bytes, indexed: IndexEntry) -> bool:
    return blob_id(data, len(indexed.id)) == indexed.id


def _lfs_pointer(entry: TreeEntry, size: int) -> bytes:
    return f"version {_LFS_VERSION}\noid sha256:{entry.digest.hex()}\nsize {size}\n".encode()
