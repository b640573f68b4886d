"""`llmfun review`: reviews HEAD against its merge base, and changes nothing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from llmfun.cli import common, stopping
from llmfun.cli.options import ProjectOptions, RunOptions, SettingOptions, TaskOptions
from llmfun.cli.progress import ProgressPrinter, print_result
from llmfun.cli.render import say
from llmfun.errors import UsageError
from llmfun.events import Result


@dataclass(frozen=True)
class _ReviewSettings(SettingOptions):
    run: RunOptions
    base: str
    fail_on: str | None

    def settings(self) -> dict[str, object]:
        # The tip, and not the merge base: a branch's author chooses which old commit that is.
        instructions = self.run.instructions_from or self.base
        return self.run.settings() | {"instructionsFrom": instructions, "review.failOn": self.fail_on}


@common.hiding("check", "protect", "allow_test_changes", "attempts", "receipt")
@common.hiding("verify", "in_place", "expose", "output_schema", "mcp_config")
@common.command
def review(
    project: ProjectOptions,
    run: RunOptions,
    files: TaskOptions,
    base: Annotated[
        str, Option(metavar="REF", help="The branch that HEAD is meant for, such as origin/main.")
    ],
    format: Annotated[
        Literal["text", "json", "sarif", "markdown"],
        Option(help="How to print the review."),
    ] = "text",
    fail_on: Annotated[
        Literal["low", "medium", "high", "critical"] | None,
        Option(metavar="low|medium|high|critical", help="Exit 1 if a finding is at least this severe."),
    ] = None,
    prompt: Annotated[
        str | None,
        Option("-p", "--prompt", metavar="TEXT", help="More guidance. With -, read standard input."),
    ] = None,
) -> int:
    """Review the commits that HEAD adds to a base. It changes nothing."""
    from llmfun.agent.spec import Outcome
    from llmfun.ci.out import OutFolder
    from llmfun.ci.reports import render
    from llmfun.ci.review.branch import Commits
    from llmfun.ci.review.run import ReviewRun
    from llmfun.cli.task_input import read_inputs, read_task, warn_of_unread_stdin

    out = OutFolder(files.out, (project.workarea or Path()).resolve()) if files.out else None
    config = None
    try:
        if out:
            out.begin()
        _refuse_unfit(run, base)
        invocation = common.load(project, _ReviewSettings(run, base, fail_on))
        config, commits = invocation.config, Commits.find(invocation.project, base)
        guidance, inputs = read_task(prompt, files, invocation) or "", read_inputs(files, invocation)
        warn_of_unread_stdin()
        outputs = out.files if out else ()
        work = ReviewRun(
            invocation, commits, ProgressPrinter(), stopping.on_stop_signal, guidance, inputs, outputs
        )
        found, result = work.run()
    except Exception as error:
        outcome = Outcome.of_error(error)
        result = Result(outcome.status, outcome.exit_code, error=outcome.error)
        if out:
            out.write_run(result, config)
    else:
        try:
            print(render(found, format), end="")
        finally:  # A review is paid for, so the loss of one output must not cost the other.
            if out:
                out.write_review(found, result, config)
        print_result(replace(result, answer=""), quiet=False, applied=True)
    if result.error:
        say(f"error: {result.error}")
    return int(result.exit_code)


def _refuse_unfit(run: RunOptions, base: str) -> None:
    if not base.strip():
        raise UsageError("--base is blank. Give the branch that HEAD is meant for, such as origin/main.")
    run.refuse_check("A review makes no patch to check")
    for flag, given, reason in (
        ("--verify", run.verify, "A review makes no changes to verify"),
        ("--in-place", run.in_place, "A review always runs on copies of the two commits"),
        ("--expose", run.expose, "A review shows no port of the branch's code"),
        ("--mcp-config", run.mcp_config, "A review gives a stranger's branch no MCP server to steer"),
        ("--output-schema", run.output_schema, "A review has its own shape, which --format json prints"),
    ):
        if given:
            raise UsageError(f"{reason}. Leave out {flag}.")
