"""Copies a skill into a workarea, and runs its scripts there: only ever in a container."""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from llmfun.environments.environment import Environment
from llmfun.errors import UsageError
from llmfun.project.paths import listed
from llmfun.sandbox.base import Command, CommandResult, OnOutput
from llmfun.skills.dependencies import Installation, dependencies_of
from llmfun.skills.files import SkillFile, files_of
from llmfun.skills.skill import Skill
from llmfun.workarea.base import Workarea

PACKAGE_CACHE = "skill-packages"  # In the project's store.
_INTERPRETERS = {".py": "python3", ".sh": "sh", ".bash": "bash", ".rb": "ruby", ".pl": "perl"}
_INTERPRETERS |= dict.fromkeys((".js", ".mjs", ".cjs"), "node")


@dataclass(frozen=True)
class ScriptCall:
    script: str
    args: Sequence[str] = ()
    timeout: float | None = None  # Default: the environment's.
    max_output: int | None = None


def skill_dir(skill: Skill) -> str:
    return f".llmfun/skills/{skill.name}"


async def place(workarea: Workarea, files: Mapping[str, SkillFile], dest: str) -> None:
    """Copies files into the workarea. They stay out of the diff and, by a .gitignore, out of `git status`."""
    await workarea.place_folder({**files, ".gitignore": SkillFile(b"*\n")}, dest)


def scripts_in(files: Mapping[str, SkillFile]) -> list[str]:
    return [name for name, file in files.items() if file.executable or _interpreter(name, file)]


def environment_for(skill: Skill, workarea: Workarea) -> Environment:
    """Returns the skill's environment, or the current one. A project's skill cannot gain privileges."""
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
    return environment


async def run_script(
    skill: Skill, call: ScriptCall, workarea: Workarea, store_dir: Path, on_output: OnOutput | None = None
) -> CommandResult:
    """Runs a skill's script from the workarea's root, with `SKILL_DIR` naming a fresh copy of the skill."""
    environment = environment_for(skill, workarea)
    files = await asyncio.to_thread(files_of, skill, workarea.changes.config)
    script, folder = _find_script(skill, call.script, files), skill_dir(skill)
    if any("\0" in word for word in call.args):
        raise UsageError("An argument has a NUL character, which no program takes. Remove it.")
    dependencies = dependencies_of(script, files)
    await place(workarea, files, folder)
    sandbox = await workarea.sandbox(environment.tag)
    line = f'export SKILL_DIR="$PWD"/{shlex.quote(folder)}; '
    if dependencies:
        installation = Installation(sandbox, dependencies, skill.file, store_dir / PACKAGE_CACHE)
        await installation.ensure(folder)
        line += f'export PATH={installation.folder}/bin:"$PATH"; '
    line += "exec " + shlex.join([*_interpreter(script, files[script]), f"{folder}/{script}", *call.args])
    result = await sandbox.run(Command(line, call.timeout, call.max_output), on_output)
    hint = result.exit_code and workarea.catalog.toolchain_hint(result.stderr)
    return replace(result, notes=(*result.notes, hint)) if hint else result


def _find_script(skill: Skill, asked: str, files: Mapping[str, SkillFile]) -> str:
    """Returns the script's full name. `scripts/count.py` may also be asked for as `count.py` or `count`."""
    scripts = scripts_in(files)
    wanted = str(PurePosixPath(asked)).removeprefix(f"{skill_dir(skill)}/")
    exact = [name for name in (wanted, f"scripts/{wanted}") if name in scripts]
    by_stem = [name for name in scripts if PurePosixPath(name).stem == wanted]
    if exact or len(by_stem) == 1:
        return (exact or by_stem)[0]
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
