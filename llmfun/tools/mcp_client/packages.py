"""Installs a `uvx` or `npx` server in an empty container, caches it for the project, and copies it in."""

import shlex
from dataclasses import replace

from llmfun.environments.environment import HOME, Environment, Setup
from llmfun.environments.hosts import PACKAGES
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.errors import ToolError
from llmfun.events import Emit, Notice
from llmfun.sandbox.base import Command, Sandbox, succeeded
from llmfun.sandbox.launcher import Launcher
from llmfun.setup.cache import CacheLost, SetupCache, digest_of
from llmfun.setup.steps import failure_details
from llmfun.tools.mcp_client.definitions import ServerDefinition
from llmfun.tools.mcp_client.programs import Program
from llmfun.workarea.base import Workarea
from llmfun_worker.protocol import CachePackRequest, CacheUnpackRequest

_CACHE = "mcp-packages"  # In the project's store.
_NPM_PROGRAM = "mcp-server"
_HAS_RUNTIME = {
    "python": "python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 10))'",
    "node": "command -v npm",
}
# As npx does, it takes a package's only program, or else the one of the package's name.
_LINK_PROGRAM = f"""const fs = require('fs');
const read = path => JSON.parse(fs.readFileSync(path + '/package.json'));
const name = Object.keys(read('.').dependencies)[0], own = name.split('/').pop();
const {{bin = {{}}}} = read('node_modules/' + name), programs = typeof bin == 'string' ? {{[own]: bin}} : bin;
const program = new Set(Object.values(programs)).size == 1 ? Object.keys(programs)[0] : programs[own] && own;
if (!program) {{ console.error('It has no single program. Write: npx -p PACKAGE PROGRAM'); process.exit(1) }}
fs.symlinkSync('node_modules/.bin/' + program, '{_NPM_PROGRAM}')"""


async def with_runtime(sandbox: Sandbox, program: Program) -> Environment:
    """Returns the sandbox's environment, with a toolchain added if it lacks the program's runtime."""
    environment, runtime = sandbox.environment, program.runtime
    if not runtime or not (program.python or (await sandbox.run(Command(_HAS_RUNTIME[runtime]))).exit_code):
        return environment
    return environment.with_toolchains(ToolchainSpec(runtime, program.python))


class Installation:
    """A folder under HOME. Only the container that fills it reaches the registries, and it has no secret."""

    def __init__(
        self, server: ServerDefinition, program: Program, workarea: Workarea, sandbox: Sandbox
    ) -> None:
        self._server, self._program, self._sandbox = server, program, sandbox
        environment, settings = sandbox.environment, workarea.changes.config.sandbox_config
        # Servers that name the same packages share them, unless only one is beside the workarea.
        wanted = digest_of(program.runtime, program.packages, program.options, server.is_beside_workarea)
        key = digest_of(
            (wanted, program.runtime == "node" and not program.argv[0]),
            (sandbox.image_recipe, environment.toolchains, environment.options.user),
            sorted(environment.variables.items()),
            sorted(set(settings.pass_env)),  # An installer may write one to a file.
        )
        folder = workarea.changes.project.store_dir / _CACHE / wanted
        self._cache = SetupCache(folder, key, settings.disk_limit_mb << 20)
        self._name = f".mcp-server-{key}"
        self._folder = f"{HOME}/{self._name}"
        self._may_download = (
            not server.is_projects or workarea.detects_setup or PACKAGES in settings.allow_net
        )

    @property
    def programs(self) -> str:
        return f"{self._folder}/{'bin' if self._program.runtime == 'python' else 'node_modules/.bin'}"

    @property
    def argv(self) -> tuple[str, ...]:
        return (self._program.argv[0] or f"{self._folder}/{_NPM_PROGRAM}", *self._program.argv[1:])

    async def ensure(self, launcher: Launcher, emit: Emit) -> None:
        async with self._cache.lock():  # Another server may be filling the same folder.
            if not (await self._sandbox.run(Command(f"test -e {self._folder}/done"))).exit_code:
                return
            try:
                await self._restore(launcher, emit)
            except CacheLost:
                await self._restore(launcher, emit)
            await self._sandbox.run(Command(f": > {self._folder}/done"))

    async def _restore(self, launcher: Launcher, emit: Emit) -> None:
        if not self._cache.is_filled:
            await self._fill_cache(launcher, emit)
        await self._sandbox.run(Command(f"rm -rf {self._folder}"))
        await self._cache.restore(self._sandbox, CacheUnpackRequest())

    async def _fill_cache(self, launcher: Launcher, emit: Emit) -> None:
        names, own = self._server.masked.mask(", ".join(self._program.packages)), self._sandbox.environment
        if not self._may_download:
            raise ToolError(f"It is the project's, and needs {names}. To download that, add --setup.")
        emit(Notice(f"Installing {names} for the MCP server {self._server.name}."))
        environment = replace(
            own.without_project(),
            toolchains=(*own.toolchains, *[ToolchainSpec("uv")] * (self._program.runtime == "python")),
            allow_net=(*own.allow_net, PACKAGES),
            setup=Setup(),
        )
        async with launcher.empty(environment, "mcp") as empty:
            result = await empty.run(Command(self._line(), own.setup.timeout, 64 << 10))
            if not succeeded(result):
                details = failure_details(result, "Check the package's name and version.")
                raise ToolError(f"{names} did not install.\n{details}")
            await self._cache.save(empty, CachePackRequest(whole=[f"home/{self._name}"], added=False))

    def _line(self) -> str:
        folder, wanted = self._folder, shlex.join([*self._program.options, "--", *self._program.packages])
        if self._program.runtime == "python":
            return (
                f'uv venv --quiet --python "$(command -v python3)" {folder} && '
                f"uv pip install --python {folder} --no-cache --compile-bytecode {wanted}"
            )
        link = "" if self._program.argv[0] else f" && node -e {shlex.quote(_LINK_PROGRAM)}"
        return (
            f"mkdir {folder} && cd {folder} && echo {{}} > package.json && "
            f"npm install --no-audit --no-fund --fetch-retries 1 {wanted}{link}"
        )
