"""`llmfun skills test` and `eval`: run skills' own test cases, and measure whether a skill helps."""

import asyncio
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from llmfun.cli import common, stopping
from llmfun.cli.commands.skills.shared import Targets, chosen_skills, for_trials, under_flags
from llmfun.cli.options import AsJson, ProjectOptions, RunOptions
from llmfun.cli.progress import ProgressPrinter
from llmfun.cli.render import say
from llmfun.errors import ExitCode, UsageError
from llmfun.events import Event, Progress
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.evals.evaluation import Options
    from llmfun.evals.summary import Evaluation
    from llmfun.evals.testing import CaseResult
    from llmfun.invocation import Invocation
    from llmfun.skills.skill import Skill

app = typer.Typer()

CaseNames = Annotated[list[str] | None, Option("--case", metavar="NAME", help="Run only this case.")]
JudgeModel = Annotated[
    str | None, Option(metavar="NAME", help="The model that grades expectations. Default: the run's.")
]
_REFUSED = (
    "check",
    "protect",
    "allow_test_changes",
    "attempts",
    "receipt",
    "output_schema",
    "instructions_from",
    "mcp_config",
)


@app.command()
@common.command
async def test(
    project: ProjectOptions,
    flags: RunOptions,
    targets: Targets = None,
    only: CaseNames = None,
    judge_model: JudgeModel = None,
    activity: Annotated[
        bool, Option("--activity", help="Show each case's changed files, packages and hosts.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Run skills' own test cases, each in a workarea of its own. Exits 1 if any fails."""
    from llmfun.evals.bench import Benches
    from llmfun.evals.testing import run_test
    from llmfun.skills.activity import CAVEAT
    from llmfun.skills.cases import choose_cases

    invocation = _load("test", project, flags)
    cases = choose_cases(
        [under_flags(flags, skill) for skill in chosen_skills(targets or [], invocation)], only or ()
    )
    results = []
    async with Benches(invocation, ProgressPrinter()) as benches:
        for skill, file in cases:
            results.append(await run_test(benches, skill, file, judge_model))
            if not as_json:
                print(printable(_describe_case(results[-1], activity)))
    failed = sum(result.failure is not None for result in results)
    if as_json:
        common.print_json([result.to_json() for result in results])
    elif activity:
        say(CAVEAT)
    say(f"{len(results) - failed} passed, {failed} failed.")
    return ExitCode.FAILED if failed else ExitCode.FINISHED


@app.command("eval")
@common.hiding(*_REFUSED, "in_place", "verify", "no_memory", "allow_host_environment", "expose")
@common.command
def evaluate(
    project: ProjectOptions,
    flags: RunOptions,
    target: Annotated[
        str | None, Argument(metavar="[NAME|PATH]", help="The skill. Default: the project's only one.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="DIR|REF", help="Compare with this version of the skill, not with none.")
    ] = None,
    no_baseline: Annotated[bool, Option("--no-baseline", help="Run with the skill only.")] = False,
    repeats: Annotated[
        int,
        Option(metavar="N", min=1, max=100, help="How often to run each case, with and without the skill."),
    ] = 3,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", metavar="N", min=1, max=64, help="Runs at once. Default: 4.")
    ] = None,
    cases: CaseNames = None,
    triggers: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Queries that should or should not load the skill. Default: its own."),
    ] = None,
    only: Annotated[
        Literal["cases", "triggers"] | None,
        Option(help="Run only the prompt cases, or only the trigger queries."),
    ] = None,
    preload: Annotated[
        bool, Option("--preload", help="Put the skill in the prompt, so that the model need not load it.")
    ] = False,
    judge_model: JudgeModel = None,
    threshold: Annotated[
        str | None, Option(metavar="RATE", help="Exit 1 below this pass rate, such as 0.8 or 80%.")
    ] = None,
    min_gain: Annotated[
        str | None,
        Option(metavar="RATE", help="Exit 1 unless the pass rate is this far above the baseline's."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write JSON, JUnit and an HTML page here.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Measure whether a skill helps: run its prompt cases with and without it, and its trigger queries."""
    from llmfun.evals.evaluation import Options
    from llmfun.evals.reports.folder import make_folder
    from llmfun.evals.summary import Gates

    clashes = {
        "--against and --no-baseline": against is not None and no_baseline,
        "--preload and trigger queries": preload and (triggers or only == "triggers"),
        "--case and --only triggers": cases and only == "triggers",
        "--triggers and --only cases": triggers and only == "cases",
    }
    if clash := next((names for names, is_given in clashes.items() if is_given), None):
        raise UsageError(f"{clash} cannot be used together. Leave one out.")
    if against == "":
        raise UsageError("--against is empty. Give it a folder or a commit, or leave it out.")
    if flags.verify or flags.expose:
        raise UsageError("`skills eval` takes no --verify or --expose. Give a case a `check` instead.")
    if flags.allow_host_environment:
        raise UsageError("An agent on the host could read the answers. Leave out --allow-host-environment.")
    gates = Gates(_rate(threshold, "--threshold", 0), _rate(min_gain, "--min-gain", -1))
    options = Options(
        repeats,
        jobs,
        against,
        not no_baseline,
        preload,
        judge_model,
        cases or (),
        triggers or (),
        only,
        gates,
    )
    invocation = _load("eval", project, flags)
    skill, *others = chosen_skills([] if target is None else [target], invocation)
    if others:
        raise UsageError(f"There are {len(others) + 1} skills, and `skills eval` takes one. Name it.")
    folder = out and make_folder(out, invocation.project.root)
    return stopping.run(_evaluate(invocation, under_flags(flags, skill), options, folder, as_json))


async def _evaluate(
    invocation: "Invocation", skill: "Skill", options: "Options", out: Path | None, as_json: bool
) -> int:
    from llmfun.evals.evaluation import prepare

    warnings, progress = ProgressPrinter(quiet=True), ProgressPrinter()

    def listener(event: Event) -> None:  # The steps of parallel runs would be a jumble.
        (progress if isinstance(event, Progress) else warnings)(event)

    async with prepare(invocation, skill, options, listener) as evaluator:
        evaluation = evaluator.evaluation
        say(f"Evaluating {skill.name} in {evaluation.planned:,} runs, {evaluator.at_once} at a time.")
        try:
            await evaluator.run(say)
        except asyncio.CancelledError:
            evaluation.stop("it was interrupted", ExitCode.INTERRUPTED)
            raise
        except Exception:
            evaluation.stop("llmfun failed", ExitCode.FAILED)
            raise
        finally:
            _report(evaluation, out, invocation.project.root, as_json)
    return evaluation.exit_code


def _report(evaluation: "Evaluation", out: Path | None, project: Path, as_json: bool) -> None:
    from llmfun.evals.reports.data import to_json
    from llmfun.evals.reports.folder import write_reports
    from llmfun.evals.reports.terminal import to_text
    from llmfun.evals.versions import REPORT_NAME

    try:
        if out:
            write_reports(evaluation, out, project)
            say(f"The runs are side by side in {out / REPORT_NAME}.html.")
    finally:
        common.print_json(to_json(evaluation)) if as_json else print(to_text(evaluation), flush=True)


def _load(name: str, project: ProjectOptions, flags: RunOptions) -> "Invocation":
    reason = f"`skills {name}` judges each case by its own expectations"
    flags.refuse_check(reason)
    if flags.output_schema:
        raise UsageError(f"{reason}, and takes no --output-schema. Leave it out.")
    if flags.instructions_from:
        raise UsageError(f"`skills {name}` tries the skills that are on disk. Leave out --instructions-from.")
    if flags.mcp_config:
        raise UsageError(f"`skills {name}` gives its runs no MCP server. Leave out --mcp-config.")
    return for_trials(project, flags)


def _rate(text: str | None, flag: str, least: float) -> float | None:
    if text is None:
        return None
    try:
        value = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        value = math.nan
    if not least <= value <= 1:
        raise UsageError(f"{flag} {text} is not a rate from {least:g} to 1. Write it as 0.8 or 80%.")
    return value


def _describe_case(result: "CaseResult", with_activity: bool) -> str:
    facts = f"{result.seconds:.1f} s{', model-judged' * result.is_model_judged}"
    heading = f"{'FAIL' if result.failure else 'PASS'} {result.skill}/{result.case} ({facts})"
    details = [result.failure or "", *(result.run.activity.lines() if with_activity else ())]
    return "\n".join([heading, *(textwrap.indent(text, "    ") for text in details if text)])
