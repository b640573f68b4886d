"""Writes edits to the project, all or nothing.

New versions are first staged beside their targets, which is where a full disk shows. Only then is the plan
committed. After a crash, the next command removes what was staged, or finishes what was committed.
"""

import json
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from llmfun import logs
from llmfun.changes.applying.disk import Disk
from llmfun.changes.applying.durable import SyncBatch, synced
from llmfun.changes.applying.obstacles import check_writable
from llmfun.changes.blobs import BlobStore, naming
from llmfun.changes.snapshot import EXECUTABLE, LINK, Edit, Edits, TreeEntry, decode, encode
from llmfun.changes.storage import FileFormat, flush_to_disk, store_errors
from llmfun.errors import ApplyRefused
from llmfun.project.paths import folders_of, listed, parents, shown
from llmfun.project.root import Project
from llmfun.safefs import locked

JOURNAL_NAME = "apply.journal"
_COARSE_NS = 2_000_000_000
_FORMAT = FileFormat("apply", 1)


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
        check_writable(disk, edits, self._blobs.read)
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
            # Staging takes a while, and the user may be typing.
            check_writable(disk.again(), plan.edits, self._blobs.read)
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
