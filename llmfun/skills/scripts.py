"""Copies a skill into a workarea, and runs its scripts there: only ever in a container."""

import asyncio
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from llmfun.environments.environment import Environment
from llmfun.environments.schema import package_names
from llmfun.errors import UsageError
from llmfun.project.paths import folders_of, listed
from llmfun.sandbox.base import Command, CommandResult, OnOutput
from llmfun.setup.plan import Installed
from llmfun.skills.dependencies import NPM, requested, settings_for
from llmfun.skills.files import SkillFile, files_of, skill_dir
from llmfun.skills.hints import hint_for
from llmfun.skills.imports import NODE_SUFFIXES, PythonImports
from llmfun.skills.paths import for_the_workarea
from llmfun.skills.runtime import Needs, other_python, provide_packages, with_interpreters
from llmfun.skills.script_packages import Site
from llmfun.skills.skill import Skill
from llmfun.workarea.base import Workarea

_INTERPRETERS = {".py": "python3", ".sh": "sh", ".bash": "bash", ".rb": "ruby", ".pl": "perl"}
_INTERPRETERS |= dict.fromkeys(NODE_SUFFIXES, "node")
# `python3 -m` would search the project first, where `scripts` may be another package.
_RUN_MODULE = (
    "import os, runpy, sys; root, folder, name = sys.argv[1:4]; del sys.argv[1:4]; "
    "sys.path[:1] = map(os.path.abspath, (root, folder)); "
    "runpy.run_module(name, run_name='__main__', alter_sys=True)"
)


@dataclass(frozen=True)
class ScriptCall:
    script: str
    args: Sequence[str] = ()
    timeout: float | None = None  # Default: the environment's.
    max_output: int | None = None
    packages: Sequence[str] = ()  # From `--with`.


async def place_skill(workarea: Workarea, files: Mapping[str, SkillFile], dest: str) -> None:
    """Copies a skill into the workarea, in the form in which its instructions and scripts work from there."""
    copy = await asyncio.to_thread(for_the_workarea, files, dest)
    if any(name.endswith(NODE_SUFFIXES) for name in files):  # Else Node would go by the project's `type`.
        copy.setdefault("package.json", SkillFile(b"{}\n"))
    await place(workarea, copy, dest)


async def place(workarea: Workarea, files: Mapping[str, SkillFile], dest: str) -> None:
    """Copies files into the workarea. They stay out of the diff and, by a .gitignore, out of `git status`."""
    await workarea.place_folder({**files, ".gitignore": SkillFile(b"*\n")}, dest)


def scripts_in(files: Mapping[str, SkillFile]) -> list[str]:
    return [name for name, file in files.items() if file.executable or _interpreter(name, file)]


def environment_for(skill: Skill, workarea: Workarea) -> Environment:
    """Returns the skill's environment, or the current one, with the system packages that the user added.

    A project's skill cannot gain privileges.
    """
    catalog = workarea.catalog
    choose = catalog.get_for_project if skill.source == "project" else catalog.get
    try:
        environment = choose(skill.environment) if skill.environment else workarea.current
    except UsageError as error:
        raise UsageError(
            f"The skill {skill.name} names the environment {skill.environment}. {error}"
        ) from None
    if not environment.is_confined:
        raise UsageError(
            f"A skill's scripts run only in a container, and {environment.tag} is a host environment. "
            "Choose another with --env."
        )
    added = [name for name in _system_packages(skill, workarea) if name not in environment.packages]
    if not added:
        return environment
    tag = f"{environment.tag}+{skill.name}"
    return _offer(workarea, replace(environment, tag=tag, packages=(*environment.packages, *added)))


async def run_script(
    skill: Skill, call: ScriptCall, workarea: Workarea, on_output: OnOutput | None = None
) -> CommandResult:
    """Runs a skill's script from the workarea's root, with `SKILL_DIR` naming a fresh copy of the skill."""
    environment, config = environment_for(skill, workarea), workarea.changes.config
    files = await asyncio.to_thread(files_of, skill, config)
    script, folder, setup = _find_script(skill, call.script, files), skill_dir(skill), workarea.detects_setup
    if any("\0" in word for word in call.args):
        raise UsageError("An argument has a NUL character, which no program takes. Remove it.")
    interpreter = _interpreter(script, files[script])
    program = next((name for name in ("python3", "node") if name in map(posixpath.basename, interpreter)), "")
    python, node = requested(skill, config, call.packages, is_node=program == "node")
    needs = await asyncio.to_thread(Needs.read, script, program, files, setup=setup)
    if any(name.startswith(NPM) for name in call.packages):
        needs = replace(needs, runs_node=True)

    await place_skill(workarea, files, folder)
    sandbox = await workarea.sandbox(environment.tag)
    if setup or (node and needs.runs_node):
        environment = _offer(workarea, await with_interpreters(sandbox, needs))
        sandbox = await workarea.sandbox(environment.tag)
    workarea.installed.update(Installed("system", name) for name in _system_packages(skill, workarea))
    site = Site(skill, files, workarea, sandbox)
    lines = await provide_packages(site, needs, python, node if needs.runs_node else (), setup=setup)

    lines.append(f'export SKILL_DIR="$PWD"/{shlex.quote(folder)}')
    if roots := ":".join(f'"$SKILL_DIR"/{shlex.quote(root)}' for root in needs.imports.roots):
        lines.append(f'export PYTHONPATH={roots}${{PYTHONPATH:+:"$PYTHONPATH"}}')
    arguments = await _with_own_paths(call.args, files, folder, workarea)
    lines.append("exec " + shlex.join([*interpreter, *_target(folder, script, needs.imports), *arguments]))
    result = await sandbox.run(Command("; ".join(lines), call.timeout, call.max_output), on_output)

    hints = [hint_for(result, skill, files, workarea.catalog, setup=setup, declares=needs.python is not None)]
    if result.exit_code and not setup and await other_python(sandbox, needs):
        hints.append(f"The script asks for Python {needs.python_versions}. With --setup, it gets that.")
    return replace(result, notes=(*result.notes, *filter(None, hints)))


def _system_packages(skill: Skill, workarea: Workarea) -> tuple[str, ...]:
    config = workarea.changes.config
    try:
        own = package_names(settings_for(skill, config).packages)
    except ValueError as error:
        raise UsageError(f"skillDependencies.{skill.name}.packages: {error}.") from None
    return tuple(dict.fromkeys((*config.sandbox_config.packages, *own)))


def _offer(workarea: Workarea, environment: Environment) -> Environment:
    workarea.catalog = workarea.catalog.including(environment)
    return environment


def _target(folder: str, script: str, imports: PythonImports) -> list[str]:
    """Returns the interpreter's arguments. A script with relative imports is run as a module."""
    path = PurePosixPath(folder, script)
    if not imports.package_root or path.suffix != ".py":
        return [str(path)]
    root = posixpath.normpath(f"{folder}/{imports.package_root}")
    return ["-c", _RUN_MODULE, root, str(path.parent), ".".join(path.with_suffix("").relative_to(root).parts)]


async def _with_own_paths(
    arguments: Sequence[str], files: Mapping[str, SkillFile], folder: str, workarea: Workarea
) -> list[str]:
    """Points an argument such as `assets/form.pdf` at the skill's file, unless the project has that path."""
    own = {word for word in {*arguments} & ({*files} | folders_of(files)) if "/" in word}
    if own:
        own -= await workarea.changes.look(
            lambda state: {*state.head} | folders_of(state.head), may_block=True
        )
    return [f"{folder}/{word}" if word in own else word for word in arguments]


def _find_script(skill: Skill, asked: str, files: Mapping[str, SkillFile]) -> str:
    """Returns the script's full name. `scripts/count.py` is also `count.py`, `count` or `scripts.count`."""
    scripts = scripts_in(files)
    wanted = str(PurePosixPath(asked)).rpartition(f"{skill_dir(skill)}/")[2]
    module = wanted.replace(".", "/")
    spellings = (wanted, f"scripts/{wanted}", f"{module}.py", f"scripts/{module}.py", f"{module}/__main__.py")
    exact = [name for name in spellings if name in scripts]
    by_name = [name for name in scripts if wanted in (PurePosixPath(name).stem, PurePosixPath(name).name)]
    if exact or len(by_name) == 1:
        return (exact or by_name)[0]
    if wanted in files:
        raise UsageError(f"It is not clear how to run {asked}. Start it with a #! line.")
    raise UsageError(
        f"The skill {skill.name} has no script {asked}. It has: {listed(scripts, 20) or 'none'}."
    )


def _interpreter(name: str, file: SkillFile) -> list[str]:
    """Returns a script's interpreter. Python's #! line is ignored, as it would bypass the skill's venv."""
    suffix = PurePosixPath(name).suffix.lower()
    first = file.data[:256].partition(b"\n")[0].decode(errors="replace")
    words = first[2:].split() if first.startswith("#!") else []
    if suffix == ".py" or any(PurePosixPath(word).name.startswith(("python", "uv")) for word in words):
        return ["python3"]
    return words or ([_INTERPRETERS[suffix]] if suffix in _INTERPRETERS else [])
