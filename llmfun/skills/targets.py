"""Finds the skills that a command line means: by name, by path, or all those in a folder."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from llmfun.errors import ConfigError, UsageError
from llmfun.safefs import lies_in, locate
from llmfun.skills.discovery import project_paths, skill_files
from llmfun.skills.library import Skills
from llmfun.skills.skill import SKILL_FILE, Skill, is_skill_file, parse_skill, read_skill_text


def find_targets(words: Sequence[str], project: Path, discover: Callable[[], Skills]) -> list[Path]:
    """Returns the folders of the named skills, also of those that are too broken to load."""
    found = _found(words, project, discover)
    files = (each.file if isinstance(each, Skill) else each for each in found)
    return [file.parent if is_skill_file(file.name) else file for file in files]


def load_targets(words: Sequence[str], project: Path, discover: Callable[[], Skills]) -> list[Skill]:
    found = _found(words, project, discover)
    return [each if isinstance(each, Skill) else _read(each, project) for each in found]


def _found(words: Sequence[str], project: Path, discover: Callable[[], Skills]) -> list[Skill | Path]:
    if words:
        skills = cache(discover)
        return [each for word in words for each in _meant(word, project, skills)]
    here = [file for file in Path.cwd().iterdir() if is_skill_file(file.name)]
    if files := here or _in_project(project):
        return list(files)
    raise UsageError(f"{project} has no skills. Name one, or start one with `llmfun skills new NAME`.")


def _meant(word: str, project: Path, discover: Callable[[], Skills]) -> Sequence[Skill | Path]:
    """Resolves an argument: as a path, else as a project skill (even a shadowed one), else as any skill."""
    path = Path(os.path.abspath(word))
    is_loose = path.is_file() and path.suffix == ".md"
    if is_loose or path.is_dir():
        locate(path, project)
    if files := [path] if is_loose else _in_folder(path, project if lies_in(project, path) else None):
        return files
    if os.sep in word or word in (".", ".."):
        if not path.is_dir():
            raise UsageError(f"There is no skill at {word}. Give a skill's folder, or its name.")
        return [path / SKILL_FILE]
    return [file for file in _in_project(project) if file.parent.name == word][:1] or [discover().get(word)]


def _in_project(project: Path) -> list[Path]:
    files = (file for path in project_paths(project) for file in _in_folder(path.folder, project))
    return list({os.path.realpath(file): file for file in files}.values())


def _in_folder(folder: Path, project: Path | None = None) -> list[Path]:
    found = list(skill_files(folder, project))
    files = [file for file in found if isinstance(file, Path) and is_skill_file(file.name)]
    if files[:1] and files[0].parent == folder:
        return files[:1]
    for problem in found if files else ():
        if isinstance(problem, ConfigError):
            raise problem  # Skipping some would let a check of the whole folder pass wrongly.
    return files


def _read(file: Path, project: Path) -> Skill:
    """Loads a skill given by path. It may be untrusted, so it gets only a project skill's rights."""
    listed = any(file.is_relative_to(path.folder) for path in project_paths(project))
    boundary = project if listed else file.parent
    return parse_skill(read_skill_text(file, boundary), file, "project", boundary)
