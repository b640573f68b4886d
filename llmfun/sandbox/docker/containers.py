"""Starts workers in containers, for one environment on one workarea."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

from llmfun.config.schema import Config
from llmfun.environments.environment import HOME, WORKAREA, Environment, Mount
from llmfun.errors import SandboxError
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.client.bundle import WorkerSettings
from llmfun.sandbox.client.worker import FoldersNotWritable, Link, greet
from llmfun.sandbox.docker.attach import attach
from llmfun.sandbox.docker.engine import PROJECT_LABEL, Engine
from llmfun.sandbox.docker.hardening import container_parameters
from llmfun.sandbox.docker.in_place import (
    hidden_data,
    in_place_parameters,
    protective_mounts,
    worktree_mounts,
)
from llmfun.sandbox.docker.toolbox import Toolbox
from llmfun.sandbox.docker.volumes import WorkareaVolumes, create_volume, remove_container, seed_volumes
from llmfun.sandbox.owner import ResourceOwner
from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER

RESTART_SECONDS = 60


class Containers:
    def __init__(
        self,
        engine: Engine,
        scope: ResourceOwner,
        toolbox: Toolbox,
        image: str,
        environment: Environment,
        place: WorkareaId,
        config: Config,
    ) -> None:
        """It asks the engine questions, so it blocks."""
        self._engine = engine
        self._scope = scope
        self._toolbox = toolbox
        self.image = image
        self._place = place
        self._volumes = WorkareaVolumes(scope, place, environment)
        self._parameters = self._parameters_for(environment, config)
        self._started_before = False

    async def start(self, settings: WorkerSettings) -> Link:
        """A crash, or another process, may have left the volumes or the toolbox half made."""
        if self._started_before:
            await asyncio.to_thread(self._engine.await_answer, RESTART_SECONDS)
        self._started_before = True
        try:
            return await self._start(settings, seed=False)
        except FoldersNotWritable:
            return await self._start(settings, seed=True)
        except SandboxError as error:
            if TOOLBOX_LOADER[0] not in str(error):
                raise
        await asyncio.to_thread(self._toolbox.fill)
        return await self._start(settings, seed=True)

    async def release(self) -> None:
        with _warning_instead():
            if self._place.throwaway:
                await asyncio.to_thread(self._volumes.remove, self._engine)
            elif self._scope.folder.exists():
                self._volumes.note_use()

    async def _start(self, settings: WorkerSettings, seed: bool) -> Link:
        is_new = await asyncio.to_thread(self._create_volumes)
        # The worker does not look at its volumes before it is greeted, so the two can overlap.
        seeding = asyncio.create_task(self._seed(seed or is_new))
        container_id = connection = None

        async def stop() -> None:
            if connection:
                connection.drop("it was stopped")
            await asyncio.gather(seeding, return_exceptions=True)  # Its failure is the start's.
            if container_id:
                with _warning_instead():
                    await asyncio.to_thread(remove_container, self._engine, container_id)

        try:
            container_id = await asyncio.to_thread(self._create)
            connection = await attach(self._engine, container_id)
            with self._marked_project() as marker:
                await asyncio.to_thread(self._run, container_id)
                await seeding
                await greet(connection, replace(settings, marker=marker))
        except BaseException:
            await stop()
            raise
        return Link(connection, stop)

    def _create_volumes(self) -> bool:
        with self._engine.doing("record the use of a volume"):
            self._volumes.note_use()
        return sum(create_volume(self._engine, volume) for volume in self._volumes.all) > 0

    async def _seed(self, needed: bool) -> None:
        if needed or self._volumes.resources:
            user, labels = self._parameters["user"], self._scope.labels("helper", owned=True)
            await asyncio.to_thread(seed_volumes, self._engine, self.image, self._volumes.all, user, labels)

    def _create(self) -> str:
        with self._engine.doing("create the container"):
            try:
                return str(self._engine.client.containers.create(self.image, **self._parameters).id)
            except OSError as error:  # The SDK's errors are of this kind.
                if self._place.mounted and f"not exist: {self._place.mounted}" in str(error):
                    raise SandboxError(
                        f"--in-place needs the engine to see {self._place.mounted}, and it does not: it "
                        "runs on another machine, or llmfun runs in a container. Leave the flag out."
                    ) from error
                raise

    def _run(self, container_id: str) -> None:
        with self._engine.doing("start the container"):
            self._engine.client.api.start(container_id)

    @contextmanager
    def _marked_project(self) -> Iterator[str | None]:
        """The engine looks for the project on its own machine, where the same path can be another folder."""
        if not self._place.mounted:
            yield None
            return
        marker = self._place.mounted / f".llmfun-{secrets.token_hex(4)}"
        try:
            marker.touch()
        except OSError as error:
            raise SandboxError(f"--in-place cannot write to the project: {error}. Leave it out.") from error
        try:
            yield marker.name
        finally:
            marker.unlink(missing_ok=True)

    def _parameters_for(self, environment: Environment, config: Config) -> dict[str, Any]:
        facts, project, options = self._engine.facts, self._place.mounted, dict(environment.parameters)
        if (runtime := options.get("runtime")) and runtime not in facts.runtimes:
            raise SandboxError(
                f"The environment {environment.tag} asks for the runtime {runtime}, but {facts.name} has "
                f"only {', '.join(facts.runtimes)}. Install it, or choose another."
            )
        mounts = {mount.target: mount for mount in (Mount("workarea", WORKAREA), *environment.mounts)}
        if project:
            options |= in_place_parameters(project, facts)
            options["tmpfs"] = {**options.get("tmpfs", {}), **hidden_data(project, config.data_dir)}
            mounts |= {mount.target: mount for mount in _in_place_extras(project, list(mounts.values()))}
        labels = {**self._scope.labels("worker", owned=True), PROJECT_LABEL: self._place.project_key}
        parameters = container_parameters(options, config.sandbox_config, labels, facts.is_podman)
        ours = [self._toolbox.volume.mount(TOOLBOX, read_only=True), self._volumes.home.mount(HOME)]
        return {**parameters, "mounts": [*ours, *map(self._mount, mounts.values())]}

    def _mount(self, mount: Mount) -> Any:
        from docker.types import Mount as EngineMount

        if mount.source == "resources":
            return self._volumes.resources[mount.subpath].mount(mount.target, read_only=True)
        if mount.source == "workarea" and not self._place.mounted:
            return self._volumes.workarea.mount(mount.target, read_only=mount.read_only)
        source = str(self._place.mounted) if mount.source == "workarea" else mount.source
        return EngineMount(mount.target, source, type="bind", read_only=mount.read_only)


def _in_place_extras(project: Path, mounts: list[Mount]) -> list[Mount]:
    targets = [mount.target for mount in mounts if mount.source == "workarea"]
    return [*worktree_mounts(project), *(m for target in targets for m in protective_mounts(project, target))]


@contextmanager
def _warning_instead() -> Iterator[None]:
    """A failure to clean up must not hide the work's own outcome. The next run sweeps what is left."""
    try:
        yield
    except SandboxError as error:
        structlog.get_logger().warning(f"{error} `llmfun prune` removes what was left behind.")
