"""An agent's workarea: the files that it works on, and a sandbox on them for each environment.

`copied.py` and `in_place.py` are the two kinds. They differ in how files get in, and how edits get out.
"""

import asyncio
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol, Self

from llmfun.aio import in_stoppable_thread, in_thread_to_the_end
from llmfun.changes.blobs import CHUNK_BYTES
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import EXECUTABLE, FILE, Delta, edits_to, encode
from llmfun.changes.state import ChangeState
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Environment, in_workarea
from llmfun.errors import ToolError
from llmfun.events import Emit, FilesChanged, Notice
from llmfun.project.paths import flaw, is_under, listed, shown
from llmfun.sandbox.base import Sandbox, WorkareaId
from llmfun.sandbox.launcher import Launcher
from llmfun.setup.cache import CACHE_ERRORS
from llmfun.setup.plan import Installed, SetupPlan
from llmfun.setup.prepare import is_lock_file, prepare
from llmfun.setup.steps import SetupFailed
from llmfun.workarea.sync import conflict_notice
from llmfun.workarea.wire import file_records, upload
from llmfun_worker.protocol import Occasion, TreePlaceRequest

Files = Mapping[str, tuple[bytes, bool]]  # Each file's bytes, and whether it is executable.


class Provisioner(Protocol):
    """Carries out a setup plan in the workareas of one environment. A failed step raises `SetupFailed`."""

    plan: SetupPlan
    environment: Environment

    async def start_early(self, workarea: "Workarea", sandbox: Sandbox, emit: Emit) -> None:
        """Does the part of `provision` that needs none of the workarea's files."""

    async def provision(self, workarea: "Workarea", sandbox: Sandbox, emit: Emit) -> None:
        """Gives the sandbox the project's dependencies, and builds the project, unless that is done."""

    async def update(self, workarea: "Workarea", sandbox: Sandbox, emit: Emit) -> list[str]:
        """Adds the dependencies that only head names, and builds again. Returns what it did, in sentences."""

    async def stale_parts(self, workarea: "Workarea", sandbox: Sandbox) -> list[str]:
        """Returns a sentence for each part of a provisioned sandbox that the changes have not reached."""


class Workarea(ABC):
    """Starts each environment's sandbox on first use, and takes the checkpoints."""

    def __init__(
        self,
        changes: ChangeSet,
        launcher: Launcher,
        catalog: Catalog,
        name: str,
        emit: Emit,
        throwaway: bool = False,
        provisioner: Provisioner | None = None,
    ) -> None:
        self.changes, self.catalog, self.current = changes, catalog, catalog.default
        self.origin = changes  # The changes whose base is the user's own files. A fork has its parent's.
        self.provisioner = provisioner
        self.detects_setup = bool(changes.config.sandbox_config.setup)  # The user's yes to `--setup`.
        self.installed: set[Installed] = set()  # What skills' scripts were given. Forks share it.
        self.setup_failure: Exception | None = None  # The plan's.
        self.own_setup_failure: Exception | None = None  # That of an environment's own `setup`.
        self.seeds_own_setup = True  # Whether a cached result of that will do, which other source made.
        self.after_own_setup: Delta = {}  # Changes that reach head only once that has run.
        self.on_open: Callable[[Sandbox], Awaitable[None]] | None = None  # Forks do not inherit it.
        self.on_turn_begun: Callable[[], None] | None = None  # Called once base has the user's edits.
        self._launcher, self._emit = launcher, emit
        self._id = WorkareaId(changes.project.key, name, throwaway, self._mounted_folder())
        self._lock = asyncio.Lock()  # Held to move files in or out.
        self._flowing_in, self._announcing = asyncio.Lock(), asyncio.Lock()
        self._opening: dict[str, asyncio.Task[Sandbox]] = {}  # By tag.
        self._ready: dict[str, Sandbox] = {}  # By tag.
        self._last_tag: str | None = None
        self._placed: dict[str, Files] = {}
        self._base_taken = asyncio.Event()
        self._told: set[tuple[str, str]] = set()  # The left-out paths, with reasons, that the model knows of.
        self._announced: tuple[str, ...] = ()
        self._announced_at = (0, 0)

    @property
    def is_mounted(self) -> bool:
        return self._id.mounted is not None

    @property
    def any_setup_failure(self) -> Exception | None:
        return self.own_setup_failure or self.setup_failure

    @property
    def _has_base(self) -> bool:
        return self._base_taken.is_set()

    @property
    def emit(self) -> Emit:
        return self._emit

    def select(self, tag: str | None) -> Environment:
        self.current = self.catalog.get(tag)
        return self.current

    def start(self, delay: float = 0) -> None:
        """Starts the current environment's container, without waiting. `sandbox` reports any failure."""
        self._start(self.current, delay)

    async def sandbox(self, tag: str | None = None) -> Sandbox:
        """Returns the environment's sandbox, set up and with its files at head."""
        environment = self.catalog.get(tag) if tag else self.current
        if environment.tag == self._last_tag and not self._lock.locked() and self._is_at_head():
            return self._ready[environment.tag]
        sandbox = await self._open(environment)
        async with self._lock:
            self._last_tag = None
            is_new = await self.changes.look(lambda state: environment.workarea_key not in state.on_record)
            async with self._provisioning_early(sandbox):
                await self._bring_to_head(sandbox)
            if environment.tag not in self._ready:
                if self.on_open:
                    await self.on_open(sandbox)
                await self._set_up(sandbox, is_new)
            self._ready[environment.tag], self._last_tag = sandbox, environment.tag
        return sandbox

    async def lacks_image(self, tag: str) -> bool:
        """Returns True if the environment's image would first have to be built or pulled."""
        environment = self.catalog.get(tag)
        if tag in self._opening or not environment.is_confined:
            return False
        backends = self._launcher.backends
        return not await asyncio.to_thread(lambda: backends[environment.backend].find_image(environment))

    async def begin_turn(self, turn: int) -> None:
        """Takes in the user's edits. It needs no Docker, and does not wait for files to reach a sandbox."""
        async with self._flowing_in:
            await self._take_in(partial(self._begin_work, turn))
        if self.on_turn_begun:
            self.on_turn_begun()

    async def checkpoint(self, occasion: Occasion = "step") -> None:
        """Records what commands and tools have written. It starts a container only to replace a lost one."""
        async with self._lock:
            await self._checkpoint(occasion)
            await self._announce()
            if self.changes.collector.is_due:
                await in_thread_to_the_end(self.changes.give_back_space)

    async def end_turn(self, turn: int) -> None:
        try:
            await self.checkpoint("last")
        finally:
            self.changes.end_turn(turn)

    async def newly_left_out(self) -> dict[str, str]:
        """Returns the left-out paths that the model has not been told of, with the reasons."""
        news = await self.changes.look(lambda state: state.left_out.items() - self._told)
        self._told |= news
        return dict(news)

    async def tracked_paths(self) -> list[str]:
        """Returns the paths in the diff's scope, as of the last checkpoint."""
        return await self.changes.look(lambda state: list(state.head))

    async def is_ignored(self, path: str) -> bool:
        """Returns True if a file written there stays out of the diff."""
        path = in_workarea(path)
        if await self.changes.look(lambda state: path in state.head):  # Most edits need no thread.
            return False
        # Reading an ignore file can wait for the blob store's lock.
        return bool(flaw(path)) or await self.changes.look(
            partial(self.changes.ignores, path=path), may_block=True
        )

    async def place_folder(self, files: Files, dest: str) -> None:
        """Puts files where every environment sees them, but in no snapshot."""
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
            for each in self._one_for_each_copy(sandbox):
                await _place(each, files, folder)

    @asynccontextmanager
    async def empty_sandbox(
        self, environment: Environment, files: Files, dest: str
    ) -> AsyncIterator[Sandbox]:
        """Opens a throwaway sandbox that holds only `files`, and nothing of the project or the agent."""
        async with self._launcher.empty(environment, "dependencies") as sandbox:
            await _place(sandbox, files, dest)
            yield sandbox

    def unrecorded(self, sandbox: Sandbox, folders: Sequence[str] = ()) -> AbstractAsyncContextManager[None]:
        """Keeps what setup writes during the block, and `folders` for good, out of the changes if it can."""
        return nullcontext()

    def fork(self, changes: ChangeSet, emit: Emit) -> Self:
        """Returns a throwaway workarea of the same kind, for a fork of the changes."""
        name = f"fork-{changes.state_dir.name}"
        child = type(self)(changes, self._launcher, self.catalog, name, emit, True, self.provisioner)
        child.current, child.origin = self.current, self.origin
        child.detects_setup, child.installed = self.detects_setup, self.installed
        return child

    async def close(self) -> None:
        """Stops the sandboxes. It takes no checkpoint, which `end_turn` does."""
        opening, self._opening = list(self._opening.values()), {}
        self._last_tag, self._ready = None, {}
        for task in opening:
            task.cancel()
        # Errors from opening are ignored here, since the call that asked for the sandbox reports them.
        opened = await asyncio.gather(*opening, return_exceptions=True)
        await asyncio.gather(*(each.close() for each in opened if not isinstance(each, BaseException)))

    @abstractmethod
    def parallel_forks(self, wanted: int) -> int:
        """Returns how many forks can work at once."""

    @abstractmethod
    async def is_undelivered(self, path: str) -> bool:
        """Returns True if a file written there will never reach the project."""

    @abstractmethod
    def _mounted_folder(self) -> Path | None: ...

    @abstractmethod
    def _begin_work(self, turn: int | None = None) -> tuple[str, ...]:
        """Runs on a thread whenever work begins. Returns the paths that newly conflict."""

    @abstractmethod
    def _is_at_head(self) -> bool:
        """Returns True if the last used sandbox is up to date. It runs for every tool call."""

    @abstractmethod
    async def _bring_to_head(self, sandbox: Sandbox) -> None: ...

    @abstractmethod
    async def _checkpoint(self, occasion: Occasion = "step") -> None: ...

    @abstractmethod
    def _one_for_each_copy(self, current: Sandbox) -> list[Sandbox]:
        """Returns the sandboxes to write a file through, so that all environments see it."""

    async def _launch(self, environment: Environment) -> Sandbox:
        return await self._launcher.open(environment, self._id)

    def _start(self, environment: Environment, delay: float = 0) -> asyncio.Task[Sandbox]:
        async def launch() -> Sandbox:
            await asyncio.sleep(delay)
            return await self._launch(environment)

        task = self._opening.get(environment.tag)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._opening[environment.tag] = asyncio.create_task(launch())
        return task

    async def _open(self, environment: Environment) -> Sandbox:
        """Starts the container while the project is being read. A cancelled caller leaves it starting."""
        task = self._start(environment)
        if not self._has_base:
            async with self._flowing_in:
                if not self._has_base:
                    await self._take_in(self._begin_work)
        return await asyncio.shield(task)

    async def _take_in(self, flow_in: Callable[[], tuple[str, ...]]) -> None:
        if conflicts := await in_stoppable_thread(flow_in):
            self._emit(conflict_notice(conflicts))
        if not self._has_base and (withheld := await self.changes.look(_withheld)):
            self._emit(
                Notice(
                    f"Not copied into the workarea: {listed(withheld)}. `llmfun diff` says why, and "
                    "workareaConfig.include lets in a file that only looks like a secret."
                )
            )
        self._base_taken.set()
        await self._announce()

    def _provisioner_of(self, sandbox: Sandbox) -> Provisioner | None:
        applies = self.provisioner and self.provisioner.environment.tag == sandbox.environment.tag
        return self.provisioner if applies else None

    @asynccontextmanager
    async def _provisioning_early(self, sandbox: Sandbox) -> AsyncIterator[None]:
        """Gets a new sandbox's dependencies while the block gets its files."""
        if sandbox.environment.tag in self._ready or not (provisioner := self._provisioner_of(sandbox)):
            yield
            return
        task = asyncio.create_task(provisioner.start_early(self, sandbox, self._emit))
        try:
            yield
            with suppress(*CACHE_ERRORS):  # `provision` meets the same failure, and reports it.
                await task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _set_up(self, sandbox: Sandbox, is_new: bool) -> None:
        for folder, files in self._placed.items():
            await _place(sandbox, files, folder)
        if sandbox.environment.setup.commands:
            await self._run_own_setup(sandbox, is_new)
        if provisioner := self._provisioner_of(sandbox):
            try:
                await provisioner.provision(self, sandbox, self._emit)
            except CACHE_ERRORS as error:  # Only a warning, as the agent may repair it.
                self.setup_failure = error
                text = (
                    f"Setup {error}" if isinstance(error, SetupFailed) else f"Setup did not finish. {error}"
                )
                self._emit(Notice(text, "warning"))

    async def _run_own_setup(self, sandbox: Sandbox, is_new: bool) -> None:
        """A copy that is not new may hold an agent's files outside the diff, as in HOME."""
        cache_dir = self.changes.project.store_dir / "setup"
        inputs = await asyncio.to_thread(self._setup_inputs)
        pristine = is_new and await asyncio.to_thread(self._holds_only_base)
        self.own_setup_failure = await prepare(
            sandbox,
            self._launcher.egress,
            cache_dir if self.seeds_own_setup else None,
            inputs,
            self._emit,
            pristine=pristine,
        )
        await self._checkpoint("setup")
        if late := self.after_own_setup:
            edits = await self.changes.look(lambda state: edits_to(state.head, late))
            await in_thread_to_the_end(self.changes.merge_edits, edits)
            self.after_own_setup = {}
            await self._bring_to_head(sandbox)

    def _holds_only_base(self) -> bool:
        base = self.origin.base()
        with self.changes.state() as state:
            return state.head == base

    def _setup_inputs(self) -> str:
        # Setup may write a passed variable to a file, so a run that passes others must not share its cache.
        passed = " ".join(sorted(set(self.changes.config.sandbox_config.pass_env)))
        with self.changes.state() as state:
            locks = {path: state.head[path] for path in sorted(filter(is_lock_file, state.head))}
        return hashlib.sha256(encode(locks) + os.fsencode(passed)).hexdigest()

    def _reserve(self, folder: str) -> None:
        with self.changes.state() as state:
            taken = any(
                is_under(path, folder) or is_under(folder, path) for path in (*state.head, *state.base)
            )
        if taken:
            raise ToolError(f"{shown(folder)} holds files of the project. Name a new folder.")
        self.changes.keep_private(folder)

    async def _announce(self) -> None:
        """Emits `FilesChanged` if the set of changed paths is not the one last announced."""
        async with self._announcing:
            if (state := self.changes.peek()) and self._announced_at == (state.version, state.base_version):
                return
            self._announced_at, paths = await self.changes.look(
                lambda state: ((state.version, state.base_version), tuple(sorted(state.changed)))
            )
            if paths != self._announced:
                self._announced = paths
                self._emit(FilesChanged(paths))


def _withheld(state: ChangeState) -> list[str]:
    """Returns the paths that were kept out of the copy. A fork has none, as its parent reported them."""
    return [] if state.forked or state.in_place else sorted(state.withheld)


async def _place(sandbox: Sandbox, files: Files, folder: str) -> None:
    records = (
        file_records(
            EXECUTABLE if executable else FILE,
            f"{folder}/{name}",
            [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)],
        )
        for name, (data, executable) in files.items()
    )
    await upload(sandbox, TreePlaceRequest(), chain.from_iterable(records))
