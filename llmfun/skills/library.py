"""All the skills that a run can use, with clashes of name settled."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from llmfun.config.schema import Config
from llmfun.config.shapes import nearest
from llmfun.errors import ConfigError, UsageError
from llmfun.safefs import lies_in
from llmfun.skills.discovery import SearchPath, own_paths, project_paths, search
from llmfun.skills.manifest import render_prompt
from llmfun.skills.skill import Skill, slug

_MAX_WARNINGS = 20
_TRUST = "Read it, then run `llmfun config trust`."


class Skills:
    def __init__(self, skills: Iterable[Skill], config: Config, warnings: Sequence[str] = ()) -> None:
        """`skills` come most important first, and have distinct names."""
        self._skills = {skill.name: skill for skill in skills}
        self._config = config
        self.warnings = tuple(warnings)

    @classmethod
    def discover(
        cls, config: Config, project_root: Path, *, trusted: bool, use_project_files: bool
    ) -> "Skills":
        """A broken skill costs one logged warning. An untrusted project's skills rank last."""
        if config.disable_skills:
            return cls((), config)
        own = [_owned(path, project_root) for path in own_paths(config)]
        project = project_paths(project_root) if use_project_files else []
        project = [path for path in project if all(path.folder != other.folder for other in own)]
        skills, warnings = _choose([*project, *own] if trusted else [*own, *project], config, trusted)
        for warning in warnings[:_MAX_WARNINGS]:
            structlog.get_logger().warning(warning)
        if len(warnings) > _MAX_WARNINGS:
            structlog.get_logger().warning("More skills have problems. See `llmfun skills validate`.")
        return cls(skills, config, warnings)

    def all(self) -> list[Skill]:
        return sorted(self._skills.values(), key=lambda skill: skill.name)

    def get(self, name: str) -> Skill:
        if skill := self._skills.get(slug(name)):
            return skill
        close = nearest(name, self._skills)
        names = ", ".join(sorted(self._skills)[: self._config.max_manifest_skills]) or "none"
        guess = f" Did you mean {close}?" if close else ""
        raise UsageError(f"There is no skill named {name}.{guess} The skills are: {names}.")

    def including(self, skill: Skill) -> "Skills":
        others = [other for other in self._skills.values() if other.name != skill.name]
        return Skills([skill, *others], self._config, self.warnings)

    def prompt(self, budget_tokens: int) -> str:
        """Always-apply bodies and the manifest. The same skills give the same text, for the prompt cache."""
        return render_prompt(list(self._skills.values()), self._config, budget_tokens)


def _owned(path: SearchPath, project: Path) -> SearchPath:
    """A folder in the project is the project's, even when a setting names it."""
    inside = path.source != "built-in" and not Path.home().is_relative_to(project)
    if inside and os.path.isdir(path.folder) and lies_in(project, path.folder):
        return SearchPath(path.folder, "project", project)
    return path


def _choose(paths: Sequence[SearchPath], config: Config, trusted: bool) -> tuple[list[Skill], list[str]]:
    chosen: dict[str, Skill] = {}
    warnings: list[str | None] = []
    unique = {os.path.realpath(path.folder): path for path in reversed(paths)}.values()
    ranked = [path for path in paths if path in unique]
    if not trusted:
        ranked.sort(key=lambda path: path.source == "project")
    for found in (found for path in ranked for found in search(path, config)):
        if isinstance(found, ConfigError):
            warnings.append(f"A skill was skipped: {found}")
        elif found.name in chosen:
            warnings.append(_clash(chosen[found.name], found))
        else:
            chosen[found.name] = skill = found if trusted else _without_privilege(found)
            warnings.append(skill.warning)
    return list(chosen.values()), list(dict.fromkeys(filter(None, warnings)))


def _without_privilege(skill: Skill) -> Skill:
    if skill.source != "project" or not skill.always_apply:
        return skill
    warning = f"{skill.file} is listed but not always applied, as the project is not trusted. {_TRUST}"
    return replace(skill, always_apply=False, warning=warning)


def _clash(winner: Skill, loser: Skill) -> str | None:
    """Copies of one skill, and the user's own replacement of a shipped one, need no word."""
    if (winner.description, winner.body) == (loser.description, loser.body):
        return None
    if winner.source == loser.source or winner.source == "project":
        return f"{winner.file} is used as the skill {winner.name}, in place of {loser.file}."
    if loser.source == "project":
        reason = f"an untrusted project cannot replace the {winner.source} skill {winner.name}"
        return f"{loser.file} was skipped, as {reason}. {_TRUST}"
    return None
