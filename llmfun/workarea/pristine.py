"""Starts a large project's new workareas over a pristine copy, which it makes, checks and replaces.

A copy holds only the user's own files and `.git`. It is checked before each use, and whatever goes wrong
with it, the workarea is filled from the host instead.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from llmfun import logs
from llmfun.aio import in_abandonable_thread, in_thread_to_the_end, to_the_end
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import Snapshot
from llmfun.environments.environment import Environment
from llmfun.errors import LlmfunError, SandboxError, ToolError
from llmfun.events import Emit
from llmfun.project.git.checkout import checkout_at
from llmfun.project.git.files import UnreadableGit
from llmfun.sandbox.backend import PristineStore
from llmfun.sandbox.base import Sandbox, WorkareaId
from llmfun.sandbox.client.worker import FoldersNotWritable
from llmfun.sandbox.launcher import Launcher
from llmfun.workarea.git.scratch import HeadStart
from llmfun.workarea.pristine_copy import Inheritance, PristineCopy, fill, seal_of, size_on_disk
from llmfun.workarea.wire import file_records, upload
from llmfun_worker.protocol import REMOVED, GitStatusRequest, TreePlaceRequest

MIN_FILES = 2000  # A smaller project is copied in less time than a container takes to start.
_INDEX_BYTES_PER_FILE = 100
_MAX_DRIFT = 0.2  # The share of its files that may be out of date before a copy is replaced.
_MOUNT_FAILURES = ("mount", "read-only file system")


@dataclass
class PristineStart:
    """Opens the first sandbox of a new workarea. Its container starts while the project is being read."""

    launcher: Launcher
    environment: Environment
    offered: Sequence[Environment]  # Some of these may share the workarea.
    workarea: WorkareaId
    changes: ChangeSet
    origin: ChangeSet  # The changes whose base is the user's own files.
    base_taken: asyncio.Event
    git_head_start: HeadStart
    emit: Emit

    async def open(self) -> tuple[Sandbox, Inheritance | None]:
        store = await self._store()
        if not store or self._is_review or not await in_abandonable_thread(store.is_new):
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

    async def _store(self) -> PristineStore | None:
        """Returns None unless each environment that shares the workarea may lie over a copy."""
        ours = self.environment
        for other in self.offered:
            is_shared = (other.backend, other.workarea_key) == (ours.backend, ours.workarea_key)
            may_differ = is_shared and other.options != ours.options
            if may_differ and not await self.launcher.pristine_store(other, self.workarea):
                return None
        return await self.launcher.pristine_store(ours, self.workarea)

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
                seal = await seal_of(sandbox)
                copy, inheritance = await judging
                is_unfit = not copy or copy.seal != seal
                if copy and inheritance and not is_unfit:
                    await _remove_unusable_git(sandbox, copy)
                    await asyncio.to_thread(store.keep)
                    opened = sandbox, inheritance
        except ToolError as error:
            logs.warning(f"The pristine copy could not be checked: {error}")
        except SandboxError as error:
            is_mount_failure = any(sign in str(error).lower() for sign in _MOUNT_FAILURES)
            if not (is_mount_failure or isinstance(error, FoldersNotWritable)):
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
        copy = known or await asyncio.to_thread(PristineCopy.load, self._file(store))
        await self.base_taken.wait()
        if not copy or copy.name != name:
            return None, None
        return await asyncio.to_thread(self._compare, copy)

    def _compare(self, copy: PristineCopy) -> tuple[PristineCopy | None, Inheritance | None]:
        if not self.changes.listing or self._is_review:
            return copy, None
        if copy.holds_too_much(self.origin):
            return None, None
        with self.origin.state() as state:
            if copy.has_baseline and state.base != copy.files:
                return copy, None
        inheritance = copy.inheritance(self.changes)
        return copy, None if inheritance.drift > _MAX_DRIFT and self._worth_copying() else inheritance

    @property
    def _is_review(self) -> bool:
        """A review's base is not the checkout's."""
        return bool(self.changes.listing and self.changes.listing.baseline_tag)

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
        if not head or not self.changes.listing or self._is_review:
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
        except (LlmfunError, OSError) as error:  # A lasting cause stops the plain copy too.
            logs.info(f"No pristine copy was made: {error}")
        finally:
            closing = asyncio.create_task(self._close_filler(store, filler, None if copy else target.name))
            if not copy:
                await to_the_end(closing)
        try:
            opened = await self._open_over(store, copy.name, copy) if copy else None
        finally:
            await to_the_end(closing)
        if not opened and not self._is_review:
            await asyncio.to_thread(store.pause)
        return opened

    async def _close_filler(self, store: PristineStore, filler: Sandbox | None, failed: str | None) -> None:
        if filler:
            await filler.close()
        if failed:
            with suppress(SandboxError, OSError):  # A later sweep removes it.
                await asyncio.to_thread(store.retire, failed)

    async def _fill(self, store: PristineStore, name: str, filler: Sandbox) -> PristineCopy | None:
        files = await asyncio.to_thread(self._worth_copying)
        size = await asyncio.to_thread(size_on_disk, self.changes, files)
        if not files or not await asyncio.to_thread(store.reserve, name, size):
            return None
        return await fill(name, filler, self.changes, files, self.git_head_start, self.emit)

    def _file(self, store: PristineStore) -> Path:
        return self.changes.project.store_dir / f"pristine-{store.slot.removeprefix('llmfun-')}.cache"


async def _remove_unusable_git(sandbox: Sandbox, copy: PristineCopy) -> None:
    """An image with no git gets no `.git`, as nothing could keep that up to date."""
    if copy.git and not (await sandbox.call(GitStatusRequest(folders=[]))).has_git:
        records = (file_records(REMOVED, f"{folder}/.git".lstrip("/")) for folder in copy.git)
        await upload(sandbox, TreePlaceRequest(), chain.from_iterable(records))
