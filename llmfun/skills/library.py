"""The skills that a run can use: resolves name clashes, and renders their part of the system prompt."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path

from llmfun import logs
from llmfun.config.prompts import Prompts
from llmfun.config.schema import Config
from llmfun.config.shapes import nearest
from llmfun.config.source import HOW_TO_TRUST_A_COMMIT
from llmfun.errors import ConfigError, UsageError
from llmfun.safefs import holds_home, lies_in
from llmfun.skills.discovery import SearchPath, own_paths, project_paths, search
from llmfun.skills.skill import MAX_DESCRIPTION, Skill, slug
from llmfun.text import size_of

_MAX_WARNINGS = 20
_TRUST = "Read it, then run `llmfun config trust`."

# Descriptions shrink through these lengths before any skill is left out.
_DESCRIPTION_LENGTHS = (MAX_DESCRIPTION, 400, 200, 100, 50, 0)
_BYTES_PER_TOKEN = 3


class Skills:
    def __init__(self, skills: Iterable[Skill], config: Config, warnings: Sequence[str] = ()) -> None:
        """Takes skills with distinct names, the most important first."""
        self._skills = {skill.name: skill for skill in skills}
        self._config = config
        self.warnings = tuple(warnings)

    @classmethod
    def discover(
        cls, config: Config, project_root: Path, *, trusted: bool, use_project_files: bool
    ) -> "Skills":
        """Loads every skill. A broken one is skipped with a warning; an untrusted project's rank last."""
        if config.disable_skills:
            return cls((), config)
        own = [owned(path, project_root) for path in own_paths(config)]
        project = project_paths(project_root) if use_project_files else []
        project = [path for path in project if all(path.folder != other.folder for other in own)]
        skills, warnings = _choose([*project, *own] if trusted else [*own, *project], config, trusted)
        for warning in warnings[:_MAX_WARNINGS]:
            logs.warning(warning)
        if len(warnings) > _MAX_WARNINGS:
            logs.warning("More skills have problems. See `llmfun skills validate`.")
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

    def prompt(self, budget_tokens: int, unsuited: Collection[str] | None = None) -> str:
        """Renders always-apply bodies, then a list of the rest. The text is stable, for the prompt cache.

        Given the built-in skills that are `unsuited` to the project, it omits those and only names the rest.
        """
        skills = list(self._skills.values())  # The last are dropped first when the budget runs out.
        cap = min(self._config.max_always_apply_tokens or budget_tokens, budget_tokens)
        applied = _always_applied(skills, cap)
        rest = [skill for skill in skills if skill.listed and skill.name not in applied]
        room = budget_tokens - sum(_tokens(block + "\n\n") for block in applied.values())
        described = [skill for skill in rest if unsuited is None or skill.source != "built-in"]
        named = {skill.name for skill in rest} - {skill.name for skill in described} - set(unsuited or ())
        manifest = _manifest(described, self._config, room)
        names = sorted(named)[: max(self._config.max_manifest_skills - len(described), 0)]
        line = Prompts(self._config.prompt_dir).render("SKILLS_BUILT_IN.md", names=", ".join(names))
        fits = names and _tokens(f"{manifest}\n\n{line}") <= room
        return "\n\n".join(filter(None, [*applied.values(), manifest, line if fits else ""]))


def owned(path: SearchPath, project: Path) -> SearchPath:
    """Marks a search path inside the project as the project's, even when a setting names it."""
    inside = path.source != "built-in" and not holds_home(project)
    if inside and os.path.isdir(path.folder) and lies_in(project, path.folder):
        return SearchPath(path.folder, "project", project)
    return path


def _choose(paths: Sequence[SearchPath], config: Config, trusted: bool) -> tuple[list[Skill], list[str]]:
    chosen: dict[str, Skill] = {}
    warnings: list[str | None] = []
    advice = HOW_TO_TRUST_A_COMMIT if config.instructions_from else _TRUST
    unique = {os.path.realpath(path.folder): path for path in reversed(paths)}.values()
    ranked = [path for path in paths if path in unique]
    if not trusted:
        ranked.sort(key=lambda path: path.source == "project")
    for found in (found for path in ranked for found in search(path, config)):
        if isinstance(found, ConfigError):
            warnings.append(f"A skill was skipped: {found}")
        elif found.name in chosen:
            warnings.append(_clash(chosen[found.name], found, advice))
        else:
            chosen[found.name] = skill = found if trusted else _without_privilege(found, advice)
            warnings.append(skill.warning)
    return list(chosen.values()), list(dict.fromkeys(filter(None, warnings)))


def _without_privilege(skill: Skill, advice: str) -> Skill:
    if skill.source != "project" or not skill.always_apply:
        return skill
    warning = f"{skill.file} is listed but not always applied, as the project is not trusted. {advice}"
    return replace(skill, always_apply=False, warning=warning)


def _clash(winner: Skill, loser: Skill, advice: str) -> str | None:
    """Returns a warning about two skills of one name, or None for copies and for the user's overrides."""
    if (winner.description, winner.body) == (loser.description, loser.body):
        return None
    if winner.source == loser.source or winner.source == "project":
        return f"{winner.file} is used as the skill {winner.name}, in place of {loser.file}."
    if loser.source == "project":
        reason = f"an untrusted project cannot replace the {winner.source} skill {winner.name}"
        return f"{loser.file} was skipped, as {reason}. {advice}"
    return None


def _always_applied(skills: Sequence[Skill], room: int) -> dict[str, str]:
    blocks: dict[str, str] = {}
    for skill in (skill for skill in skills if skill.always_apply):
        block = f'<skill name="{skill.name}">\n{skill.body}\n</skill>'
        tokens = _tokens(block + "\n\n")
        if tokens <= room:
            blocks[skill.name], room = block, room - tokens
        else:
            logs.warning(
                f"The skill {skill.name} is listed but not always applied: it takes {tokens:,} tokens, and "
                f"maxAlwaysApplyTokens and the model's window leave {room:,}. Shorten it."
            )
    return blocks


def _manifest(skills: Sequence[Skill], config: Config, room: int) -> str:
    shown = skills[: config.max_manifest_skills]
    heading = Prompts(config.prompt_dir).render("SKILLS.md")
    attempts = [(len(shown), length) for length in _DESCRIPTION_LENGTHS if shown]
    attempts += [(count, 0) for count in range(len(shown) - 1, 0, -1)]
    for count, length in attempts:
        lines = [_line(skill, length) for skill in sorted(shown[:count], key=lambda skill: skill.name)]
        lines += [f"({len(skills) - count} more are not listed.)"] if count < len(skills) else []
        text = "\n".join([heading, "<available_skills>", *lines, "</available_skills>"])
        if _tokens(text) <= room:
            return text
    return ""


def _line(skill: Skill, length: int) -> str:
    name = f"- {skill.name} (from the project)" if skill.source == "project" else f"- {skill.name}"
    text = skill.description if len(skill.description) <= length else skill.description[:length] + "…"
    return f"{name}: {escape(text, quote=False)}" if length else name


def _tokens(text: str) -> int:
    return -(-size_of(text) // _BYTES_PER_TOKEN)
