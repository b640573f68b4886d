"""One agent's workareas, one for each image, each started on first use and kept in step with head."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from llmfun.changes.blobs import CHUNK_BYTES, LostBlob
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import EXECUTABLE, FILE, encode
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Environment, in_workarea
from llmfun.errors import SandboxError, ToolError
from llmfun.events import Emit, FilesChanged, Notice
from llmfun.project.paths import flaw, is_under, listed, shown
from llmfun.sandbox.base import Sandbox, WorkareaId
from llmfun.setup.prepare import is_lock_file, prepare
from llmfun.workarea.git import GitScratch
from llmfun.workarea.sync import WorkareaSync, conflict_notice
from llmfun.workarea.wire import Reply, file_records, upload

if TYPE_CHECKING:
    from llmfun.sandbox.launcher import Launcher


class Workarea:
    def __init__(
        self,
        changes: ChangeSet,
        launcher: "Launcher",
        catalog: Catalog,
        name: str,
        emit: Emit,
        throwaway: bool = False,
    ) -> None:
        self.changes, self.catalog, self.current = changes, catalog, catalog.default
        self._launcher, self._emit = launcher, emit
        project, self._in_place = changes.project, changes.config.sandbox_config.in_place
        self._place = WorkareaId(project.key, name, throwaway, project.root if self._in_place else None)
        self._lock = asyncio.Lock()  # Held to use a mirror.
        self._flowing_in = asyncio.Lock()
        self._opening: dict[str, asyncio.Task[Sandbox]] = {}  # By tag.
        self._ready: dict[str, Sandbox] = {}  # By tag.
        self._mirrors: dict[str, WorkareaSync] = {}  # By workarea key, which several tags can share.
        self._last_tag: str | None = None
        self._last_mirror: WorkareaSync | None = None
        self._placed: dict[str, Mapping[str, tuple[bytes, bool]]] = {}
        self._has_base = False
        self._announced: tuple[str, ...] = ()
        self._announced_at = (0, 0)

    def select(self, tag: str | None) -> Environment:
        self.current = self.catalog.get(tag)
        return self.current

    async def sandbox(self, tag: str | None = None) -> Sandbox:
        """The environment's sandbox, with its workarea at head."""
        environment = self.catalog.get(tag) if tag else self.current
        idle = environment.tag == self._last_tag and not self._lock.locked()
        if idle and (self._last_mirror is None or self._last_mirror.is_at_head):
            return self._ready[environment.tag]
        sandbox = await self._open(environment)
        async with self._lock:
            self._last_tag = None
            if not self._in_place:
                await self._synchronize(sandbox)
            if environment.tag not in self._ready:
                await self._furnish(sandbox)
            self._ready[environment.tag], self._last_tag = sandbox, environment.tag
        return sandbox

    async def begin_turn(self, turn: int) -> None:
        """Needs no Docker, and does not wait for a workarea that is being filled."""
        async with self._flowing_in:
            await self._take_in(partial(self.changes.begin_turn, turn))

    async def checkpoint(self) -> None:
        """Records what commands and tools have written. It starts no container but to replace a lost one."""
        async with self._lock:
            await self._checkpoint()
            self._announce()

    async def end_turn(self, turn: int) -> None:
        try:
            await self.checkpoint()
        finally:
            self.changes.end_turn(turn)

    def is_ignored(self, path: str) -> bool:
        """Whether a file written there stays out of the diff."""
        path = in_workarea(path)
        if flaw(path):
            return True
        with self.changes.state() as state:
            known = path in state.head or path in state.base
            return not known and self.changes.timeline.rules(state).ignores(path)

    async def place_folder(self, files: Mapping[str, tuple[bytes, bool]], dest: str) -> None:
        """Puts files, each as bytes and an executable bit, in every workarea but in no snapshot."""
        folder = in_workarea(dest)
        if problem := next(filter(None, map(flaw, (folder, *files))), None):
            raise ToolError(
                f"Cannot copy files to {shown(dest)}: {problem}. Name a new folder in the workarea."
            )
        sandbox = await self.sandbox()
        async with self._lock:
            await self._checkpoint()
            await asyncio.to_thread(self._reserve, folder)
            self._placed[folder] = files
            for each in [mirror.sandbox for mirror in self._mirrors.values()] or [sandbox]:
                await _place(each, files, folder)

    async def close(self) -> None:
        """Takes no checkpoint: `end_turn` does that."""
        opening, self._opening = list(self._opening.values()), {}
        self._last_tag, self._ready, self._mirrors = None, {}, {}
        for task in opening:
            task.cancel()
        # A failure to open belongs to the call that asked for the sandbox.
        opened = await asyncio.gather(*opening, return_exceptions=True)
        await asyncio.gather(*(each.close() for each in opened if not isinstance(each, BaseException)))

    async def _open(self, environment: Environment) -> Sandbox:
        """The container starts while the project is being read. Cancelling one caller stops neither."""
        task = self._opening.get(environment.tag)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(self._launcher.open(environment, self._place))
            self._opening[environment.tag] = task
        if not self._has_base:
            async with self._flowing_in:
                if not self._has_base:
                    await self._take_in(self.changes.begin_work)
        return await asyncio.shield(task)

    async def _take_in(self, flow_in: Callable[[], tuple[str, ...]]) -> None:
        conflicts = await asyncio.to_thread(flow_in)
        if conflicts:
            self._emit(conflict_notice(conflicts))
        with self.changes.state() as state:
            withheld = [] if self._has_base or state.forked or self._in_place else sorted(state.withheld)
        if withheld:
            self._emit(
                Notice(
                    f"Not copied into the workarea: {listed(withheld)}. `llmfun diff` says why, and "
                    "workareaConfig.include lets in a file that only looks like a secret."
                )
            )
        self._has_base = True
        self._announce()

    async def _synchronize(self, sandbox: Sandbox) -> None:
        try:
            await _with_one_retry(partial(self._bring_to_head, sandbox))
        except LostBlob:
            # Now that the store knows of the damage, a flow-in restores what the project still holds.
            await self._take_in(self.changes.flow_in)
            await _with_one_retry(partial(self._bring_to_head, sandbox))

    async def _bring_to_head(self, sandbox: Sandbox) -> None:
        key = sandbox.environment.workarea_key
        mirror = self._mirrors.setdefault(key, WorkareaSync(self.changes, sandbox, self._emit))
        for each in self._mirrors.values():
            if each is mirror or each is self._last_mirror:
                await each.checkpoint()
        if sandbox.environment.tag not in self._ready:
            await GitScratch(self.changes, mirror, self._emit).build()
        await mirror.push()
        self._last_mirror = mirror
        self._announce()

    async def _furnish(self, sandbox: Sandbox) -> None:
        for folder, files in self._placed.items():
            await _place(sandbox, files, folder)
        if sandbox.environment.setup.commands:
            cache_dir = self.changes.project.store_dir / "setup"
            await prepare(sandbox, self._launcher.egress, cache_dir, self._setup_inputs(), self._emit)
            await self._checkpoint()

    def _setup_inputs(self) -> str:
        """Setup can store a passed variable in a file, which must not seed a run that does not pass it."""
        passed = " ".join(sorted(set(self.changes.config.sandbox_config.pass_env)))
        with self.changes.state() as state:
            locks = {path: state.head[path] for path in sorted(filter(is_lock_file, state.head))}
        return hashlib.sha256(encode(locks) + os.fsencode(passed)).hexdigest()

    async def _checkpoint(self) -> None:
        if self._in_place and self._ready:
            await asyncio.to_thread(self.changes.capture_in_place)
        for mirror in list(self._mirrors.values()):
            # A workarea that is not in use, and has lost its worker, has had nothing running since.
            if mirror.is_attached or mirror is self._last_mirror:
                await _with_one_retry(mirror.checkpoint)

    def _reserve(self, folder: str) -> None:
        with self.changes.state() as state:
            taken = any(
                is_under(path, folder) or is_under(folder, path) for path in (*state.head, *state.base)
            )
        if taken:
            raise ToolError(f"{shown(folder)} holds files of the project. Name a new folder.")
        self.changes.timeline.keep_private(folder)

    def _announce(self) -> None:
        with self.changes.state() as state:
            if self._announced_at == (at := (state.version, state.base_version)):
                return
            self._announced_at, paths = at, tuple(sorted(state.changed))
        if paths != self._announced:
            self._announced = paths
            self._emit(FilesChanged(paths))


async def _with_one_retry(work: Callable[[], Awaitable[None]]) -> None:
    """Scans and pushes can be repeated safely, unlike commands."""
    try:
        await work()
    except ToolError:
        try:
            await work()
        except ToolError as error:
            raise SandboxError(
                f"The workarea cannot be used. {error} Earlier checkpoints are safe: see `llmfun diff`."
            ) from error


async def _place(sandbox: Sandbox, files: Mapping[str, tuple[bytes, bool]], folder: str) -> None:
    records = (
        file_records(
            EXECUTABLE if executable else FILE,
            f"{folder}/{name}",
            [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)],
        )
        for name, (data, executable) in files.items()
    )
    await upload(sandbox, "tree_place", {}, chain.from_iterable(records), Reply)
