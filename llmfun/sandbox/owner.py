"""What belongs to one data folder: the names and labels of its workareas, their last use, and their owners.

Sweeping stays inside a scope, so users and CI jobs that share an engine never remove each other's work.
"""

import fcntl
import hashlib
import os
import secrets
import time
from pathlib import Path

from llmfun.safefs import locked, write_atomically
from llmfun.sandbox.docker.engine import KIND_LABEL, OWNER_LABEL, SCOPE_LABEL


class ResourceOwner:
    def __init__(self, data_dir: Path) -> None:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = data_dir / "sandboxes"
        self.host_workareas = self.folder / "host"
        self.owner = secrets.token_hex(6)
        self._owners = self.folder / "owners"
        self._uses = self.folder / "used"
        with locked(self.folder / "lock"):
            self.id = self._stored_id()
            for folder in (self.host_workareas, self._owners, self._uses):
                folder.mkdir(mode=0o700, exist_ok=True)
            self._forget_dead_owners()
            self._sign_of_life: int | None = os.open(self._owners / self.owner, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._sign_of_life, fcntl.LOCK_EX)

    def name(self, *parts: object) -> str:
        digest = hashlib.sha256(os.fsencode("\0".join(map(str, (self.id, *parts))))).hexdigest()
        return f"llmfun-{digest[:16]}"

    def labels(self, kind: str, *, owned: bool) -> dict[str, str]:
        """What is `owned` is swept once this process is gone."""
        return {KIND_LABEL: kind, SCOPE_LABEL: self.id, **({OWNER_LABEL: self.owner} if owned else {})}

    def is_alive(self, owner: str) -> bool:
        try:
            with (self._owners / Path(owner).name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        return False

    def note_use(self, name: str) -> None:
        (self._uses / name).touch()

    def forget(self, name: str) -> None:
        (self._uses / name).unlink(missing_ok=True)

    def idle_seconds(self, name: str) -> float | None:
        """None if this data folder has no record of using it."""
        try:
            return time.time() - (self._uses / name).stat().st_mtime
        except FileNotFoundError:
            return None

    def close(self) -> None:
        if self._sign_of_life is not None:
            (self._owners / self.owner).unlink(missing_ok=True)
            os.close(self._sign_of_life)
            self._sign_of_life = None

    def _stored_id(self) -> str:
        """Random, because containers that share an engine can all have their data at the same path."""
        path = self.folder / "scope"
        if not path.exists():
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_bytes().decode(errors="replace").strip()

    def _forget_dead_owners(self) -> None:
        for path in self._owners.iterdir():
            if not self.is_alive(path.name):
                path.unlink(missing_ok=True)
