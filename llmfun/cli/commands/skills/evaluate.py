"""`llmfun skills test`: run skills' own test cases."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from llmfun.cli import common
from llmfun.cli.commands.skills.shared import Targets, chosen_skills, for_trials, under_flags
from llmfun.cli.options import Json, ProjectOptions, RunOptions
from llmfun.cli.render import ProgressPrinter, say
from llmfun.errors import ExitCode, UsageError
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.skills.cases import CaseResult

app = typer.Typer()


@app.command()
@common.command
async def test(
    project: ProjectOptions,
    flags: RunOptions,
    targets: Targets = None,
    only: Annotated[list[str] | None, Option("--case", metavar="NAME", help="Run only this case.")] = None,
    as_json: Json = False,
) -> int:
    """Run skills' own test cases, each in a workarea of its own. Exits 1 if any fails."""
    from llmfun.cli.skill_bench import case_opener
    from llmfun.skills.cases import choose_cases, run_case

    reason = "`skills test` judges each case by its own expectations"
    flags.refuse_check(reason)
    if flags.output_schema:
        raise UsageError(f"{reason}, and takes no --output-schema. Leave it out.")
    if flags.instructions_from:
        raise UsageError("`skills test` tries the skills that are on disk. Leave out --instructions-from.")
    invocation = for_trials(project, flags)
    cases = choose_cases(
        [under_flags(flags, skill) for skill in chosen_skills(targets or [], invocation)], only or ()
    )
    opener, results = case_opener(invocation, ProgressPrinter()), []
    for skill, file in cases:
        results.append(await run_case(skill, file, invocation.config, opener))
        if not as_json:
            print(printable(_describe_case(results[-1])))
    failed = sum(result.failure is not None for result in results)
    if as_json:
        common.print_json([{**asdict(result), "passed": result.failure is None} for result in results])
    say(f"{len(results) - failed} passed, {failed} failed.")
    return ExitCode.FAILED if failed else ExitCode.FINISHED


def _describe_case(result: "CaseResult") -> str:
    heading = f"{'FAIL' if result.failure else 'PASS'} {result.skill}/{result.case} ({result.seconds:.1f} s)"
    return f"{heading}\n{textwrap.indent(result.failure, '    ')}" if result.failure else heading
