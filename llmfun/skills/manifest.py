"""The skills' share of the system prompt: always-apply bodies, then a list of the rest, within a budget."""

from collections.abc import Sequence
from html import escape

import structlog

from llmfun.config.prompts import Prompts
from llmfun.config.schema import Config
from llmfun.skills.skill import MAX_DESCRIPTION, Skill

# Descriptions shrink through these lengths before any skill is left out.
_DESCRIPTION_LENGTHS = (MAX_DESCRIPTION, 400, 200, 100, 50, 0)
_BYTES_PER_TOKEN = 3


def render_prompt(skills: Sequence[Skill], config: Config, budget_tokens: int) -> str:
    """`skills` come most important first: the last are the first to go."""
    cap = min(config.max_always_apply_tokens or budget_tokens, budget_tokens)
    applied = _always_applied(skills, cap)
    rest = [skill for skill in skills if skill.listed and skill.name not in applied]
    room = budget_tokens - sum(_tokens(block + "\n\n") for block in applied.values())
    return "\n\n".join(filter(None, [*applied.values(), _manifest(rest, config, room)]))


def _always_applied(skills: Sequence[Skill], room: int) -> dict[str, str]:
    blocks: dict[str, str] = {}
    for skill in (skill for skill in skills if skill.always_apply):
        block = f'<skill name="{skill.name}">\n{skill.body}\n</skill>'
        tokens = _tokens(block + "\n\n")
        if tokens <= room:
            blocks[skill.name], room = block, room - tokens
        else:
            structlog.get_logger().warning(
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
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)
