"""`llmfun check`: runs the project's tests in a clean workarea, with no model."""

import asyncio
import shlex
from contextlib import AbstractAsyncContextManager, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.options import AsJson, CheckOptions, ProjectOptions
from llmfun.cli.render import CommandPrinter, say
from llmfun.errors import ExitCode, UsageError
from llmfun.project.paths import listed, shown

if TYPE_CHECKING:
    from llmfun.app import App
    from llmfun.changes.snapshot import Edits
    from llmfun.check.checker import Checker
    from llmfun.check.receipt import Receipt
    from llmfun.events import Check
    from llmfun.workarea.base import Workarea


@common.command
async def check(
    project: ProjectOptions,
    sandbox: CheckOptions,
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- CMD...]", help="A program and its arguments, or one line of shell."),
    ] = None,
    session: Annotated[
        str | None, Option(metavar="REF", help="Add a chat session's unapplied changes to the project.")
    ] = None,
    patch: Annotated[
        Path | None, Option(metavar="FILE", help="Add a patch to the project. With -, standard input.")
    ] = None,
    receipt: Annotated[
        Path | None, Option(metavar="FILE", help="Repeat a receipt's check. With -, standard input.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Run the project's tests, or a command, in a clean workarea. Exit 0 if they pass, and 1 if not."""
    from llmfun.check.changes import read_input, read_patch, require_fit
    from llmfun.check.receipt import MAX_RECEIPT_BYTES, parse_receipt

    sources = {"--session": session, "--patch": patch, "--receipt": receipt}
    if len(given := [flag for flag, value in sources.items() if value is not None]) > 1:
        raise UsageError(f"{' and '.join(given)} cannot be used together. Give only one.")
    if sandbox.in_place:
        raise UsageError("A check always runs on a clean copy of the project. Leave out --in-place.")
    data = read_patch(patch) if patch else None
    saved = read_input(receipt, "receipt", MAX_RECEIPT_BYTES) if receipt else b""
    recorded = parse_receipt(saved, receipt) if receipt else None
    async with common.opened(project, sandbox) as app, app.throwaway(copied=True) as workarea:
        line = await asyncio.to_thread(_command, app, command, recorded)
        await workarea.begin_turn(0)
        edits: Edits = {}
        if session is not None:
            edits = await asyncio.to_thread(_session_edits, app, session)
        elif data is not None:
            edits = await _patch_edits(app, data)
        elif recorded:
            edits = await _receipt_edits(app, workarea, recorded, saved)
            say(f"Your command: {shown(line)}" if command else f"The receipt's command: {shown(line)}")
        await asyncio.to_thread(require_fit, edits, workarea.changes)
        result = await _judge(app.checker(line, workarea), edits, as_json=as_json)
        if not result.passed:
            if recorded and (lacking := _lacking_flags(app, recorded)):
                say(lacking)
            elif not app.setup and (hint := app.catalog.toolchain_hint(result.output)):
                say(hint)
    if as_json:
        common.print_json(result.to_json())
    return ExitCode.FINISHED if result.passed else ExitCode.FAILED


async def _judge(checker: "Checker", edits: "Edits", *, as_json: bool) -> "Check":
    printer = CommandPrinter()
    if edits:
        say(f"The patch changes {listed(sorted(edits))}.")
        say("The output below is with the patch. A run without it goes on beside that, and is not shown.")
    elif "check_timeout" not in checker.settings.model_fields_set:  # One run, which the user is watching.
        checker.settings = checker.settings.model_copy(update={"check_timeout": 0})
    try:
        verdict = await checker.judge(
            edits, on_output=lambda stream, output: printer("stderr" if as_json else stream, output)
        )
    finally:
        await checker.close()
    if verdict.protected is verdict.before and not verdict.passed:  # It was not streamed.
        say(f"That leaves nothing of the patch. The output without it:\n{verdict.before.output}")
    elif edits and verdict.passed and verdict.before.passed:
        say("The command passes without the patch too.")
    elif edits and not (verdict.delivered.passed or verdict.before.passed):
        say("The command fails without the patch too.")
    return verdict.summary()


def _command(app: "App", words: list[str] | None, receipt: "Receipt | None") -> str:
    if words:
        if not "".join(words).strip():
            raise UsageError("The command is blank. Give one after --, or none for the detected one.")
        return words[0] if len(words) == 1 else shlex.join(words)
    if receipt:
        return receipt.check.command
    if not (line := app.check.default_command()):
        raise UsageError("No test command was found in the project. Give one: `llmfun check -- CMD`.")
    return line


def _session_edits(app: "App", reference: str) -> "Edits":
    from llmfun.changes.changeset import ChangeSet
    from llmfun.check.changes import edits_of_session

    session = app.sessions.find(reference)
    with closing(ChangeSet(app.project, session.workarea_dir, app.config)) as changes:
        common.recover_killed_agents(session, changes)
        edits = edits_of_session(changes)
    if not edits:
        say(f"The chat session {session.id} has no unapplied changes, so the project is checked as it is.")
    return edits


async def _patch_edits(app: "App", patch: bytes) -> "Edits":
    from llmfun.check.changes import edits_of_patch

    async with _copy_with_git(app) as copy:
        return await edits_of_patch(patch, copy, app.bus.emit)


async def _receipt_edits(app: "App", workarea: "Workarea", receipt: "Receipt", saved: bytes) -> "Edits":
    from llmfun.check.changes import base_of_receipt, edits_of_receipt

    tree = await base_of_receipt(receipt, saved, workarea)
    say("The project's files match the receipt's base.")
    if lacking := _lacking_flags(app, receipt):
        say(f"warning: {lacking}")
    async with _copy_with_git(app) as copy:
        return await edits_of_receipt(receipt, tree, copy, app.bus.emit)


def _lacking_flags(app: "App", receipt: "Receipt") -> str:
    from llmfun.check.receipt import Flags

    flags = receipt.flags.beyond(Flags.of(app.config))
    return flags and f"The receipt was made with flags that this check lacks. Add those you trust: {flags}"


def _copy_with_git(app: "App") -> "AbstractAsyncContextManager[Workarea]":
    from llmfun.environments.environment import Setup

    # The run's own image may have no git.
    chosen = app.offered.get("base") if app.offered.default.is_confined else app.offered.default
    return app.plain_copy(replace(chosen, setup=Setup(), services=()))
