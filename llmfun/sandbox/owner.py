"""Tracks one data folder's containers and volumes: their names, labels, last use and owning run.

A sweep stays inside one data folder, so users and CI jobs that share an engine keep each other's work.
"""

import fcntl
import hashlib
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from llmfun.safefs import locked, write_atomically
from llmfun.sandbox.base import WorkareaId

KIND_LABEL = "llmfun.kind"
DATA_FOLDER_LABEL = "llmfun.scope"  # The data folder that a container or volume belongs to.
OWNER_LABEL = "llmfun.owner"  # The run that it must not outlive.
DAY = 86_400


class ResourceOwner:
    """One run, registered in a data folder. Creating it waits for a file lock."""

    def __init__(self, data_dir: Path) -> None:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = data_dir / "sandboxes"
        self.run_id = secrets.token_hex(6)
        self._runs = self.folder / "owners"
        self._uses = self.folder / "used"
        self._sign_of_life = ExitStack()
        with locked(self.folder / "lock"):
            self.folder_id = self._stored_id()
            for folder in (self._runs, self._uses):
                folder.mkdir(mode=0o700, exist_ok=True)
            for path in self._runs.iterdir():
                if not self.is_alive(path.name):
                    path.unlink(missing_ok=True)
            self._sign_of_life.enter_context(locked(self._runs / self.run_id))

    def name(self, *parts: object) -> str:
        digest = hashlib.sha256(os.fsencode("\0".join(map(str, (self.folder_id, *parts))))).hexdigest()
        return f"llmfun-{digest[:16]}"

    def labels(self, kind: str, *, owned: bool) -> dict[str, str]:
        """Returns a container's or volume's labels. With `owned`, it is removed once this run has ended."""
        run = {OWNER_LABEL: self.run_id} if owned else {}
        return {KIND_LABEL: kind, DATA_FOLDER_LABEL: self.folder_id, **run}

    def is_alive(self, run_id: str) -> bool:
        try:
            with (self._runs / Path(run_id).name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError) as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_orphan(self, labels: Mapping[str, str]) -> bool:
        return OWNER_LABEL in labels and not self.is_alive(labels[OWNER_LABEL])

    def is_expired(self, name: str, labels: Mapping[str, str], expiry_days: float) -> bool:
        if OWNER_LABEL in labels:
            return self.is_orphan(labels)
        idle = self.idle_days(name)
        return idle is None or idle >= expiry_days

    def name_of(self, workarea: WorkareaId) -> str:
        """Returns the name that stands for a lasting workarea. It is also that of its copy on the host."""
        return self.name(workarea.project_key, workarea.name, False)

    def note_use(self, name: str, workarea: WorkareaId | None = None) -> None:
        """Records that `name` is in use now, and which workarea it is a part of."""
        (self._uses / name).write_text(self.name_of(workarea) if workarea else "")

    def disown(self, workarea: WorkareaId) -> set[str]:
        """Forgets every part of a workarea, so that the next sweep removes them. Returns their names."""
        wanted, names = self.name_of(workarea), set()
        for record in self._uses.iterdir():
            with suppress(FileNotFoundError):
                if record.name == wanted or record.read_bytes() == wanted.encode():
                    record.unlink()
                    names.add(record.name)
        return names

    def forget(self, name: str) -> None:
        (self._uses / name).unlink(missing_ok=True)

    def idle_days(self, name: str) -> float | None:
        """Returns the days since `name` was last used, or None if this data folder has no record of it."""
        try:
            return (time.time() - (self._uses / name).stat().st_mtime) / DAY
        except FileNotFoundError:
            return None

    def age_days(self) -> float:
        """Returns the days since the data folder's first sandbox."""
        try:
            return (time.time() - (self.folder / "scope").stat().st_mtime) / DAY
        except FileNotFoundError:
            return 0

    def close(self) -> None:
        (self._runs / self.run_id).unlink(missing_ok=True)
        self._sign_of_life.close()

    def _stored_id(self) -> str:
        # Random, not the path: llmfun may run in several containers that use one engine and the same path.
        path = self.folder / "scope"
        if not path.exists():
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_bytes().decode(errors="replace").strip()
