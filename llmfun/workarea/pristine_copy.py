"""What a pristine copy holds: how it is filled, and whether it suits a new workarea."""

import asyncio
import json
import shlex
from array import array
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from llmfun.changes.capture import captured_status
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import Snapshot, decode, delta_between, encode
from llmfun.changes.storage import FileFormat
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import StoreError
from llmfun.events import Emit
from llmfun.sandbox.base import Command, Sandbox
from llmfun.workarea.git.scratch import HeadStart, update_git
from llmfun.workarea.pristine_git import GitOrigin, checkouts_of, git_origins, is_in_scope
from llmfun.workarea.times import NOW, times_in_new_copy
from llmfun.workarea.wire import delta_records, upload
from llmfun_worker.protocol import GitStatusRequest, TreePlaceRequest, TreeSealRequest

_BLOCK = 4096
_SEAL_SECONDS = 900
_CACHE = FileFormat("pristine", 1)


@dataclass(frozen=True)
class PristineCopy:
    """What the host knows of a copy. It is a cache: without it, the copy is made again."""

    name: str
    seal: str
    git: dict[str, GitOrigin]
    has_baseline: bool  # If so, its `.git` holds these very files.
    files: Snapshot
    times: list[int]  # In the order of `files`.

    def save(self, file: Path) -> None:
        head = json.dumps([self.name, self.seal, self.git, self.has_baseline]).encode()
        _CACHE.save(file, b"".join((head, b"\n", encode(self.files), array("q", self.times).tobytes())))

    @classmethod
    def load(cls, file: Path) -> Self | None:
        data = None
        with suppress(StoreError, OSError):
            data = _CACHE.load(file)
        if not data:
            return None
        name, seal, git, has_baseline = json.loads(data[: (start := data.index(b"\n") + 1)])
        files, end = decode(data, start)
        return cls(
            name,
            seal,
            {folder: GitOrigin(*origin) for folder, origin in git.items()},
            has_baseline,
            {path: entry for path, entry in files.items() if entry},
            array("q", data[end:]).tolist(),
        )

    def holds_too_much(self, changes: ChangeSet) -> bool:
        """Returns True if it has a file or a git object that may no longer go into a workarea."""
        with changes.state() as state:
            gone = (path for path in self.files if path not in state.base)
            if any(path in state.withheld or changes.ignores(state, path) for path in gone):
                return True
        return not is_in_scope(changes, self.git)

    def inheritance(self, changes: ChangeSet) -> "Inheritance":
        head = changes.head()
        times, dated = times_in_new_copy(changes.listing, head), zip(self.files, self.times, strict=True)
        misdated = [path for path, time in dated if times.get(path, NOW) not in (time, NOW)]
        drift = len(delta_between(self.files, head).keys() | misdated) / len(self.files)
        return Inheritance(self.files, misdated, drift)


@dataclass(frozen=True)
class Inheritance:
    """What a new workarea holds before its first push."""

    files: Snapshot
    misdated: list[str]  # Those whose modification time is no longer the project's.
    drift: float  # How many paths must be sent, as a share of the files.


def size_on_disk(changes: ChangeSet, files: Snapshot) -> int:
    """Counts each file in whole blocks, and each history at its limit."""
    listing, limits = changes.listing, changes.config.workarea_config
    statuses = (captured_status(listing, path) for path in files) if listing else ()
    blocks = sum(status.size // _BLOCK + 1 for status in statuses if status)
    return blocks * _BLOCK + len(checkouts_of(changes)) * limits.max_history_mb * MEGABYTE


async def seal_of(sandbox: Sandbox) -> str:
    return (await sandbox.call(TreeSealRequest(), timeout=_SEAL_SECONDS)).digest


async def fill(
    name: str, filler: Sandbox, changes: ChangeSet, files: Snapshot, head_start: HeadStart, emit: Emit
) -> PristineCopy | None:
    """Writes head, which is `files`, and its `.git`. Returns None if the result cannot be relied on."""
    generation = filler.generation
    origins = await asyncio.to_thread(git_origins, changes)
    times = await asyncio.to_thread(times_in_new_copy, changes.listing, files)
    await upload(filler, TreePlaceRequest(), delta_records(files, changes.blobs, times))
    await update_git(changes, filler, emit, head_start)
    status = await filler.call(GitStatusRequest(folders=list(origins)))
    if not all(status.stamps.values()) or origins != await asyncio.to_thread(git_origins, changes):
        return None  # Git failed, or the checkout moved meanwhile.
    for folder, origin in origins.items():
        staged = await filler.run(Command(f"git -C {shlex.quote(folder)} diff --cached --quiet"))
        origins[folder] = origin if staged.exit_code else origin._replace(index_status="")
    seal = await seal_of(filler)
    if filler.generation != generation:  # Its volume may have been replaced too.
        return None
    return PristineCopy(name, seal, origins, not all(status.objects.values()), files, list(times.values()))
