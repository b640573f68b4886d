"""Starts a large project's new workareas over a pristine copy, which it makes, checks and replaces.

A copy holds only the user's own files and `.git`. It is checked before each use, and whatever goes wrong
with it, the workarea is filled from the host instead.
"""

import asyncio
import json
import shlex
from array import array
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from llmfun import logs
from llmfun.aio import in_abandonable_thread, in_thread_to_the_end, to_the_end
from llmfun.changes.capture import captured_status
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import Snapshot, decode, delta_between, encode
from llmfun.changes.storage import FileFormat
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.environments.environment import Environment
from llmfun.errors import LlmfunError, SandboxError, StoreError, ToolError
from llmfun.events import Emit
from llmfun.project.git import checkout_at
from llmfun.project.git_files import UnreadableGit
from llmfun.sandbox.backend import PristineStore
from llmfun.sandbox.base import Command, Sandbox, WorkareaId
from llmfun.sandbox.launcher import Launcher
from llmfun.workarea.git import HeadStart, update_git
from llmfun.workarea.pristine_git import GitOrigin, git_origins, is_in_scope
from llmfun.workarea.times import NOW, times_in_new_copy
from llmfun.workarea.wire import delta_records, file_records, upload
from llmfun_worker.protocol import REMOVED, GitStatusRequest, TreePlaceRequest, TreeSealRequest

MIN_FILES = 2000  # A smaller project is copied in less time than a container takes to start.
_INDEX_BYTES_PER_FILE = 100
_MAX_DRIFT = 0.2  # The share of its files that may be out of date before a copy is replaced.
_BLOCK = 4096
_SEAL_SECONDS = 900
_CACHE = FileFormat("pristine", 1)
_MOUNT_FAILURES = ("mount", "read-only file system", "cannot write to")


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
    def load(cls, file: Path) -> "PristineCopy | None":
        if not (data := _CACHE.load(file)):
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


@dataclass(frozen=True)
class Inheritance:
    """What a new workarea holds before its first push."""

    files: Snapshot
    misdated: list[str]  # Those whose modification time is no longer the project's.


@dataclass
class PristineStart:
    """Opens the first sandbox of a new workarea. Its container starts while the project is being read."""

    launcher: Launcher
    environment: Environment
    workarea: WorkareaId
    changes: ChangeSet
    origin: ChangeSet  # The changes whose base is the user's own files.
    base_taken: asyncio.Event
    git_head_start: HeadStart
    emit: Emit

    async def open(self) -> tuple[Sandbox, Inheritance | None]:
        store = await self.launcher.pristine_store(self.environment, self.workarea)
        is_review = self.changes.listing and self.changes.listing.baseline_tag
        if not store or is_review or not await in_abandonable_thread(store.is_new):
            return await self._open(), None
        if name := await asyncio.to_thread(store.current):
            if opened := await self._open_over(store, name):
                return opened
        elif not await asyncio.to_thread(self._looks_large):
            sandbox = await self._open()
            try:
                await self.base_taken.wait()
                if not await in_abandonable_thread(lambda: self._worth_copying() and store.may_make()):
                    return sandbox, None
            except BaseException:
                await sandbox.close()
                raise
            await self._discard(store, sandbox)
        if opened := await self._make_and_open(store):
            return opened
        return await self._open(), None

    async def _open(self) -> Sandbox:
        return await self.launcher.open(self.environment, self.workarea)

    async def _discard(self, store: PristineStore, sandbox: Sandbox | None) -> None:
        if sandbox:
            await sandbox.close()
        await in_thread_to_the_end(store.discard)

    async def _open_over(
        self, store: PristineStore, name: str, known: PristineCopy | None = None
    ) -> tuple[Sandbox, Inheritance] | None:
        """Returns None, and leaves no workarea, if the copy will not do."""
        sandbox, opened, is_unfit = None, None, True
        judging = asyncio.create_task(self._judge(store, name, known))
        try:
            if await in_thread_to_the_end(store.lay_over, name):
                sandbox = await self._open()
                seal = await sandbox.call(TreeSealRequest(), timeout=_SEAL_SECONDS)
                copy, inheritance = await judging
                is_unfit = not copy or copy.seal != seal.digest
                if copy and inheritance and not is_unfit:
                    await _remove_unusable_git(sandbox, copy)
                    await asyncio.to_thread(store.keep)
                    opened = sandbox, inheritance
        except ToolError as error:
            logs.warning(f"The pristine copy could not be checked: {error}")
        except SandboxError as error:
            if not any(sign in str(error).lower() for sign in _MOUNT_FAILURES):
                raise
            logs.info(f"The workarea is a plain copy, as an overlay failed. {error}")
            await asyncio.to_thread(store.pause)
        finally:
            judging.cancel()
            await asyncio.gather(judging, return_exceptions=True)
            if not opened:
                with suppress(SandboxError):  # The next run discards it, and so does a sweep.
                    await to_the_end(self._discard(store, sandbox))
        if not opened and is_unfit:
            await in_thread_to_the_end(store.retire, name)
        return opened

    async def _judge(
        self, store: PristineStore, name: str, known: PristineCopy | None
    ) -> tuple[PristineCopy | None, Inheritance | None]:
        """Returns the copy unless it must be retired, and what it gives if that is of use here."""
        copy = known or await asyncio.to_thread(self._load, store)
        await self.base_taken.wait()
        if not copy or copy.name != name:
            return None, None
        return await asyncio.to_thread(self._compare, copy)

    def _compare(self, copy: PristineCopy) -> tuple[PristineCopy | None, Inheritance | None]:
        changes, files, listing = self.changes, copy.files, self.changes.listing
        if not listing or listing.baseline_tag:  # A review's base is not the checkout's.
            return copy, None
        with changes.state() as state:
            head = dict(state.head)
            gone = [path for path in files if path not in head]
            if any(path in state.withheld or changes.ignores(state, path) for path in gone):
                return None, None
        if not is_in_scope(changes, copy.git):
            return None, None
        if copy.has_baseline:
            with self.origin.state() as state:
                if state.base != files:
                    return copy, None
        times = times_in_new_copy(listing, head)
        dated = zip(files, copy.times, strict=True)
        misdated = [path for path, time in dated if times.get(path, NOW) not in (time, NOW)]
        if (
            len(delta_between(files, head).keys() | misdated) > _MAX_DRIFT * len(files)
            and self._worth_copying()
        ):
            return copy, None
        return copy, Inheritance(files, misdated)

    def _looks_large(self) -> bool:
        """Guesses from git's index, before the project has been read, or from the listing once it has."""
        if self.base_taken.is_set():
            return bool(self._worth_copying())
        with self.changes.state() as state:
            if state.changed:
                return False
        with suppress(OSError, UnreadableGit):
            if checkout := checkout_at(self.changes.project.root):
                return (checkout.git_dir / "index").stat().st_size >= MIN_FILES * _INDEX_BYTES_PER_FILE
        return False

    def _worth_copying(self) -> Snapshot:
        """Returns head if it is large and holds only the user's own files, and else no files."""
        with self.changes.state() as state:
            head = dict(state.head) if len(state.head) >= MIN_FILES and not state.changed else {}
        if not head or not (listing := self.changes.listing) or listing.baseline_tag:
            return {}
        with self.origin.state() as state:
            return head if state.base == head else {}

    async def _make_and_open(self, store: PristineStore) -> tuple[Sandbox, Inheritance] | None:
        if self.base_taken.is_set() and not await asyncio.to_thread(self._worth_copying):
            return None
        if not await in_abandonable_thread(store.may_make):
            return None
        if not (target := await in_thread_to_the_end(store.begin)):
            return None
        filler, copy = None, None
        try:
            await in_thread_to_the_end(self.git_head_start.begin, self.changes, True)
            filler = await self.launcher.open_isolated(store.filler, target)
            await self.base_taken.wait()
            if made := await self._fill(store, target.name, filler):
                await asyncio.to_thread(made.save, self._file(store))
                await in_thread_to_the_end(store.publish, made.name)
                copy = made
        except (LlmfunError, UnreadableGit, OSError) as error:  # A lasting cause stops the plain copy too.
            logs.info(f"No pristine copy was made: {error}")
        finally:
            closing = asyncio.create_task(self._close_filler(store, filler, None if copy else target.name))
            if not copy:
                await to_the_end(closing)
        if not copy:
            await asyncio.to_thread(store.pause)
            return None
        try:
            return await self._open_over(store, copy.name, copy)
        finally:
            await to_the_end(closing)

    async def _close_filler(self, store: PristineStore, filler: Sandbox | None, failed: str | None) -> None:
        if filler:
            await filler.close()
        if failed:
            with suppress(SandboxError, OSError):  # A later sweep removes it.
                await asyncio.to_thread(store.retire, failed)

    async def _fill(self, store: PristineStore, name: str, filler: Sandbox) -> PristineCopy | None:
        changes, generation = self.changes, filler.generation
        if not (files := await asyncio.to_thread(self._worth_copying)):
            return None
        origins = await asyncio.to_thread(git_origins, changes)
        if not await asyncio.to_thread(lambda: store.reserve(name, self._size(files, len(origins)))):
            return None
        times = await asyncio.to_thread(times_in_new_copy, changes.listing, files)
        await upload(filler, TreePlaceRequest(), delta_records(files, changes.blobs, times))
        await update_git(changes, filler, self.emit, self.git_head_start)
        status = await filler.call(GitStatusRequest(folders=list(origins)))
        if not all(status.stamps.values()) or origins != await asyncio.to_thread(git_origins, changes):
            return None  # Git failed, or the checkout moved meanwhile.
        for folder, origin in origins.items():
            staged = await filler.run(Command(f"git -C {shlex.quote(folder)} diff --cached --quiet"))
            origins[folder] = origin if staged.exit_code else origin._replace(index_status="")
        seal = await filler.call(TreeSealRequest(), timeout=_SEAL_SECONDS)
        if filler.generation != generation:  # Its volume may have been replaced too.
            return None
        has_baseline = not all(status.objects.values())
        return PristineCopy(name, seal.digest, origins, has_baseline, files, list(times.values()))

    def _size(self, files: Snapshot, repositories: int) -> int:
        """Counts each file in whole blocks, and each history at its limit."""
        listing, limits = self.changes.listing, self.changes.config.workarea_config
        statuses = (captured_status(listing, path) for path in files) if listing else ()
        blocks = sum(status.size // _BLOCK + 1 for status in statuses if status)
        return blocks * _BLOCK + repositories * limits.max_history_mb * MEGABYTE

    def _file(self, store: PristineStore) -> Path:
        return self.changes.project.store_dir / f"pristine-{store.slot.removeprefix('llmfun-')}.cache"

    def _load(self, store: PristineStore) -> PristineCopy | None:
        with suppress(StoreError, OSError):
            return PristineCopy.load(self._file(store))
        return None


async def _remove_unusable_git(sandbox: Sandbox, copy: PristineCopy) -> None:
    """An image with no git gets no `.git`, as nothing could keep that up to date."""
    if copy.git and not (await sandbox.call(GitStatusRequest(folders=[]))).has_git:
        records = (file_records(REMOVED, f"{folder}/.git".lstrip("/")) for folder in copy.git)
        await upload(sandbox, TreePlaceRequest(), chain.from_iterable(records))
