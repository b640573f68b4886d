"""Writes edits to the project, all or nothing.

New versions are first staged beside their targets, which is where a full disk shows. Only then is the plan
committed. After a crash, the next command removes what was staged, or finishes what was committed.
"""

import hashlib
import json
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path

from llmfun import logs
from llmfun.changes.blobs import BlobStore, naming
from llmfun.changes.capture import disk_chunks, is_settled, kind_of
from llmfun.changes.durable import SyncBatch, synced
from llmfun.changes.snapshot import EXECUTABLE, LINK, Edit, Edits, TreeEntry, decode, encode
from llmfun.changes.storage import FileFormat, flush_to_disk, store_errors
from llmfun.errors import ApplyRefused
from llmfun.project.paths import flaw, fold, folders_of, link_escapes, listed, parents, shown
from llmfun.project.root import Project
from llmfun.safefs import locked

OTHER = TreeEntry("?", b"")  # A folder or a special file.

JOURNAL_NAME = "apply.journal"
_COARSE_NS = 2_000_000_000
_FORMAT = FileFormat("apply", 1)


class Disk:
    """Reads the project on disk, matching names exactly and never following links. It caches listings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, dict[str, os.DirEntry[str]]] = {}
        self._folders: set[str] = {""}  # Those that were listed, and so are known to be real ones.
        self._hashed: dict[tuple[int, ...], TreeEntry] = {}  # By the file's status.
        self._began_ns = time.time_ns()

    def again(self) -> "Disk":
        """Returns a fresh view, which reads a file a second time only if its status has changed."""
        disk = Disk(self.root)
        disk._hashed = self._hashed
        return disk

    def names(self, folder: str) -> dict[str, os.DirEntry[str]]:
        """Returns a folder's entries by name. Anything but a real folder has none."""
        if folder not in self._listings:
            # From the top down, so that no depth of folders deepens the stack.
            missing = takewhile(lambda each: each not in self._listings, (folder, *parents(folder), ""))
            for level in reversed(dict.fromkeys(missing)):
                if self.is_folder(level):
                    self._listings[level] = {each.name: each for each in os.scandir(f"{self.root}/{level}")}
                    self._folders.add(level)
                else:
                    self._listings[level] = {}
        return self._listings[folder]

    def find(self, path: str) -> os.DirEntry[str] | None:
        folder, _, name = path.rpartition("/")
        return self.names(folder).get(name)

    def is_folder(self, path: str) -> bool:
        if path in self._folders:
            return True
        return (found := self.find(path)) is not None and found.is_dir(follow_symlinks=False)

    def nearest_folder(self, path: str) -> str:
        while not self.is_folder(path := path.rpartition("/")[0]):
            pass
        return path

    def entry(self, path: str) -> TreeEntry | None:
        if not (found := self.find(path)):
            return None
        status = found.stat(follow_symlinks=False)
        mode = status.st_mode
        key = (status.st_dev, status.st_ino, mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if entry := self._hashed.get(key):
            return entry
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return OTHER
        digest = hashlib.sha256()
        for chunk in disk_chunks(found.path, mode):
            digest.update(chunk)
        entry = TreeEntry(kind_of(mode), digest.digest())
        if status.st_ino and is_settled(status.st_ctime_ns, self._began_ns):
            self._hashed[key] = entry
        return entry


class _Check:
    def __init__(self, disk: Disk, edits: Edits, read: Callable[[bytes], bytes]) -> None:
        self._disk, self._read = disk, read
        self._is_writable = cache(lambda folder: os.access(f"{disk.root}/{folder}", os.W_OK | os.X_OK))
        self._removed = {path for path, edit in edits.items() if not edit.new}
        self._spellings: dict[str, dict[str, set[str]]] = {}

    def obstacle(self, path: str, edit: Edit) -> str | None:
        """Returns why the edit cannot be written safely, or None if it can."""
        try:
            return flaw(path) or next(self._problems(path, edit), None)
        except OSError as error:
            return f"it cannot be checked ({error.strerror})"

    def _problems(self, path: str, edit: Edit) -> Iterator[str]:
        if not edit.old:
            yield from self._in_the_way(path)
        elif self._disk.entry(path) != edit.old:
            yield "it has changed on the disk"
        if edit.new and edit.new.kind == LINK and self._leads_out(path, edit.new):
            yield "it is a link that leads outside the project"
        if not self._is_writable(self._disk.nearest_folder(path)):
            yield "its folder is not writable"

    def _in_the_way(self, path: str) -> Iterator[str]:
        if self._disk.find(path) and not self._vanishes(path):
            yield "it is new, but something of that name is on the disk (it may be ignored or withheld)"
        for folder in parents(path):
            if self._disk.find(folder) and not self._disk.is_folder(folder) and folder not in self._removed:
                yield f"{shown(folder)} is a link or a file on the disk, not a folder"
        for level in (path, *parents(path)):
            if not self._disk.find(level) and (twin := self._twin(level)):
                yield f"{shown(level)} differs only in case or accents from {shown(twin)}"

    def _vanishes(self, path: str) -> bool:
        """Returns True if the removals leave nothing at `path` except empty folders."""
        pending = [path]
        for each in pending:
            if self._disk.is_folder(each):
                pending += [f"{each}/{name}" for name in self._disk.names(each)]
            elif each not in self._removed:
                return False
        return True

    def _twin(self, path: str) -> str | None:
        """Returns a name, on disk or also new, that differs from `path` only in case or accents."""
        folder, slash, name = path.rpartition("/")
        if folder not in self._spellings:
            self._spellings[folder] = {}
            for present in self._disk.names(folder):
                self._spellings[folder].setdefault(fold(present), set()).add(present)
        spellings = self._spellings[folder].setdefault(fold(name), set())
        spellings.add(name)
        twins = (folder + slash + other for other in sorted(spellings - {name}))
        return next((twin for twin in twins if not self._vanishes(twin)), None)

    def _leads_out(self, path: str, link: TreeEntry) -> bool:
        target = os.fsdecode(self._read(link.digest))
        if link_escapes(path, target):
            return True
        named = os.path.normpath(os.path.join(os.path.dirname(path), target))
        return not Path(os.path.realpath(self._disk.root / named)).is_relative_to(self._disk.root)


@dataclass(frozen=True)
class _Plan:
    edits: Edits
    root: Path
    staged: dict[str, str]  # The temporary file of each new version.
    state_dir: str | None  # The folder of the change log that must record this apply.
    committed: bool = False

    def encode(self) -> bytes:
        facts = [str(self.root), self.staged, self.state_dir, self.committed]
        sides = (encode({path: edit[side] for path, edit in self.edits.items()}) for side in (0, 1))
        return json.dumps(facts).encode() + b"\n" + b"".join(sides)

    @classmethod
    def decode(cls, data: bytes) -> "_Plan":
        facts, _, sides = data.partition(b"\n")
        old, end = decode(sides)
        new, _ = decode(sides, end)
        root, *rest = json.loads(facts)
        return cls({path: Edit(old[path], new[path]) for path in old}, Path(root), *rest)


class ApplyJournal:
    def __init__(
        self, project: Project, blobs: BlobStore, on_finished: Callable[[Path, Edits], None]
    ) -> None:
        """`on_finished` is called with the state folder and edits after recovering an interrupted apply."""
        self._on_finished = on_finished
        self._path = project.store_dir / JOURNAL_NAME
        self._last_apply = project.store_dir / "apply.stamp"
        self._blobs = blobs

    @contextmanager
    def project_lock(self) -> Iterator[None]:
        """Locks the project, and finishes any interrupted apply. Take it before a change log's lock."""
        with store_errors(self._path), locked(self._path.with_name("project.lock")):
            if data := _FORMAT.load(self._path):
                self._recover(_Plan.decode(data))
            yield

    def write(self, root: Path, edits: Edits, state_dir: Path | None = None) -> None:
        """Writes the edits, or raises `ApplyRefused`. Call `done` once the change log has them."""
        disk, name = Disk(root), f".llmfun-{secrets.token_hex(4)}"
        self._check(disk, edits)
        new = enumerate(path for path, edit in edits.items() if edit.new)
        staged = {
            path: os.path.join(disk.nearest_folder(path), f"{name}-{number}.tmp") for number, path in new
        }
        plan = _Plan(edits, root, staged, str(state_dir) if state_dir else None)
        try:
            self._stage(plan, disk)
        except BaseException:
            # Delete the journal first, as it may already say "committed".
            self.done()
            _unstage(root, staged.values())
            raise
        if skipped := self._commit(plan, disk.again()):
            self.done()
            raise ApplyRefused(
                f"{listed(skipped)} changed during the apply and was left alone. The rest is written."
            )

    def done(self) -> None:
        self._path.unlink(missing_ok=True)

    def may_have_written_since(self, time_ns: int) -> bool:
        """Call it under the project's lock. It allows for a file system whose times are coarse."""
        return self._last_apply.exists() and self._last_apply.stat().st_mtime_ns > time_ns - _COARSE_NS

    def _check(self, disk: Disk, edits: Edits) -> None:
        check = _Check(disk, edits, self._blobs.read)
        if found := [(path, why) for path, edit in edits.items() if (why := check.obstacle(path, edit))]:
            lines = [f"  {shown(path)}: {reason}" for path, reason in found[:20]]
            more = [f"  and {len(found) - 20:,} more"] if len(found) > 20 else []
            advice = (
                "Move what is in the way, or leave those paths out (`llmfun discard PATH` drops a change)."
            )
            raise ApplyRefused("\n".join(["Nothing was written.", *lines, *more, advice]))

    def _stage(self, plan: _Plan, disk: Disk) -> None:
        try:
            _FORMAT.save(self._path, plan.encode(), durable=True)
            with synced(len(plan.staged)) as batch:
                for path, (old, new) in plan.edits.items():
                    if new:
                        replaced = disk.find(path) if old and old.kind != LINK else None
                        with naming(path):
                            self._stage_file(f"{plan.root}/{plan.staged[path]}", new, replaced, batch)
            self._blobs.flush()
            self._check(disk.again(), plan.edits)  # Staging takes a while, and the user may be typing.
            _FORMAT.save(self._path, replace(plan, committed=True).encode(), durable=True)
            flush_to_disk(self._path.parent)
        except OSError as error:
            raise ApplyRefused(
                f"Nothing was written: {error.strerror} ({shown(str(error.filename or plan.root))}). "
                "Fix that and try again."
            ) from error

    def _stage_file(
        self, staged: str, entry: TreeEntry, replaced: os.DirEntry[str] | None, batch: SyncBatch
    ) -> None:
        if entry.kind == LINK:
            os.symlink(self._blobs.read(entry.digest), os.fsencode(staged))
            return
        mode = 0o600 if replaced else 0o777 if entry.kind == EXECUTABLE else 0o666
        descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            for chunk in self._blobs.chunks(entry.digest):
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
            model = os.lstat(replaced or os.path.dirname(staged))
            _inherit_owner(descriptor, model)
            if replaced:
                os.fchmod(descriptor, _with_kind(model.st_mode & 0o777, entry.kind))
            batch.add(descriptor)
        finally:
            os.close(descriptor)

    def _recover(self, plan: _Plan) -> None:
        if not plan.committed:
            _unstage(plan.root, plan.staged.values())
            self.done()
            logs.warning("An earlier apply was interrupted before it changed the project. Run it again.")
            return
        skipped = self._commit(plan, Disk(plan.root))
        if plan.state_dir:
            self._on_finished(Path(plan.state_dir), {p: e for p, e in plan.edits.items() if p not in skipped})
        self.done()
        left = f" You have changed {listed(skipped)} since, so that was left alone." if skipped else ""
        logs.warning(f"An earlier apply was interrupted, and is now finished.{left}")

    def _commit(self, plan: _Plan, disk: Disk) -> list[str]:
        """Moves the staged files into place. Safe to repeat. Returns the paths skipped as changed on disk."""
        try:
            skipped = [
                p for p, (old, new) in plan.edits.items() if old and not new and not _remove(disk, p, old)
            ]
            disk = disk.again()
            for path, staged in plan.staged.items():
                if not _place(disk, path, plan.edits[path], staged):
                    _unstage(plan.root, [staged])
                    if disk.is_folder(path) or disk.entry(path) != plan.edits[path].new:
                        skipped.append(path)
            _sync_folders(plan.root, plan.edits)
            self._last_apply.touch(0o600)
        except OSError as error:
            raise ApplyRefused(
                f"Applying stopped part way: {error.strerror} ({shown(str(error.filename or plan.root))}). "
                "Fix that; the next llmfun command in this project will finish the job."
            ) from error
        return skipped


def _unstage(root: Path, staged: Iterable[str]) -> None:
    for name in staged:
        if os.path.lexists(root / name):
            os.unlink(root / name)


def _sync_folders(root: Path, edits: Edits) -> None:
    """Waits for the folders whose names have changed. A new or removed file may have changed any above it."""
    folders = {path.rpartition("/")[0] for path in edits}
    if reshaping := [path for path, edit in edits.items() if not all(edit)]:
        folders |= {"", *folders_of(reshaping)}
    with synced(len(folders)) as batch:
        for folder in filter(os.path.isdir, (f"{root}/{name}" for name in folders)):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                batch.add(descriptor)
            finally:
                os.close(descriptor)


def _remove(disk: Disk, path: str, old: TreeEntry) -> bool:
    found = None if disk.is_folder(path) else disk.entry(path)
    if found not in (old, None):
        return False
    if found:
        os.unlink(disk.root / path)
    for folder in filter(disk.is_folder, parents(path)):
        # As in git, a folder is removed with its last file. Failing to remove it is harmless.
        with suppress(OSError):
            os.rmdir(disk.root / folder)
    return True


def _place(disk: Disk, path: str, edit: Edit, staged: str) -> bool:
    """Moves a staged file to its path. Returns False if it is gone, or something else is in its place."""
    if not disk.find(staged):
        return False
    is_folder = disk.is_folder(path)
    if is_folder and not _remove_if_hollow(disk.root / path):
        return False
    if (None if is_folder else disk.entry(path)) != edit.old:
        return False
    missing = list(takewhile(lambda folder: not disk.is_folder(folder), parents(path)))
    if any(map(disk.find, missing)):
        return False
    for folder in reversed([disk.root / folder for folder in missing]):
        folder.mkdir(exist_ok=True)
        _inherit_owner(folder, folder.parent.stat())
    os.replace(f"{disk.root}/{staged}", f"{disk.root}/{path}")
    return True


def _remove_if_hollow(folder: Path) -> bool:
    levels = list(os.walk(folder, topdown=False))
    if any(files or any(os.path.islink(f"{top}/{name}") for name in names) for top, names, files in levels):
        return False
    for top, _, _ in levels:
        os.rmdir(top)
    return True


def _with_kind(mode: int, kind: str) -> int:
    if bool(mode & stat.S_IXUSR) == (kind == EXECUTABLE):
        return mode
    return mode | stat.S_IXUSR | (mode & 0o044) >> 2 if kind == EXECUTABLE else mode & ~0o111


def _inherit_owner(file: Path | int, model: os.stat_result) -> None:
    """Gives a file the owner of `model` when running as root, as in CI, if the file system has owners."""
    if os.geteuid() == 0:
        with suppress(PermissionError):
            os.chown(file, model.st_uid, model.st_gid, follow_symlinks=isinstance(file, int))
