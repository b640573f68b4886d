"""Finds skills: the folders to look in, and a bounded search of each."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from llmfun.config.resources import RESOURCES, user_config_dir, user_data_dir
from llmfun.config.schema import Config
from llmfun.config.trust import PROJECT_SKILL_FOLDERS
from llmfun.errors import ConfigError, UnsafeFile
from llmfun.project.secrets import Withheld
from llmfun.skills.skill import Skill, Source, has_front_matter, is_skill_file, parse_skill, read_skill_text

MAX_DEPTH = 5
MAX_ENTRIES = 2000
MAX_PROJECT_TEXT = 4 << 20  # Total size of a project folder's SKILL.md files, which every start reads.
NOISE = frozenset({".git", ".venv", "node_modules", "__pycache__", "__MACOSX", ".DS_Store"})


@dataclass(frozen=True)
class SearchPath:
    folder: Path
    source: Source
    project: Path | None = None


def own_paths(config: Config) -> list[SearchPath]:
    """Returns the search paths outside the project, highest priority first."""
    user, system = config.skill_paths_user, config.skill_paths_system
    if user is None:
        user = (user_config_dir() / "skills", *(Path.home() / folder for folder in PROJECT_SKILL_FOLDERS))
    if system is None:
        system = (user_data_dir() / "skills", platformdirs.site_data_path("llmfun") / "skills")
    return [
        *(SearchPath(folder, "user") for folder in user),
        *(SearchPath(folder, "system") for folder in system if folder != RESOURCES / "skills"),
        SearchPath(RESOURCES / "skills", "built-in"),
    ]


def project_paths(project: Path) -> list[SearchPath]:
    return [SearchPath(project / folder, "project", project) for folder in PROJECT_SKILL_FOLDERS]


def search(path: SearchPath, config: Config) -> Iterator[Skill | ConfigError]:
    """Yields each skill under a folder, shallowest first and then by name, or the reason it cannot load."""
    characters = 0
    withheld = Withheld(path.project, config) if path.project else None
    for found in skill_files(path.folder, path.project):
        if path.project and characters > MAX_PROJECT_TEXT:
            yield ConfigError(
                f"{path.folder}: the search for skills stops after {MAX_PROJECT_TEXT >> 20} MiB."
            )
            return
        try:
            if isinstance(found, ConfigError):
                raise found
            if withheld:
                withheld.check(found)
            text = read_skill_text(found, path.project)
            characters += len(text)
            if is_skill_file(found.name) or has_front_matter(text):
                yield parse_skill(text, found, path.source, path.project)
        except ConfigError as error:
            yield error
        except UnsafeFile as error:
            yield ConfigError(f"{found}: {error}")


def skill_files(top: Path, project: Path | None = None) -> Iterator[Path | ConfigError]:
    """Yields each SKILL.md under `top`, at any grouping depth, and the loose Markdown files at the top."""
    pending = deque([(top, 0)] if os.path.isdir(top) else [])
    seen: set[str] = set()
    budget = MAX_ENTRIES
    while pending:
        folder, depth = pending.popleft()
        try:
            entries = _entries(folder, project, seen)
        except ConfigError as error:
            yield error
            continue
        if own := [Path(entry) for entry in entries if is_skill_file(entry.name)]:
            yield own[0]
            if depth:
                continue
        kept = entries[:budget]
        budget -= len(kept)
        if len(kept) < len(entries):
            yield ConfigError(f"{folder}: the search for skills stops after {MAX_ENTRIES:,} entries.")
        if not (depth or own):
            yield from (Path(entry) for entry in kept if entry.name.endswith(".md"))
        pending += [(Path(entry), depth + 1) for entry in kept if depth < MAX_DEPTH and os.path.isdir(entry)]


def _entries(folder: Path, project: Path | None, seen: set[str]) -> list[os.DirEntry[str]]:
    real = os.path.realpath(folder)
    if project and not Path(real).is_relative_to(os.path.realpath(project)):
        raise ConfigError(f"{folder} leads outside the project. Add its target to skillPathsUser instead.")
    if real in seen:
        return []
    seen.add(real)
    try:
        with os.scandir(folder) as entries:
            return sorted(
                (entry for entry in entries if entry.name not in NOISE), key=lambda entry: entry.name
            )
    except OSError as error:
        raise ConfigError(f"{folder} cannot be read: {error.strerror}.") from None
