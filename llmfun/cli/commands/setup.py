"""`llmfun setup`: shows the project's setup plan, and carries it out to fill the cache."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions, SandboxOptions
from llmfun.cli.render import say
from llmfun.errors import ExitCode
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.setup.plan import SetupPlan, Sourced

_LABELS = {
    "environments": "Environment",
    "toolchains": "Toolchain",
    "packages": "Package",
    "services": "Service",
    "variables": "Variable",
    "programs": "PATH",
    "install": "Install",
    "build": "Build",
    "tests": "Test",
}
_INDENT = max(map(len, _LABELS.values())) + 2


@common.command
async def setup(
    project: ProjectOptions,
    sandbox: SandboxOptions,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    as_json: AsJson = False,
) -> int:
    """Show what the project needs and the file that says so, then install it into the cache."""
    from llmfun.setup.resolve import with_own_parts

    async with common.opened(project, replace(sandbox, setup=True)) as app:
        assert app.setup
        plan, failure = with_own_parts(*app.setup), None
        if not as_json:
            print(printable(_as_text(plan)))
        if not dry_run:
            async with app.throwaway(copied=True) as workarea:
                await workarea.sandbox()
            failure = workarea.any_setup_failure
    if as_json:
        common.print_json(_as_json(plan) | {"error": failure and str(failure)})
    elif not (dry_run or failure):
        say("Setup is done, and cached for later runs with --setup.")
    return ExitCode.FAILED if failure else ExitCode.FINISHED


def _value(item: "Sourced[Any]") -> str:
    return "=".join(item.value) if isinstance(item.value, tuple) else str(item.value)


def _as_text(plan: "SetupPlan") -> str:
    from llmfun.project.paths import shown

    # A value's further lines are indented, so that a project cannot pass one off as a row of the plan.
    rows = [
        f"{label:{_INDENT}}{_value(item)}  ({shown(item.source)})".replace("\n", "\n" + " " * (_INDENT + 2))
        for kind, label in _LABELS.items()
        for item in getattr(plan, kind)
    ]
    if not plan.tests:
        rows.append(f"{'Test':{_INDENT}}None was found. Give one with `llmfun check --setup -- CMD`.")
    return "\n".join(rows)


def _as_json(plan: "SetupPlan") -> dict[str, object]:
    parts = {
        kind: [{"value": _value(item), "source": item.source} for item in getattr(plan, kind)]
        for kind in (*_LABELS, "warnings")
    }
    return {"environment": parts.pop("environments")[0], **parts, "inputs": plan.inputs}
