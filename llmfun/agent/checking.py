"""Judges an agent's work by `--check` and `--verify`, and words the rules and the outcome for the model."""

import asyncio
import re
from typing import TYPE_CHECKING

from llmfun.config.prompts import Prompts
from llmfun.errors import ExitCode, ToolError, UsageError
from llmfun.events import Verification, Verified, progress
from llmfun.project.paths import listed
from llmfun.sandbox.base import Command, succeeded
from llmfun.sandbox.commands import stopping_on_failure
from llmfun.text import cut_middle
from llmfun.tools.command_output import NO_OUTPUT, format_result, output_bytes
from llmfun.tools.registry import ToolContext

if TYPE_CHECKING:
    from llmfun.check.checker import Checker
    from llmfun.check.verdict import Verdict

_MAX_FAILURES_TOLD = 20
_BASE_OUTPUT_BYTES = 1500
_NO_FAILURE = re.compile(r"^(?:\S+ )?[.sx]+ +\[ *\d+%\]\n", re.MULTILINE)  # A line of pytest's progress.


def check_rules(checker: "Checker | None", prompts: Prompts) -> str:
    if not checker:
        return ""
    settings = checker.settings
    sentences = (
        prompts.render("check/rules.md", command=checker.command),
        prompts.render("check/tests_open.md" if settings.allow_test_changes else "check/tests_protected.md"),
        prompts.render("check/patterns.md", patterns=", ".join(settings.protect)) if settings.protect else "",
    )
    return " ".join(filter(None, sentences))


def failures_on_base(checker: "Checker", prompts: Prompts) -> str:
    """Returns what fails without the patch. It is empty if nothing does, or that is not known yet."""
    if not (before := checker.before) or before.passed:
        return ""
    if before.report.failures:
        return prompts.render(
            "check/failed_before.md", tests=listed(before.report.failures, _MAX_FAILURES_TOLD)
        )
    return prompts.render("check/red_before.md", output=_for_model(before.output, _BASE_OUTPUT_BYTES))


def _for_model(output: str, room: int) -> str:
    return cut_middle(_NO_FAILURE.sub("", output), room) if output.strip() else NO_OUTPUT


async def judge_work(checker: "Checker", context: ToolContext) -> "Verdict":
    """Judges all that the agent's workarea would deliver now.

    Raises `UsageError` if the command lacks something that only the user can supply.
    """
    from llmfun.check.startup import missing_further_on

    await context.workarea.checkpoint()
    await checker.require_start()
    edits = await asyncio.to_thread(checker.patch_of, context.workarea)
    verdict = await checker.judge(edits, emit=context.emit)
    if missing := await asyncio.to_thread(missing_further_on, verdict, context.workarea):
        raise UsageError(
            f"The check `{verdict.command}` gets further with the changes, but cannot finish. {missing} "
            "The work so far is kept."
        )
    return verdict


async def feedback(verdict: "Verdict", context: ToolContext, prompts: Prompts) -> str:
    """Explains a red verdict. It may run the command in the agent's workarea, to find the cause."""
    from llmfun.check.causes import likely_causes

    run = verdict.deciding_run
    notes = [verdict.problem]
    if run is verdict.protected:
        notes.append(prompts.render("check/second_run.md"))
    if old := [name for name in run.report.failures if name in verdict.before.report.failures]:
        notes.append(prompts.render("check/failed_before.md", tests=listed(old, _MAX_FAILURES_TOLD)))
    if causes := await likely_causes(verdict, context.workarea):
        notes.append(prompts.render("check/only_there.md", causes=" ".join(causes)))
    output = _for_model(run.setup_error or run.output, context.result_bytes)
    return prompts.render("check/failed.md", command=verdict.command, notes=" ".join(notes), output=output)


async def verify(line: str, context: ToolContext) -> Verification:
    """Runs `--verify` in the agent's own sandbox. Only a command that exits by itself, with 0, passes."""
    sandbox = await context.workarea.sandbox()
    with progress(context.emit, "Verifying", f"$ {line}"):
        try:
            result = await sandbox.run(Command(stopping_on_failure(line), max_output=output_bytes(context)))
        except ToolError as error:
            check = Verification(line, False, ExitCode.FAILED, str(error))
        else:
            output = format_result(result, context.result_bytes)
            check = Verification(line, succeeded(result), result.exit_code, output)
    context.emit(Verified(check))
    return check
