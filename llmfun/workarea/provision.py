"""Carries out a setup plan in a workarea: the dependencies from the cache, then the project's own build."""

import asyncio
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import Snapshot, encode
from llmfun.environments.environment import Environment
from llmfun.environments.hosts import PACKAGES
from llmfun.errors import StoreError
from llmfun.events import Emit, Notice, Progress
from llmfun.project.paths import listed
from llmfun.sandbox.base import Command, Sandbox
from llmfun.sandbox.launcher import Launcher
from llmfun.setup.additions import add_dependencies
from llmfun.setup.cache import CacheLost, SetupCache, digest_of
from llmfun.setup.detect import fetches, removed_packages
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan
from llmfun.setup.prepare import is_lock_file
from llmfun.setup.steps import SetupFailed, naming, run_steps
from llmfun.text import shorten
from llmfun.workarea.base import Workarea
from llmfun.workarea.project_files import snapshot_files
from llmfun_worker.protocol import (
    CacheBeginRequest,
    CachePackRequest,
    CacheUnpackRequest,
    SetupMarkRequest,
    SetupStateRequest,
)

OpenCopy = Callable[[Environment], AbstractAsyncContextManager[Workarea]]
# The markers in a workarea's HOME. The last names a folder of dependencies, by which their loss is noticed.
_INSTALLED, _BUILT, _FOLDER = "installed", "built", "dependencies"
_LOCK = re.compile(r"(?:[.-]lock(?:\.json|\.yaml)?|shrinkwrap\.json|pylock\.toml)$")
_USUAL_FOLDERS = (".venv", "venv", "node_modules")  # Where handwritten steps put dependencies.
_INSTALLING, _BUILDING = "Installing dependencies", "Building the project"
_NOTHING_NEW = "The manifests name no new dependency that can be installed by its name."
_INSTALL_ADVICE = (
    "`llmfun setup --dry-run` shows the plan. Add to it with --package NAME, or leave out --setup and give "
    "your own steps with --setup-command CMD."
)
_BUILD_ADVICE = (
    "The build has no network. Install what it lacks with --setup-command CMD or --package NAME, or look "
    "around with `llmfun shell --setup`."
)


class PlanProvisioner:
    """Installs a plan's dependencies once, apart from every agent, and gives them to each workarea."""

    def __init__(
        self, plan: SetupPlan, environment: Environment, launcher: Launcher, open_copy: OpenCopy
    ) -> None:
        """`open_copy` opens a throwaway copy of the project's own files, which is not provisioned."""
        self.plan, self.environment = plan, environment
        self._launcher, self._open_copy = launcher, open_copy
        self._detected = [step for step in plan.install if step.value not in plan.handwritten]
        self._requested = [step for step in plan.install if step.value in plan.handwritten]
        self._folders = (*plan.cached, *(_USUAL_FOLDERS if self._requested else ()))
        self._is_named = naming(self._requested)
        self._failures: dict[str, Exception] = {}  # By key, so that each fork does not try again.
        self._has_installed = False  # If so, the cache is this run's own work, and saved it no download.

    async def start_early(self, workarea: Workarea, sandbox: Sandbox, emit: Emit) -> None:
        if not self.plan.install:
            return
        caches = await asyncio.to_thread(self._caches, workarea.origin, sandbox)
        if await _is_installed(sandbox, caches):
            return
        if self._folders or self.environment.setup.commands:  # These have to wait for the project's files.
            await self._filled(caches, emit)
        else:
            await self._restore(workarea, sandbox, caches, emit)

    async def provision(self, workarea: Workarea, sandbox: Sandbox, emit: Emit) -> None:
        if not (self.plan.install or self.plan.build):
            return
        caches = await asyncio.to_thread(self._caches, workarea.origin, sandbox)
        head = await asyncio.to_thread(_head_digest, workarea.changes, self.plan.build)
        installed = await _is_installed(sandbox, caches)
        if installed and await _marker(sandbox, _BUILT) == head:
            return
        await sandbox.call(SetupMarkRequest(name=_BUILT, done="unfinished"))
        async with workarea.unrecorded(sandbox, self.plan.cached):
            if not installed:
                await self._restore(workarea, sandbox, caches, emit)
            await self._add_and_build(workarea, sandbox, emit)
        await sandbox.call(SetupMarkRequest(name=_BUILT, done=head))

    async def update(self, workarea: Workarea, sandbox: Sandbox, emit: Emit) -> list[str]:
        restored = []
        if await _lacks_folder(sandbox):
            caches = await asyncio.to_thread(self._caches, workarea.origin, sandbox)
            await self._restore(workarea, sandbox, caches, emit)
            restored = ["The project's dependencies were put back."]
        return restored + await self._add_and_build(workarea, sandbox, emit)

    async def stale_parts(self, workarea: Workarea, sandbox: Sandbox) -> list[str]:
        changed = await workarea.changes.look(lambda state: sorted(state.changed))
        sentences = []
        if changed and self._requested:
            _, exact = await asyncio.to_thread(self._caches, workarea.origin, sandbox)
            if await _marker(sandbox, _INSTALLED) == exact.key or any(map(self._is_named, changed)):
                lines = listed([f"`{shorten(step.value, 80)}`" for step in self._requested], 3)
                sentences.append(
                    f"Setup ran {lines} on your files, so what that made lacks the changes. If the tests use "
                    "it, make it again in the test command."
                )
        if locks := [path for path in changed if path in self.plan.inputs and _LOCK.search(path)]:
            sentences.append(
                f"The changes to {listed(locks)} are not installed. The dependencies are those of your own "
                "files, and the new ones that a manifest names."
            )
        if any(path in self.plan.inputs for path in changed):
            base, head = await asyncio.to_thread(_manifests, workarea)
            if head and (removed := await asyncio.to_thread(removed_packages, base, head)):
                sentences.append(
                    f"The patch removes {listed(removed)} from the dependencies, but what setup installed "
                    "stays. Make sure that no code still uses that."
                )
        return sentences

    async def _add_and_build(self, workarea: Workarea, sandbox: Sandbox, emit: Emit) -> list[str]:
        base, head = await asyncio.to_thread(_manifests, workarea)
        wanted = await asyncio.to_thread(fetches, base, head) if head else ()
        refusals = [each.value for each in (head.warnings if head else ()) if each not in base.warnings]
        for refusal in refusals:
            emit(Notice(refusal, "warning"))
        folder = workarea.changes.project.store_dir / "setup" / "added"
        online = _online(self.environment)
        for fetch in wanted:
            await add_dependencies(fetch, sandbox, self._launcher, online, folder, emit)
        if self.plan.build:
            try:
                await run_steps(sandbox, self.plan.build, _BUILDING, emit, _BUILD_ADVICE)
            finally:
                emit(Progress(_BUILDING, finished=True))
        if not self._failures:
            workarea.setup_failure = None
        added = ", ".join(name for fetch in wanted for name in fetch.names)
        outcome = f"Installed: {added}." if added else _NOTHING_NEW
        return [*refusals, outcome, *(["The project was rebuilt."] if self.plan.build else [])]

    async def _restore(
        self, workarea: Workarea, sandbox: Sandbox, caches: Sequence[SetupCache], emit: Emit
    ) -> None:
        """Unpacks the dependencies, which are installed first if need be."""
        for name, value in ((_INSTALLED, "unfinished"), (_BUILT, "unfinished"), (_FOLDER, ".")):
            await sandbox.call(SetupMarkRequest(name=name, done=value))
        # The folders of a mounted project are the user's own, so nothing in them is replaced.
        request = CacheUnpackRequest(
            replacing=_archived(() if workarea.is_mounted else self._folders),
            overwrite=bool(self._requested) and not workarea.is_mounted,
        )

        async def unpack() -> str:
            cache = await self._filled(caches, emit)
            emit(Progress(_INSTALLING, "into the workarea" if self._has_installed else "from the cache"))
            await cache.restore(sandbox, request)
            return cache.key

        try:
            key = await unpack() if self.plan.install else caches[0].key
        except CacheLost:
            key = await unpack()
        finally:
            emit(Progress(_INSTALLING, finished=True))
        if folder := await _first_existing(sandbox, self.plan.cached):
            await sandbox.call(SetupMarkRequest(name=_FOLDER, done=folder))
        await sandbox.call(SetupMarkRequest(name=_INSTALLED, done=key))

    async def _filled(self, caches: Sequence[SetupCache], emit: Emit) -> SetupCache:
        async with caches[0].lock():
            if filled := next((cache for cache in caches if cache.is_filled), None):
                return filled
            if failure := self._failures.get(caches[0].key):
                raise failure
            try:
                installed = await self._install(emit)
            except (SetupFailed, StoreError) as error:
                self._failures[caches[0].key] = error
                raise
            self._has_installed = True
            return installed

    async def _install(self, emit: Emit) -> SetupCache:
        async with self._open_copy(_online(self.environment)) as copy:
            sandbox = await copy.sandbox()
            if copy.own_setup_failure:
                raise StoreError(f"It needs the setup of {self.environment.tag}, which failed.")
            # The keys are made anew, as the project may have changed since the caller read it.
            general, exact = await asyncio.to_thread(self._caches, copy.changes, sandbox)
            await run_steps(sandbox, self._detected, _INSTALLING, emit, _INSTALL_ADVICE)
            if self._requested:
                await sandbox.call(CacheBeginRequest())
                if not await run_steps(sandbox, self._requested, _INSTALLING, emit, _INSTALL_ADVICE):
                    text = f"That is cached all the same. To try it again, delete {general.folder}."
                    emit(Notice(text, "warning"))
            request = CachePackRequest(whole=_archived(self._folders), added=bool(self._requested))
            return await general.save(sandbox, request, if_added=exact)

    def _caches(self, changes: ChangeSet, sandbox: Sandbox) -> tuple[SetupCache, SetupCache]:
        """Returns the cache for these manifests, and the one for exactly these files.

        The second takes a result in which handwritten steps wrote into the project, as that may be a build.
        """
        base = changes.base()
        environment = self.environment
        recipe = (
            [step.value for step in self.plan.install],
            self._folders,
            (sandbox.image_recipe, environment.shell, environment.setup.commands, environment.options.user),
            (environment.toolchains, environment.programs),
            (sorted(environment.variables.items()), sorted(environment.project_variables.items())),
            sorted(set(changes.config.sandbox_config.pass_env)),  # An installer may write one to a file.
        )
        folder = changes.project.store_dir / "setup" / "project"
        inputs = _encoded(base, filter(self._is_input, base))
        everything = _encoded(base, base if self._requested else ())
        limit = changes.config.sandbox_config.disk_limit_mb << 20
        return (
            SetupCache(folder, digest_of(recipe, inputs), limit),
            SetupCache(folder, digest_of(recipe, inputs, everything), limit),
        )

    def _is_input(self, path: str) -> bool:
        if path in self.plan.inputs:
            return True
        has_own_steps = self._requested or self.environment.setup.commands
        return bool(has_own_steps) and (is_lock_file(path) or self._is_named(path))


def _online(environment: Environment) -> Environment:
    return replace(environment, allow_net=(*environment.allow_net, PACKAGES), services=())


def _archived(folders: Iterable[str]) -> list[str]:
    return ["home", *(f"workarea/{folder}" for folder in folders)]


def _encoded(snapshot: Snapshot, paths: Iterable[str]) -> bytes:
    return encode({path: snapshot[path] for path in sorted(paths)})


def _head_digest(changes: ChangeSet, build: object) -> str:
    with changes.state() as state:
        return digest_of(build, _encoded(state.head, state.head))


async def _is_installed(sandbox: Sandbox, caches: Sequence[SetupCache]) -> bool:
    keys = [cache.key for cache in caches]
    return await _marker(sandbox, _INSTALLED) in keys and not await _lacks_folder(sandbox)


async def _lacks_folder(sandbox: Sandbox) -> bool:
    """Returns True if the dependencies in the workarea are gone, as after `git clean -x`."""
    folder = await _marker(sandbox, _FOLDER)
    return folder not in ("", ".") and not await _first_existing(sandbox, [folder])


async def _first_existing(sandbox: Sandbox, folders: Sequence[str]) -> str:
    if not folders:
        return ""
    line = f'for each in {shlex.join(folders)}; do [ -d "$each" ] && printf %s "$each" && break; done'
    found = (await sandbox.run(Command(line))).stdout
    return found if found in folders else ""


async def _marker(sandbox: Sandbox, name: str) -> str:
    return (await sandbox.call(SetupStateRequest(name=name))).done


def _manifests(workarea: Workarea) -> tuple[ProjectFiles, ProjectFiles | None]:
    """Returns the project's own files, and the workarea's if they differ."""
    base = workarea.origin.base()
    head = workarea.changes.head()
    blobs = workarea.changes.blobs
    return snapshot_files(base, blobs), None if head == base else snapshot_files(head, blobs)
