"""Opens sandboxes: joins an environment's image, a workarea, the network gate and the passed variables."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property

import structlog

from llmfun.aio import in_abandonable_thread
from llmfun.config.schema import Config
from llmfun.environments.environment import HOME, WORKAREA, Environment
from llmfun.errors import SandboxError, UsageError
from llmfun.events import Emit, Notice
from llmfun.sandbox.base import Egress, Sandbox, WorkareaId
from llmfun.sandbox.client.bundle import WorkerSettings
from llmfun.sandbox.client.resident import ResidentSandbox
from llmfun.sandbox.client.worker import Link, Worker
from llmfun.sandbox.commands import PassedVariables, standard_variables
from llmfun.sandbox.docker.cleanup import DAY, sweep_containers, sweep_host_workareas, sweep_volumes
from llmfun.sandbox.docker.containers import Containers
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.images import ensure_base_image, ensure_image
from llmfun.sandbox.docker.toolbox import Toolbox
from llmfun.sandbox.docker.volumes import WorkareaVolumes
from llmfun.sandbox.local import HostWorkarea, start_on_host
from llmfun.sandbox.owner import ResourceOwner


class Launcher:
    """Making one is cheap: it does not reach for Docker until a container is wanted."""

    def __init__(self, config: Config, emit: Emit, egress: Egress) -> None:
        self.engine = Engine()
        self.egress = egress
        self._config = config
        self._limits = config.sandbox_config
        self._emit = emit
        self._passed = PassedVariables(config.sandbox_config.pass_env)
        self._sandboxes: set[ResidentSandbox] = set()
        self._sweeps: dict[str, asyncio.Task[None]] = {}
        self._warnings: set[str] = set()
        self._closed = False

    def mask(self, text: str) -> str:
        """Hides the values of the variables that `--pass-env` names."""
        return self._passed.mask(text)

    async def open(self, environment: Environment, place: WorkareaId) -> Sandbox:
        """Returns once the worker is ready."""
        make = self._on_host if environment.type == "host" else self._in_container
        sandbox = await make(environment, place)
        self._sandboxes.add(sandbox)
        try:
            await sandbox.start()
        except BaseException:
            await sandbox.close()
            raise
        if environment.type not in self._sweeps:
            self._sweeps[environment.type] = asyncio.create_task(asyncio.to_thread(self._sweep, environment))
        return sandbox

    async def remove(self, place: WorkareaId, environment: Environment) -> None:
        """Removes a workarea and its HOME, unless a sandbox is using them."""
        if environment.type == "host":
            await asyncio.to_thread(HostWorkarea.of(self._scope, place).remove)
        else:
            await asyncio.to_thread(WorkareaVolumes(self._scope, place, environment).remove, self.engine)

    async def close(self) -> None:
        try:
            await asyncio.gather(*(sandbox.close() for sandbox in self._sandboxes), *self._sweeps.values())
        finally:
            self._closed = True
            self.engine.close()
            if scope := vars(self).pop("_scope", None):
                scope.close()

    @cached_property
    def _scope(self) -> ResourceOwner:
        try:
            return ResourceOwner(self._config.data_dir)
        except OSError as error:
            raise SandboxError(
                f"llmfun cannot keep its records of sandboxes: {error}. Check dataDir."
            ) from error

    async def _in_container(self, environment: Environment, place: WorkareaId) -> ResidentSandbox:
        scope, config, emit = self._scope, self._config, self._emit

        def prepare() -> Containers:
            try:
                image = ensure_image(self.engine, environment, config, emit)
                toolbox = Toolbox(self.engine, scope, ensure_base_image(self.engine, config, emit), emit)
                toolbox.ensure()
                return Containers(self.engine, scope, toolbox, image, environment, place, config)
            finally:
                if self._closed:  # This thread was abandoned, and has opened connections since.
                    self.engine.close()

        containers = await in_abandonable_thread(prepare)
        if place.mounted:
            self._warn(
                "With --in-place, commands change the project directly, with no review and no undo. "
                "They can also read its secrets and hidden files."
            )
        settings = self._settings(WORKAREA, HOME, place)
        return self._resident(
            environment, lambda: containers.start(settings), containers.release, containers.image
        )

    async def _on_host(self, environment: Environment, place: WorkareaId) -> ResidentSandbox:
        if not self._limits.allow_host_environment:
            raise UsageError(
                f"The environment {environment.tag} runs commands on this machine, outside any container. "
                "Pass --allow-host-environment if that is what you want."
            )
        self._warn(
            f"{environment.tag} is a host environment: commands can reach all your files and the network."
        )
        workarea = HostWorkarea.of(self._scope, place)
        workarea.claim()
        root = place.mounted or workarea.root
        settings = self._settings(str(root.resolve()), str(workarea.home), place)
        return self._resident(environment, lambda: start_on_host(settings), workarea.release)

    def _resident(
        self,
        environment: Environment,
        start: Callable[[], Awaitable[Link]],
        release: Callable[[], Awaitable[None]],
        image_id: str = "",
    ) -> ResidentSandbox:
        async def start_worker(generation: int) -> Worker:
            return Worker(await start(), environment, generation, self._limits.max_output_bytes)

        async def equip(worker: Worker) -> None:
            proxy = await self.egress.attach(sandbox)
            await worker.set_variables({**proxy, **environment.variables, **self._passed.values})

        async def after_close() -> None:
            await self.egress.detach(sandbox)
            await release()
            self._sandboxes.discard(sandbox)

        sandbox: ResidentSandbox = ResidentSandbox(
            environment, start_worker, equip, lambda: self.egress.take_notes(sandbox), after_close, image_id
        )
        return sandbox

    def _settings(self, root: str, home: str, place: WorkareaId) -> WorkerSettings:
        return WorkerSettings(
            root=root,
            home=home,
            variables=standard_variables(root, home),
            secrets=self._passed.labels,
            limited_folders=(home,) if place.mounted else (root, home),
            disk_limit=self._limits.disk_limit_mb << 20,
            heartbeat=self._limits.heartbeat_seconds,
        )

    def _sweep(self, environment: Environment) -> None:
        expiry = self._limits.volume_expiry_days * DAY
        try:
            if environment.type == "host":
                sweep_host_workareas(self._scope, expiry)
            else:
                sweep_containers(self.engine, self._scope)
                sweep_volumes(self.engine, self._scope, expiry)
        except (SandboxError, OSError) as error:
            structlog.get_logger().warning(f"What earlier runs left behind was not removed: {error}")

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._emit(Notice(text, "warning"))
