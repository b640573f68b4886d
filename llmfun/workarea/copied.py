"""The usual workarea: a copy of the project for each image, kept in step with head."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from itertools import chain

from llmfun.changes.blobs import LostBlob
from llmfun.changes.left_out import IGNORED_SOURCE
from llmfun.changes.snapshot import Delta
from llmfun.environments.environment import Environment, in_workarea
from llmfun.errors import SandboxError, ToolError
from llmfun.events import Notice
from llmfun.project.paths import folders_of, parents
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.base import Workarea
from llmfun.workarea.git.scratch import HeadStart, update_git
from llmfun.workarea.pristine import PristineStart
from llmfun.workarea.pristine_copy import Inheritance
from llmfun.workarea.sync import WorkareaSync
from llmfun_worker.protocol import Occasion

_MAX_SPARED_FILES = 1000  # A new folder with more than this many is spared as a whole.


class CopiedWorkarea(Workarea):
    _last_sync: WorkareaSync | None = None

    def parallel_forks(self, wanted: int) -> int:
        return wanted

    async def sandbox(self, tag: str | None = None) -> Sandbox:
        sandbox = await super().sandbox(tag)
        if (sync := self._syncs.get(sandbox.environment.workarea_key)) and sync.was_lost:
            sync.was_lost = False
            sandbox.note_lost_workarea()
            self._emit(
                Notice("The workarea was removed, so it was made again from the last checkpoint.", "warning")
            )
        return sandbox

    async def is_undelivered(self, path: str) -> bool:
        if ignored := await self.is_ignored(path):
            self._told.add((in_workarea(path), IGNORED_SOURCE))
        return ignored

    async def close(self) -> None:
        self._syncs.clear()
        self._git_updated.clear()
        self._inherited.clear()
        self._git_head_start.close()
        await super().close()

    @asynccontextmanager
    async def unrecorded(self, sandbox: Sandbox, folders: Sequence[str] = ()) -> AsyncIterator[None]:
        def spare_new_files(found: Delta) -> None:
            self._spare([path for path, entry in found.items() if entry])

        await asyncio.to_thread(self._spare, folders)
        await self._bring_to_head(sandbox)
        async with self._syncs[sandbox.environment.workarea_key].unrecorded(spare_new_files):
            yield

    def _spare(self, paths: Iterable[str]) -> None:
        """Makes private those of the paths that are no part of the project."""
        with self.origin.state() as state:
            known = set(state.base)
        with self.changes.state() as state:
            known |= {*state.base, *state.head}
        known |= folders_of(known)
        by_folder: dict[str, list[str]] = {}
        for path in paths:
            if new := [each for each in (path, *parents(path)) if each not in known]:
                by_folder.setdefault(new[-1], []).append(path)
        groups = (files if len(files) <= _MAX_SPARED_FILES else [top] for top, files in by_folder.items())
        self.changes.keep_private(*chain.from_iterable(groups))

    @cached_property
    def _syncs(self) -> dict[str, WorkareaSync]:
        """Each copy's sync, by workarea key. Several environments can share a key."""
        return {}

    @cached_property
    def _found_in(self) -> dict[str, str]:
        return {}

    @cached_property
    def _git_updated(self) -> set[WorkareaSync]:
        """The copies whose `.git` has followed the checkout since work last began."""
        return set()

    @cached_property
    def _launching(self) -> dict[str, asyncio.Lock]:
        """By workarea key. The first environment to start decides what the copy lies over."""
        return {}

    @cached_property
    def _inherited(self) -> dict[str, tuple[Sandbox, Inheritance]]:
        """By workarea key, until the copy's first push."""
        return {}

    async def _launch(self, environment: Environment) -> Sandbox:
        key = environment.workarea_key
        async with self._launching.setdefault(key, asyncio.Lock()):
            if not await self.changes.look(lambda state: key in state.on_record):
                sandbox, inheritance = await PristineStart(
                    self._launcher,
                    environment,
                    self.catalog.all(),
                    self._id,
                    self.changes,
                    self.origin,
                    self._base_taken,
                    self._git_head_start,
                    self._emit,
                ).open()
                if inheritance:
                    self._inherited[key] = sandbox, inheritance
                return sandbox
        return await super()._launch(environment)

    @cached_property
    def _git_head_start(self) -> HeadStart:
        return HeadStart()

    def _mounted_folder(self) -> None:
        return None

    def _begin_work(self, turn: int | None = None) -> tuple[str, ...]:
        self._git_head_start.begin(self.changes)
        conflicts = self.changes.begin_work(turn)
        self._git_updated.clear()
        return conflicts

    def _is_at_head(self) -> bool:
        sync = self._last_sync
        return sync is not None and sync in self._git_updated and sync.is_at_head

    async def _bring_to_head(self, sandbox: Sandbox) -> None:
        try:
            await _with_one_retry(partial(self._synchronize, sandbox))
        except LostBlob:
            # The store has now dropped the damaged blob, so reading the project again can restore it.
            await self._take_in(self.changes.flow_in)
            await _with_one_retry(partial(self._synchronize, sandbox))

    async def _synchronize(self, sandbox: Sandbox) -> None:
        key = sandbox.environment.workarea_key
        sync = self._syncs.setdefault(key, WorkareaSync(self.changes, sandbox, self._emit, self._found_in))
        sealed, inheritance = self._inherited.pop(key, (None, None))
        has_inherited = inheritance and sealed is sync.sandbox and await sync.inherit(inheritance)
        for each in list(self._syncs.values()):
            if (each is sync and not has_inherited) or each is self._last_sync:
                await each.checkpoint()
        await sync.push()
        if sync.was_lost:  # What setup installed is gone too.
            self._ready = {
                tag: each for tag, each in self._ready.items() if each.environment.workarea_key != key
            }
        if sync.was_lost or sync not in self._git_updated:
            await update_git(self.changes, sandbox, self._emit, self._git_head_start)
            self._git_updated.add(sync)
        self._last_sync = sync
        await self._announce()

    async def _checkpoint(self, occasion: Occasion = "step") -> None:
        for sync in list(self._syncs.values()):
            # Skip a copy that is not in use and has lost its worker, since nothing has run in it.
            if sync.is_attached or sync is self._last_sync:
                await _with_one_retry(partial(sync.checkpoint, occasion))

    def _one_for_each_copy(self, current: Sandbox) -> list[Sandbox]:
        return [sync.sandbox for sync in self._syncs.values()]


async def _with_one_retry(work: Callable[[], Awaitable[None]]) -> None:
    """Tries a scan or a push a second time. Unlike commands, they can be repeated safely."""
    try:
        await work()
    except ToolError:
        try:
            await work()
        except ToolError as error:
            raise SandboxError(
                f"The workarea cannot be used. {error} Earlier checkpoints are safe: see `llmfun diff`."
            ) from error
