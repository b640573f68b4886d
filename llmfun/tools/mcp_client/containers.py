"""Gives a stdio server its container: the workarea's, or one of its own that the agent cannot reach."""

import asyncio
import secrets
import shlex
from dataclasses import replace
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.environment import BASE_IMAGE, Environment
from llmfun.environments.hosts import patterns_in
from llmfun.environments.schema import BackendEntry, EnvironmentEntry, environment_of
from llmfun.errors import ToolError
from llmfun.events import Emit, Event, HostBlocked, Notice
from llmfun.sandbox.base import Sandbox, WorkareaId
from llmfun.sandbox.launcher import Launcher
from llmfun.tools.mcp_client.definitions import ServerDefinition
from llmfun.tools.mcp_client.packages import Installation, with_runtime
from llmfun.tools.mcp_client.programs import Program
from llmfun.tools.mcp_client.stdio import StdioLink
from llmfun.workarea.base import Workarea
from llmfun_worker.protocol import RunStdioRequest

_ENTER = 'cd "$1" && PATH="${2:+$2:}$PATH" && shift 2 && exec "$@"'


class Container:
    """Where one server runs for one workarea."""

    def __init__(
        self, server: ServerDefinition, program: Program, config: Config, launcher: Launcher
    ) -> None:
        self._server, self._program, self._config, self._launcher = server, program, config, launcher
        self._environment: Environment | None = None

    async def link(self, workarea: Workarea) -> StdioLink:
        """Gets the container ready, with the server's toolchain and packages."""
        if not self._environment:
            first = await self._open(workarea, self._first_environment(workarea))
            self._environment = await with_runtime(first, self._program)
        sandbox = await self._open(workarea, self._environment)
        argv, folder = await self._command(sandbox)
        programs = ""
        if self._program.packages:
            installation = Installation(self._server, self._program, workarea, sandbox)
            await installation.ensure(self._launcher, workarea.emit)
            argv, programs = installation.argv, installation.programs
        if folder or programs:
            argv = ("sh", "-c", _ENTER, "sh", folder or ".", programs, *argv)
        request = RunStdioRequest(argv=argv, variables=dict(self._server.entry.env))
        return StdioLink(sandbox, request, self._server.masked.mask)

    async def refresh(self, workarea: Workarea) -> None:
        """Brings the files that the server sees up to date."""
        if self._environment:
            await self._open(workarea, self._environment)

    async def close(self) -> None:
        """Does nothing, as a workarea closes its own containers."""

    def _first_environment(self, workarea: Workarea) -> Environment:
        default = workarea.catalog.default
        return default if default.is_confined else self._plain_environment(BASE_IMAGE)

    def _plain_environment(self, image: str) -> Environment:
        entry = EnvironmentEntry(tag=f"mcp-{self._server.name}", config=BackendEntry(image=image))
        return environment_of(entry, Path("/"), self._config.sandbox_config)

    async def _open(self, workarea: Workarea, environment: Environment) -> Sandbox:
        if environment.tag != workarea.catalog.default.tag:
            workarea.catalog = workarea.catalog.including(environment)
        return await workarea.sandbox(environment.tag)

    async def _command(self, sandbox: Sandbox) -> tuple[tuple[str, ...], str]:
        """Returns the program with its arguments, and its folder."""
        return self._program.argv, self._server.entry.cwd


class OwnContainer(Container):
    """An empty container with a gateway of its own. It has none of the hosts or variables of commands."""

    def __init__(
        self,
        server: ServerDefinition,
        program: Program,
        config: Config,
        launcher: Launcher,
        egress: EgressGateway,
        emit: Emit,
    ) -> None:
        def tell(event: Event) -> None:
            if isinstance(event, HostBlocked):
                hosts = shlex.join(patterns_in(event.flag))
                text = f"The MCP server {server.name} was refused {event.host}. To allow it, add {hosts}"
                event = Notice(server.masked.mask(f"{text} to the server's allowNet."), "warning")
            emit(event)

        super().__init__(server, program, config, launcher)
        apart = config.with_section(
            "sandbox_config", allow_net=server.entry.allow_net, forward=(), pass_env=()
        )
        self._own_launcher = Launcher(apart, tell, egress.sibling(apart, tell))
        self._sandbox: Sandbox | None = None

    async def close(self) -> None:
        await self._own_launcher.close()

    def _first_environment(self, workarea: Workarea) -> Environment:
        environment = self._plain_environment(self._server.entry.image or BASE_IMAGE)
        return replace(environment, allow_net=())

    async def _open(self, workarea: Workarea, environment: Environment) -> Sandbox:
        if not (self._sandbox and self._sandbox.environment == environment):
            old, self._sandbox = self._sandbox, None
            if old:
                await old.close()
            empty = WorkareaId("mcp", secrets.token_hex(6), throwaway=True)
            self._sandbox = await self._own_launcher.open(environment, empty)
        return self._sandbox

    async def _command(self, sandbox: Sandbox) -> tuple[tuple[str, ...], str]:
        entry, environment = self._server.entry, sandbox.environment
        if not entry.image:
            return await super()._command(sandbox)
        backend = self._own_launcher.backends[environment.backend]
        image = await asyncio.to_thread(backend.defaults_of, environment)
        if entry.command:
            argv = self._program.argv
        elif not (argv := (*image.entrypoint, *entry.args) if entry.args else image.command):
            raise ToolError("Its image has no command of its own. Give it `command`.")
        return argv, entry.cwd or image.folder
