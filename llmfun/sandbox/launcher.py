"""Opens sandboxes: finds an environment's backend, and gives each worker the gateway and its variables."""

import asyncio
import pkgutil
import secrets
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial

from llmfun import logs
from llmfun.aio import in_abandonable_thread
from llmfun.config.schema import Config
from llmfun.environments.environment import BACKEND_NAMES, Environment
from llmfun.environments.service_catalog import Service, ServiceCatalog
from llmfun.environments.toolchains import toolchain_variables
from llmfun.errors import SandboxError
from llmfun.events import Emit, Notice
from llmfun.sandbox.backend import Backend, ImageDefaults, PristineStore, WorkerFactory
from llmfun.sandbox.base import Egress, Sandbox, WorkareaId
from llmfun.sandbox.client.worker import WorkerSandbox
from llmfun.sandbox.commands import PassedVariables, program_folders, standard_variables
from llmfun.sandbox.owner import ResourceOwner
from llmfun.sandbox.service_process import ServiceHost
from llmfun.sandbox.services import SandboxServices, ServicePool, with_host_names
from llmfun_worker.protocol import SetVariablesRequest, WorkerSettings

# Each is imported on first use, as an SDK is slow to load. `prune` goes in this order, so that what needs
# no engine is freed even if the engine is down.
BACKENDS = {name: f"llmfun.sandbox.{name}.backend:{name.title()}Backend" for name in BACKEND_NAMES} | {
    "host": "llmfun.sandbox.local:LocalBackend",
    "container": "llmfun.sandbox.docker.backend:DockerBackend",
}


class Backends(dict[str, Backend]):
    """The backends of one run, by name. Each is made when it is first asked for."""

    def __init__(self, config: Config, emit: Emit) -> None:
        self._arguments = config, emit

    def __missing__(self, name: str) -> Backend:
        return self.setdefault(name, pkgutil.resolve_name(BACKENDS[name])(*self._arguments))

    def close(self) -> None:
        for backend in list(self.values()):
            backend.close()


class Launcher:
    """Opens sandboxes, and closes them all in `close`. A backend is loaded only when first needed."""

    def __init__(self, config: Config, emit: Emit, egress: Egress) -> None:
        self.backends = Backends(config, emit)
        self.egress = egress
        self._data_dir = config.data_dir
        self._limits = config.sandbox_config
        self._emit = emit
        self._passed = PassedVariables(config.sandbox_config.pass_env)
        self._owner: ResourceOwner | None = None
        self._registering = threading.Lock()
        self._sandboxes: set[Sandbox] = set()
        self._sweeps: dict[Backend, asyncio.Task[None]] = {}
        self._warnings: set[str] = set()
        self._service_catalog = ServiceCatalog(config.sandbox_config)
        self._services = ServicePool(ServiceHost(self.open_isolated, self._defaults_of, self.mask, emit))
        self._closed = False

    def mask(self, text: str) -> str:
        """Hides the values of the variables that `--pass-env` names."""
        return self._passed.mask(text)

    async def open(self, environment: Environment, workarea: WorkareaId) -> Sandbox:
        """Opens a sandbox on a workarea, and returns once its worker and its services are ready."""
        wanted = self._service_catalog.of(environment)
        backend, factory = await in_abandonable_thread(
            lambda: self._prepare_for(wanted, environment, workarea)
        )
        for warning in (factory.warning, _unpublished_ports(environment)):
            if warning and warning not in self._warnings:
                self._warnings.add(warning)
                self._emit(Notice(warning, "warning"))
        services = self._services.start(wanted, workarea)
        sandbox = self._sandbox(factory, environment, workarea, services)
        self._sandboxes.add(sandbox)
        try:
            await sandbox.connect()
            await services.ready()
        except BaseException:
            await sandbox.close()
            raise
        if backend not in self._sweeps:
            self._sweeps[backend] = asyncio.create_task(asyncio.to_thread(self._sweep, backend))
        return sandbox

    @asynccontextmanager
    async def empty(self, environment: Environment, purpose: str) -> AsyncIterator[Sandbox]:
        """Opens a throwaway sandbox that holds nothing of the project or the agent."""
        sandbox = await self.open(environment, WorkareaId(purpose, secrets.token_hex(6), throwaway=True))
        try:
            yield sandbox
        finally:
            await sandbox.close()

    async def close(self) -> None:
        try:
            await asyncio.gather(*(sandbox.close() for sandbox in self._sandboxes), *self._sweeps.values())
        finally:
            self._closed = True
            self._release()

    async def pristine_store(self, environment: Environment, workarea: WorkareaId) -> PristineStore | None:
        def find() -> PristineStore | None:
            with self._backend_of(environment) as backend:
                return backend.pristine_store(self._register(), environment, workarea)

        return await in_abandonable_thread(find)

    async def open_isolated(self, environment: Environment, workarea: WorkareaId) -> Sandbox:
        """Opens a sandbox that has no gateway and none of the user's variables. The caller closes it."""
        _, factory = await in_abandonable_thread(lambda: self._prepare(environment, workarea))

        async def configure(sandbox: Sandbox) -> None:
            programs = program_folders(environment, factory.root, factory.home)
            await sandbox.call(SetVariablesRequest(variables=dict(environment.variables), programs=programs))

        start = partial(factory.start, self._settings(factory, workarea)._replace(secrets={}))
        limit = self._limits.max_output_bytes
        sandbox = WorkerSandbox(
            environment, start, limit, configure=configure, after_close=lambda _: factory.release()
        )
        try:
            await sandbox.connect()
        except BaseException:
            await sandbox.close()
            raise
        return sandbox

    async def _defaults_of(self, environment: Environment) -> ImageDefaults:
        return await in_abandonable_thread(
            lambda: self.backends[environment.backend].defaults_of(environment)
        )

    def _prepare_for(
        self, services: Sequence[Service], environment: Environment, workarea: WorkareaId
    ) -> tuple[Backend, WorkerFactory]:
        """Prepares a sandbox with its services' host names and, if its image can run them, their programs."""
        environment = with_host_names(environment, services)
        offered = {packages.name: packages for each in services for packages in each.environment.package_sets}
        mounted = {packages.name for packages in environment.package_sets}
        if programs := [packages for name, packages in offered.items() if name not in mounted]:
            with suppress(SandboxError):  # Any other cause comes up again below, or as the service starts.
                return self._prepare(
                    replace(environment, conda_packages=(*environment.conda_packages, *programs)), workarea
                )
        return self._prepare(environment, workarea)

    def _prepare(self, environment: Environment, workarea: WorkareaId) -> tuple[Backend, WorkerFactory]:
        with self._backend_of(environment) as backend:
            return backend, backend.prepare(self._register(), environment, workarea)

    @contextmanager
    def _backend_of(self, environment: Environment) -> Iterator[Backend]:
        try:
            yield self.backends[environment.backend]
        finally:
            if self._closed:  # Closed while this thread ran, so release what it has opened since.
                self._release()

    def _register(self) -> ResourceOwner:
        """Returns this run's owner. The first call waits for a file lock, so call it from a thread."""
        with self._registering:
            try:
                self._owner = owner = self._owner or ResourceOwner(self._data_dir)
            except OSError as error:
                raise SandboxError(
                    f"llmfun cannot keep its records of sandboxes: {error}. Check dataDir."
                ) from error
        return owner

    def _release(self) -> None:
        self.backends.close()
        owner, self._owner = self._owner, None
        if owner:
            owner.close()

    def _sandbox(
        self,
        factory: WorkerFactory,
        environment: Environment,
        workarea: WorkareaId,
        services: SandboxServices,
    ) -> WorkerSandbox:
        async def configure(sandbox: Sandbox) -> None:
            proxy = await self.egress.attach(sandbox) if environment.is_confined else {}
            await services.attach(sandbox)
            proxy |= services.variables(proxy)
            own = toolchain_variables(environment.toolchains, factory.home) if environment.is_confined else {}
            variables = {**environment.project_variables, **own, **proxy, **environment.variables}
            programs = program_folders(environment, factory.root, factory.home)
            await sandbox.call(
                SetVariablesRequest(
                    variables=variables | self._passed.values,
                    programs=programs,
                    last_programs=services.programs,
                )
            )

        async def after_close(sandbox: Sandbox) -> None:
            await self.egress.detach(sandbox)
            await asyncio.gather(services.close(), factory.release())
            self._sandboxes.discard(sandbox)

        return WorkerSandbox(
            environment,
            partial(factory.start, self._settings(factory, workarea)),
            self._limits.max_output_bytes,
            factory.image_id,
            image_recipe=factory.image_recipe,
            configure=configure,
            take_notes=lambda sandbox: (*services.take_notes(), *self.egress.take_notes(sandbox)),
            after_close=after_close,
        )

    def _settings(self, factory: WorkerFactory, workarea: WorkareaId) -> WorkerSettings:
        root, home = factory.root, factory.home
        return WorkerSettings(
            root=root,
            home=home,
            variables=standard_variables(root, home),
            secrets=self._passed.labels,
            limited_folders=(home,) if workarea.mounted else (root, home),
            disk_limit=self._limits.disk_limit_mb << 20,
            heartbeat=self._limits.heartbeat_seconds,
        )

    def _sweep(self, backend: Backend) -> None:
        try:
            backend.sweep(self._register(), self._limits.volume_expiry_days)
        except (SandboxError, OSError) as error:
            logs.warning(f"What earlier runs left behind was not removed: {error}")


def _unpublished_ports(environment: Environment) -> str:
    options = environment.options
    if environment.has_own_network or not options.ports:
        return ""
    flags = " ".join(f"--expose {on_host}:{port}" for port, (_, on_host) in options.ports.items())
    return f"The option -p publishes nothing, as {environment.tag} has no network. Use {flags} instead."
