"""Gets a sandbox ready for one script: its interpreter, and the packages that it needs."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from llmfun.environments.environment import Environment
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.errors import ToolError
from llmfun.sandbox.base import Command, Sandbox
from llmfun.setup.ecosystems.python.interpreter import OLDEST, PREFERRED
from llmfun.setup.plan import Sourced
from llmfun.skills.dependencies import (
    Dependencies,
    declared_for_node,
    declared_for_python,
    node_packages_for,
    packages_for,
    required_python,
)
from llmfun.skills.files import SkillFile, skill_dir
from llmfun.skills.imports import NODE_SUFFIXES, PythonImports, node_imports, python_imports
from llmfun.skills.script_packages import NodeInstallation, PythonInstallation, Site
from llmfun.text import decode_document

_MAX_PROBED = 200
_NEWEST_PYTHON = 14
_MISSING_MODULES = """import importlib.util, sys
del sys.path[0]
for name in sys.argv[1:]:
    is_shared = name.startswith(('google.', 'azure.'))
    try:
        found = importlib.util.find_spec(name if is_shared else name.split('.')[0])
    except ImportError:
        found = None
    if not found:
        print(name)"""
_MISSING_PACKAGES = """for (const name of process.argv.slice(1))
    try { require.resolve(name) } catch (error) { if (error.code == 'MODULE_NOT_FOUND') console.log(name) }"""


@dataclass(frozen=True)
class Needs:
    """What a script's files say about it. A declaration is None if there is none."""

    imports: PythonImports
    python: Dependencies | None
    python_versions: str
    node_imports: tuple[str, ...]
    node: Dependencies | None
    runs_node: bool

    @classmethod
    def read(cls, script: str, program: str, files: Mapping[str, SkillFile], *, setup: bool) -> "Needs":
        """A script for another `program` than Python or Node needs what the scripts that it names need."""
        scripts, runs_node = [script], program == "node"
        python_scripts, node_scripts = scripts * (program == "python3"), scripts * runs_node
        if not (python_scripts or node_scripts):
            words = set(re.findall(r"[\w.-]+", decode_document(files[script].data[: 1 << 20])))
            named = [name for name in files if PurePosixPath(name).name in words][:20]
            python_scripts = [name for name in named if name.endswith(".py")]
            node_scripts = [name for name in named if name.endswith(NODE_SUFFIXES)]
            runs_node = bool(words & {"node", "npm", "npx"})
        imports = python_imports(python_scripts, files)
        return cls(
            imports if program == "python3" else PythonImports(imports.outside),
            declared_for_python(script, files),
            required_python(script, files),
            node_imports(node_scripts, files) if setup else (),
            declared_for_node(script, files) if setup and runs_node else None,
            runs_node,
        )


async def with_interpreters(sandbox: Sandbox, needs: Needs) -> Environment:
    """Returns the sandbox's environment, with a toolchain added for each interpreter that it lacks."""
    environment, added = sandbox.environment, []
    if needs.runs_node and (await sandbox.run(Command("command -v npm"))).exit_code:
        added.append(ToolchainSpec("node"))
    if series := await other_python(sandbox, needs):
        added.append(ToolchainSpec("python", series))
    return environment.with_toolchains(*added) if added else environment


async def other_python(sandbox: Sandbox, needs: Needs) -> str | None:
    """Returns a series that the script's `requires-python` allows, unless the sandbox's Python will do."""
    if not needs.python_versions:
        return None
    try:
        allowed = SpecifierSet(needs.python_versions)
    except InvalidSpecifier:
        raise ToolError(
            f'requires-python is {needs.python_versions!r}, which is no range. Write it like ">=3.11".'
        ) from None
    own = re.search(r"3\.[0-9]{1,2}\.[0-9]{1,3}", (await sandbox.run(Command("python3 -V"))).stdout)
    if own and allowed.contains(own[0]):
        return None
    minors = (*range(PREFERRED, _NEWEST_PYTHON + 1), *range(PREFERRED - 1, OLDEST - 1, -1))
    fitting = (minor for minor in minors if any(allowed.contains(f"3.{minor}.{patch}") for patch in (0, 999)))
    return next((f"3.{minor}" for minor in fitting), None)


async def provide_packages(
    site: Site, needs: Needs, python: Sequence[Sourced[str]], node: Sequence[Sourced[str]], *, setup: bool
) -> list[str]:
    """Installs what the script needs, with the user's own additions. Returns the shell that activates it.

    The registries open only for `--setup`, or for an install of nothing but what the user named.
    """
    for_python, for_node = needs.python or Dependencies(), needs.node or Dependencies()
    if setup and needs.python is None:
        missing = await _missing(site, ["python3", "-c", _MISSING_MODULES], needs.imports.outside)
        own = await site.workarea.changes.look(lambda state: _module_names(state.base), may_block=True)
        outside = [name for name in missing if name.partition(".")[0] not in own]
        for_python = for_python.plus(packages_for(outside, site.files))
    if setup and needs.node is None:
        missing = await _missing(site, ["node", "-e", _MISSING_PACKAGES, "--"], needs.node_imports)
        for_node = for_node.plus(node_packages_for(missing, site.files))
    lines = []
    if wanted := for_python.plus(python):
        installation = PythonInstallation(site, wanted, online=setup or not for_python)
        if needs.python and not python and not (setup and needs.python_versions):
            installation.use_old_result()
        lines.append(await installation.ensure())
    if wanted := for_node.plus(node):
        lines.append(await NodeInstallation(site, wanted, online=setup or not for_node).ensure())
    return lines


async def _missing(site: Site, probe: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the names that the sandbox cannot import. Its answer can only choose among `names`."""
    if not (names := names[:_MAX_PROBED]):
        return []
    # The link to another script's packages must not count.
    line = (
        f"cd ./{shlex.quote(skill_dir(site.skill))} && rm -rf node_modules && {shlex.join([*probe, *names])}"
    )
    printed = (await site.sandbox.run(Command(line))).stdout.split()
    return [name for name in names if name in printed]


def _module_names(paths: Mapping[str, object]) -> set[str]:
    """Returns the names of the project's own top-level modules, which no package should stand in for."""
    sources = (path.removeprefix("src/") for path in paths if path.endswith(".py"))
    return {path.removesuffix(".py").removesuffix("/__init__") for path in sources}
