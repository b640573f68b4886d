"""Starts workers in containers, for one environment on one workarea."""

import asyncio
from typing import Any

from docker.types import Mount as EngineMount

from llmfun.config.sections.sandbox import ContainerLimits
from llmfun.environments.environment import HOME, Environment, Mount
from llmfun.errors import SandboxError
from llmfun.sandbox.client.worker import FoldersNotWritable, Link, greet
from llmfun.sandbox.docker.accounts import Accounts, name_resolver
from llmfun.sandbox.docker.attach import attach
from llmfun.sandbox.docker.engine import Engine, warning_instead
from llmfun.sandbox.docker.hardening import NO_IPV6, container_parameters, naming
from llmfun.sandbox.docker.helper_containers import remove_container
from llmfun.sandbox.docker.toolbox import Toolbox
from llmfun.sandbox.docker.toolchains import ToolchainMounts
from llmfun.sandbox.docker.workarea_volumes import WorkareaVolumes
from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER, WorkerSettings

RESTART_SECONDS = 60


class _LayerLost(SandboxError):
    def __init__(self) -> None:
        super().__init__("A volume of the workarea was removed while its container was created. Try again.")


class Containers:
    """The containers of one sandbox. Creating it blocks, as it asks the engine what it supports."""

    def __init__(
        self,
        engine: Engine,
        toolbox: Toolbox,
        toolchains: ToolchainMounts,
        volumes: WorkareaVolumes,
        image: str,
        limits: ContainerLimits,
        environment: Environment,
        accounts: Accounts | None,  # None if the image has the user already.
    ) -> None:
        self._accounts = accounts
        self._options = environment.options
        self._engine = engine
        self._toolbox = toolbox
        self._toolchains = toolchains
        self._volumes = volumes
        self._image = image
        self._started_before = False
        facts, options = engine.facts, environment.options
        if options.runtime and options.runtime not in facts.runtimes:
            raise SandboxError(
                f"The environment {environment.tag} asks for the runtime {options.runtime}, but {facts.name} "
                f"has only {', '.join(facts.runtimes)}. Install it, or choose another."
            )
        ours = [toolbox.volume.mount(TOOLBOX, read_only=True), volumes.home.mount(HOME)]
        self._parameters: dict[str, Any] = {
            **container_parameters(options, limits, facts.is_podman),
            "labels": volumes.labels("worker", owned=True),
            "mounts": [*ours, *map(self._mount, options.mounts.values())],
        }

    async def start(self, settings: WorkerSettings) -> Link:
        """Starts a worker, and repairs any volume or toolbox that another run left unfinished."""
        if self._started_before:
            await asyncio.to_thread(self._engine.await_answer, RESTART_SECONDS)
        self._started_before = True
        try:
            return await self._start(settings, seed=False)
        except (FoldersNotWritable, _LayerLost):
            return await self._start(settings, seed=True)
        except SandboxError as error:
            if "disable_ipv6" in str(error) and self._parameters.get("sysctls", {}).pop(NO_IPV6, None):
                return await self.start(settings)  # The kernel has no IPv6.
            if TOOLBOX_LOADER[0] not in str(error):
                raise
        await asyncio.to_thread(self._toolbox.fill)
        return await self._start(settings, seed=True)

    async def _start(self, settings: WorkerSettings, seed: bool) -> Link:
        is_new = await asyncio.to_thread(self._volumes.create)
        # The worker ignores its volumes until it is greeted, so they can be filled while it starts.
        seeding = asyncio.create_task(self._seed(seed or is_new))
        container_id = connection = None

        async def stop() -> None:
            if connection:
                connection.drop("it was stopped")
            await asyncio.gather(seeding, return_exceptions=True)  # `await seeding` raises any failure.
            if container_id:
                with warning_instead():
                    await asyncio.to_thread(remove_container, self._engine, container_id)

        try:
            container_id = await asyncio.to_thread(self._create)
            connection = await attach(self._engine, container_id)
            await asyncio.to_thread(self._run, container_id)
            await seeding
            await greet(connection, settings)
        except BaseException:
            await stop()
            raise
        return Link(connection, stop)

    async def _seed(self, needed: bool) -> None:
        if needed or self._volumes.resources:
            user, namespace = self._parameters["user"], self._parameters.get("userns_mode")
            await asyncio.to_thread(self._volumes.seed, self._image, user, namespace)

    def _create(self) -> str:
        while True:
            self._toolchains.renew()
            etc = self._accounts.mounts() if self._accounts else []
            tmpfs, layers = self._volumes.holders()
            mounts = self._parameters["mounts"] + self._toolchains.mounts + etc + layers
            parameters = self._parameters | naming(self._options)
            parameters |= {"mounts": mounts, "tmpfs": parameters["tmpfs"] | tmpfs}
            with self._engine.doing("create the container"):
                container_id = str(self._engine.create_container(self._image, **parameters).id)
            # From here on, the container keeps them from being pruned.
            has_layers = self._volumes.are_intact()
            if has_layers and self._toolchains.are_intact():
                return container_id
            remove_container(self._engine, container_id)
            if not has_layers:
                raise _LayerLost

    def _run(self, container_id: str) -> None:
        if self._accounts:
            self._accounts.add_to(container_id)
        if self._engine.facts.is_podman and self._options.network == "none":
            name_resolver(self._engine, container_id, self._parameters["dns"])
        with self._engine.doing("start the container"):
            self._engine.client.api.start(container_id)

    def _mount(self, mount: Mount) -> EngineMount:
        if mount.source == "resources":
            return self._volumes.resources[mount.subpath].mount(mount.target, read_only=True)
        if mount.source == "workarea":
            return self._volumes.workarea.mount(mount.target, read_only=mount.read_only)
        return EngineMount(mount.target, mount.source, type="bind", read_only=mount.read_only)
