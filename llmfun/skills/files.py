"""Reads the files of a skill, or of a test case's input, so that they can be copied into a workarea."""

import codecs
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from llmfun import logs
from llmfun.config.schema import Config
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.secrets import Withheld
from llmfun.safefs import read_inside
from llmfun.skills.discovery import NOISE
from llmfun.skills.skill import SKILL_FILE, Skill, read_skill_text

MAX_FILES = 5000
MAX_BYTES = 64 << 20


class SkillFile(NamedTuple):
    data: bytes
    executable: bool = False


def skill_dir(skill: Skill) -> str:
    """Returns where the skill's copy lies in a workarea."""
    return f".llmfun/skills/{skill.name}"


def files_of(skill: Skill, config: Config) -> dict[str, SkillFile]:
    """Reads a skill's files, except its cases and evals, which would show a model how it is checked."""
    if skill.folder is None:
        return {SKILL_FILE: SkillFile(read_skill_text(skill.file, skill.project).encode())}
    files = read_part(skill, skill.folder, config)
    cases = tuple(f"tests/{path.parent.name}/" for path in case_files(skill))
    cases += ("evals/",) * ("evals/evals.json" in files)
    return {name: _runnable(name, file) for name, file in files.items() if not name.startswith(cases)}


def case_files(skill: Skill) -> list[Path]:
    found = skill.folder.glob("tests/*/*") if skill.folder else ()
    return sorted(path for path in found if path.name.lower() in ("case.yaml", "case.yml"))


def read_part(skill: Skill, folder: Path, config: Config) -> dict[str, SkillFile]:
    """Reads a folder of the skill. For a project's skill, hidden and secret files are left out."""
    withheld = Withheld(skill.project, config) if skill.project else None
    return read_folder(folder, skill.project or skill.folder, withheld)


def _runnable(name: str, file: SkillFile) -> SkillFile:
    """Gives a script saved on Windows the line ends that a shell needs, and drops its byte order mark."""
    data = file.data.removeprefix(codecs.BOM_UTF8)
    is_script = (data.startswith(b"#!") or name.endswith(".sh")) and b"\0" not in data
    return SkillFile(data.replace(b"\r\n", b"\n"), file.executable) if is_script else file


def read_folder(
    folder: Path, boundary: Path | None = None, withheld: Withheld | None = None
) -> dict[str, SkillFile]:
    """Reads every file under a folder. Links are followed only within `boundary`, by default the folder."""
    boundary = Path(os.path.realpath(boundary or folder))
    files: dict[str, SkillFile] = {}
    size = 0
    for count, path in enumerate(_walk(folder, boundary, ()), 1):
        if not os.path.isdir(path) and (file := _read(path, boundary, withheld)):
            files[path.relative_to(folder).as_posix()] = file
            size += len(file.data)
        if count > MAX_FILES or size > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
            raise UsageError(f"{folder} passes the limit of {limit}. Remove what it does not need.")
    return files


def _walk(folder: Path, boundary: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    real = Path(os.path.realpath(folder))
    if real in parents or not real.is_relative_to(boundary) or len(parents) > 64:
        logs.warning(f"{folder} leads outside {boundary} or in a circle, so it was left out.")
        return
    for path in (folder / name for name in sorted(os.listdir(folder)) if name not in NOISE):
        yield path
        if os.path.isdir(path):
            yield from _walk(path, boundary, (*parents, real))


def _read(path: Path, boundary: Path, withheld: Withheld | None) -> SkillFile | None:
    try:
        if withheld:
            withheld.check(path)
        return SkillFile(read_inside(boundary, path, MAX_BYTES), bool(path.stat().st_mode & 0o100))
    except (OSError, UnsafeFile) as error:
        logs.warning(f"{path} was left out: {error}")
        return None
