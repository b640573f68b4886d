"""`llmfun skills run`: try one of a skill's scripts in a throwaway workarea."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from llmfun.cli import common, stopping
from llmfun.cli.commands.skills.shared import chosen_skills, for_trials, under_flags
from llmfun.cli.options import ProjectOptions, SandboxOptions
from llmfun.cli.progress import ProgressPrinter
from llmfun.cli.render import CommandPrinter, say
from llmfun.errors import ExitCode, LlmfunError, UsageError

if TYPE_CHECKING:
    from llmfun.skills.trial import Trial

app = typer.Typer()


@app.command(context_settings={"ignore_unknown_options": True})
@common.command
def run(
    project: ProjectOptions,
    sandbox: SandboxOptions,
    target: Annotated[str, Argument(metavar="NAME|PATH", help="The skill.")],
    script: Annotated[str, Argument(metavar="SCRIPT", help="One of its scripts.")],
    args: Annotated[
        list[str] | None,
        Argument(
            metavar="[ARGS]...", help="The script's arguments. Put -- first if any is also a flag here."
        ),
    ] = None,
    source: Annotated[
        Path | None,
        Option("--input", metavar="DIR", help="Fill the workarea from here, not from the project."),
    ] = None,
    packages: Annotated[
        list[str] | None,
        Option(
            "--with", metavar="PACKAGE", help="Also install this Python or Node.js package for the script."
        ),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Copy the new and changed files here.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Stop the script after this long; 0 is no limit.")
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Run again whenever the skill or --input changes.")
    ] = False,
) -> int:
    """Run a skill's script in a throwaway workarea, and exit with its status."""
    from llmfun.evals.bench import open_bench
    from llmfun.skills.scripts import ScriptCall
    from llmfun.skills.skill import reread
    from llmfun.skills.trial import check_folders, try_script
    from llmfun.skills.watch import edits

    invocation = for_trials(project, sandbox)
    check_folders(source or invocation.project.root, out, invocation.project.root)
    skill, *others = chosen_skills([target], invocation)
    if others:
        raise UsageError(f"{target} holds {len(others) + 1} skills. Name one of them.")
    call = ScriptCall(script, args or (), timeout, packages=packages or ())

    async def once() -> int:
        async with open_bench(invocation, ProgressPrinter(), out, source) as bench:
            trial = await try_script(
                under_flags(sandbox, reread(skill)), call, bench, out, CommandPrinter(is_data=True)
            )
        say(_describe_trial(trial, out))
        return trial.result.exit_code

    async def repeatedly() -> int:
        watched = [skill.folder or skill.file, *([source] if source else [])]
        async for _ in edits(watched, ignored=[invocation.project.data_dir, *([out] if out else [])]):
            try:
                await once()
            except LlmfunError as error:
                say(f"error: {error}")
            say("Watching for changes. Ctrl-C stops.")
        return ExitCode.FINISHED

    return stopping.run(repeatedly() if watch else once())


def _describe_trial(trial: "Trial", out: Path | None) -> str:
    result = trial.result
    ending = "" if result.ending == "exited" else f" ({result.ending.replace('_', ' ')})"
    status = f"Exit status {result.exit_code}{ending} after {result.seconds:.1f} s."
    is_copied = out and {"added", "modified"} & {*trial.activity.files.values()}
    copied = [f"The added and modified files were copied to {out}."] if is_copied else []
    return "\n".join([*result.notes, status, *copied, *trial.activity.lines()])
