"""What the `llmfun skills` commands share: finding the named skills, and the settings for trying them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from llmfun.cli import common
from llmfun.cli.options import ProjectOptions, SandboxOptions
from llmfun.errors import UsageError

if TYPE_CHECKING:
    from llmfun.invocation import Invocation
    from llmfun.skills.library import Skills
    from llmfun.skills.skill import Skill

Targets = Annotated[
    list[str] | None,
    Argument(metavar="[NAME|PATH]...", help="Skills, or folders of them. Default: the project's."),
]


def all_skills(invocation: "Invocation") -> "Skills":
    from llmfun.app import App

    return App(invocation).skills


def chosen_skills(targets: list[str], invocation: "Invocation") -> list["Skill"]:
    from llmfun.skills.targets import load_targets

    return load_targets(targets, invocation.project.root, lambda: all_skills(invocation))


def for_trials(project: ProjectOptions, flags: SandboxOptions) -> "Invocation":
    """Loads the settings for trying a skill: always on a copy of the project, and with memory off."""
    if flags.in_place:
        raise UsageError(
            "Skills are tried on a throwaway copy. Leave out --in-place; --out keeps the results."
        )
    invocation = common.load(project, flags)
    config = invocation.config.with_section("sandbox_config", in_place=False)
    return invocation.with_config(config.model_copy(update={"no_memory": True}))


def under_flags(flags: SandboxOptions, skill: "Skill") -> "Skill":
    """Drops the environment that the skill names if `--env` or `--image` was given."""
    return replace(skill, environment=None) if flags.env or flags.image else skill
