"""Takes a snapshot of the project as a commit has it, under the rules by which a workarea is filled.

Git's filters cannot run on the host, so a file gets its checked-out form only where the checkout shows it.
"""

import hashlib
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from llmfun.changes.blobs import BlobStore, PackWriter
from llmfun.changes.capture import kind_of
from llmfun.changes.snapshot import TreeEntry
from llmfun.config.schema import Config
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.git.blobs import LFS_POINTER
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.commit_files import CommitFiles, CommittedFile
from llmfun.project.git.commits import FOLDER, GITLINK
from llmfun.project.git.index import IndexEntry
from llmfun.project.git.revisions import checkout_for, reading, submodule_with
from llmfun.project.ignore import IgnoreRules
from llmfun.project.listing import inside
from llmfun.project.paths import flaw
from llmfun.project.root import Project
from llmfun.safefs import read_regular

SUBMODULE = "it is a submodule, and the checkout lacks that commit of it"
_SECONDS = 300
_SPARE_FOLDERS = 1000


@dataclass
class CommitSnapshot:
    """A commit's files, by paths relative to the project. A folder that is left out ends in a slash."""

    files: dict[str, TreeEntry] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # With the reason.
    hidden: set[str] = field(default_factory=set)  # Even their names are kept from the model.
    lfs_pointers: set[str] = field(default_factory=set)  # Files that hold a pointer, not their contents.


def snapshot_of_commit(
    project: Project, commit: str, blobs: BlobStore, config: Config, *, converts: bool = True
) -> CommitSnapshot:
    """Stores the project's files at a commit, given by its whole id. It blocks, and waits for a lock.

    No change log holds the new blobs, so call it inside `blobs.pinned()`. Without `converts`, the checkout
    supplies only what a Git LFS pointer's hash proves.
    """
    checkout = checkout_for(project.root, "Reading a commit")
    with blobs.writing() as writer:
        taker = _Taker(project.root, commit, config, writer, converts)
        taker.add(checkout, commit, "/".join(project.root.relative_to(checkout.root).parts), "")
    return taker.snapshot


class _Taker:
    def __init__(self, root: Path, commit: str, config: Config, writer: PackWriter, converts: bool) -> None:
        self.snapshot, self._converts = CommitSnapshot(), converts
        self._root, self._limits, self._writer = root, config.workarea_config, writer
        self._rules = IgnoreRules(root, self._limits, lambda path: b"", inside(root, [config.data_dir]))
        self._commit, self._bytes, self._folders = commit, 0, 0
        self._unusable: dict[CommittedFile, str] = {}  # A tree can name one large object very many times.

    def add(self, checkout: Checkout, commit: str, folder: str, prefix: str) -> None:
        """Adds one folder of a commit, with `prefix` before each path."""
        with reading(checkout, commit, _SECONDS) as reader:
            files = CommitFiles(reader, commit)
            if (top := files.find(folder)) and top.mode != FOLDER:
                return
            forms = _CheckedOutForms(checkout, files, self._limits.max_file_mb * MEGABYTE, self._converts)
            for name, file in files.below(folder, lambda name: self._enters(prefix + name)):
                path = prefix + name
                if file.mode == GITLINK:
                    self._add_submodule(f"{path}/", file)
                elif not self._admits(path):
                    continue
                elif reason := self._unusable.get(file):
                    self.snapshot.left_out[path] = reason
                else:
                    self._add_file(path, file, forms.read(os.path.join(folder, name), file))

    def _enters(self, folder: str) -> bool:
        self._folders += 1
        return self._admits(folder)

    def _admits(self, path: str) -> bool:
        others = self._folders + len(self.snapshot.left_out) + len(self.snapshot.hidden)
        if others > self._limits.max_files + _SPARE_FOLDERS:
            raise _too_large(
                self._commit, f"{self._limits.max_files:,} folders or left-out files", "maxFiles"
            )
        if self._rules.hides(path):
            self.snapshot.hidden.add(path)
        elif problem := flaw(path.removesuffix("/")):
            self.snapshot.left_out[path] = problem
        else:
            return True
        return False

    def _add_submodule(self, path: str, link: CommittedFile) -> None:
        if not self._admits(path):
            return
        if checkout := submodule_with(self._root / path, link.id):
            self.add(checkout, link.id.hex(), "", path)
        else:
            self.snapshot.left_out[path] = SUBMODULE

    def _add_file(self, path: str, file: CommittedFile, data: bytes | None) -> None:
        limits, snapshot, commit = self._limits, self.snapshot, self._commit
        if data is None:
            reason = f"it is over workareaConfig.maxFileMb ({limits.max_file_mb})"
            snapshot.left_out[path] = self._unusable[file] = reason
        elif stat.S_ISLNK(file.mode) and not (0 < len(data) < 4096 and b"\0" not in data):
            snapshot.left_out[path] = self._unusable[file] = "it is a link that no file system can hold"
        else:
            self._bytes += len(data)
            if len(snapshot.files) >= limits.max_files:
                raise _too_large(commit, f"{limits.max_files:,} files", "maxFiles")
            if self._bytes > limits.max_project_mb * MEGABYTE:
                raise _too_large(commit, f"{limits.max_project_mb:,} MB", "maxProjectMb")
            snapshot.files[path] = TreeEntry(kind_of(file.mode), self._writer.add(data))
            if LFS_POINTER.fullmatch(data):
                snapshot.lfs_pointers.add(path)


class _CheckedOutForms:
    """Reads a commit's files in the form that this checkout gives them."""

    def __init__(self, checkout: Checkout, files: CommitFiles, limit: int, converts: bool) -> None:
        self._root, self._files, self._limit, self._converts = checkout.root, files, limit, converts
        self._index = {entry.path: entry for entry in checkout.index() if not entry.stage}

    def read(self, path: str, file: CommittedFile) -> bytes | None:
        """Returns None if the file is over the limit."""
        data, indexed = self._files.read(file, self._limit), self._index.get(path)
        if data is None or not (indexed and stat.S_ISREG(file.mode) and stat.S_ISREG(indexed.mode)):
            return data
        if not (self._converts or LFS_POINTER.fullmatch(data)):
            return data
        is_same = self._converts and indexed.id == file.id
        # The index has the size on disk, so most files are known to be plain without opening them.
        if is_same and indexed.stat.size == len(data) and not LFS_POINTER.fullmatch(data):
            return data
        on_disk = self._root / path
        with suppress(OSError, UnsafeFile):
            if os.path.realpath(on_disk) == str(on_disk):
                status = on_disk.stat()
                is_known = is_same and _is_as_indexed(status, indexed)
                if status.st_size > self._limit:
                    return None if is_known else data
                own = read_regular(on_disk, self._limit)
                return own if is_known else self._converted_like(data, own, indexed)
        return data

    def _converted_like(self, data: bytes, own: bytes, indexed: IndexEntry) -> bytes:
        """Gives `data` the conversion that made `own`, the file on disk, if that is one we know."""
        if pointer := LFS_POINTER.fullmatch(data):
            return own if hashlib.sha256(own).hexdigest() == pointer[1].decode() else data
        if b"\r" in data or b"\0" in data or not own.count(b"\n") == own.count(b"\r\n") > 0:
            return data
        staged = self._files.read(CommittedFile(indexed.mode, indexed.id), self._limit)
        if staged is None or b"\r" in staged or len(staged) == indexed.stat.size:
            return data
        return data.replace(b"\n", b"\r\n")


def _is_as_indexed(status: os.stat_result, indexed: IndexEntry) -> bool:
    recorded = indexed.stat
    modified = recorded.modified_s * 1_000_000_000 + recorded.modified_ns
    return (status.st_size, status.st_mtime_ns) == (recorded.size, modified)


def _too_large(commit: str, limit: str, key: str) -> UsageError:
    return UsageError(
        f"The commit {commit[:12]} holds more than {limit}, so it was not copied. "
        f"Name the folders that are not needed in workareaConfig.hide, or raise workareaConfig.{key}."
    )
