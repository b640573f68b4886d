"""`llmfun skills list`, `new` and `validate`: see which skills there are, and start and check your own."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.commands.skills.shared import Targets, all_skills
from llmfun.cli.options import AsJson, ProjectOptions
from llmfun.errors import ExitCode
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.skills.skill import Skill

app = typer.Typer()


@app.command("list")
@common.command
def list_skills(project: ProjectOptions, as_json: AsJson = False) -> None:
    """List the skills that a run would have."""
    skills = all_skills(common.load(project)).all()
    if as_json:
        common.print_json([_described(skill) for skill in skills])
        return
    width = max((len(skill.name) for skill in skills), default=0)
    for skill in skills:
        text = "(always applied) " * skill.always_apply + skill.description
        print(printable(f"{skill.name:<{width}}  {skill.source:<8}  {textwrap.shorten(text, 90)}"))


@app.command()
@common.command
def new(
    project: ProjectOptions,
    name: Annotated[str, Argument(help="Lower-case letters, digits and hyphens.")],
    parent: Annotated[
        Path | None,
        Option("--dir", metavar="DIR", help="Where to put it. Default: the project's .agents/skills."),
    ] = None,
) -> None:
    """Start a skill, with a script and a test case."""
    from llmfun.config.trust import PROJECT_SKILL_FOLDERS
    from llmfun.safefs import locate
    from llmfun.skills.scaffold import create_skill

    named = parent is not None
    if parent is None:
        root = common.load(project).project.root
        parent = root / PROJECT_SKILL_FOLDERS[0]
        locate(parent, root)
    folder = create_skill(name, parent)
    target = folder if named else name
    print(printable(f"Made {folder}. Edit its SKILL.md, then run `llmfun skills test {target}`."))


@app.command()
@common.command
def validate(project: ProjectOptions, targets: Targets = None, as_json: AsJson = False) -> int:
    """Check skills against the Agent Skills standard. Exits 1 if any is invalid."""
    from llmfun.skills import validation
    from llmfun.skills.targets import find_targets

    invocation = common.load(project)
    found = find_targets(targets or (), invocation.project.root, lambda: all_skills(invocation))
    verdicts = [validation.validate(path, invocation.project.root) for path in found]
    if as_json:
        common.print_json([{**asdict(verdict), "valid": not verdict.errors} for verdict in verdicts])
    for verdict in () if as_json else verdicts:
        lines = [f"{'invalid' if verdict.errors else 'valid'}: {verdict.folder}"]
        lines += [f"  {error}" for error in verdict.errors] + [f"  advice: {text}" for text in verdict.advice]
        print(printable("\n".join(lines)))
    return ExitCode.FAILED if any(verdict.errors for verdict in verdicts) else ExitCode.FINISHED


def _described(skill: "Skill") -> dict[str, object]:
    return {
        "name": skill.name,
        "description": skill.description,
        "source": skill.source,
        "path": skill.folder or skill.file,
        "version": skill.version or None,
        "environment": skill.environment,
        "alwaysApply": skill.always_apply,
    }
