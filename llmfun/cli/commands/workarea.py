"""Commands that act on a workarea with no model: `exec`, `shell`, `cp` and `undo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.options import ProjectOptions, SandboxOptions, SessionRef, grouped


@grouped
def execute(
    project: ProjectOptions,
    sandbox: SandboxOptions,
    command: Annotated[
        list[str], Argument(metavar="-- CMD...", help="A program and its arguments, or one line of shell.")
    ],
    timeout: Annotated[float, Option(metavar="SECONDS", help="Stop the command after this long.")] = 0,
) -> None:
    """Run a command on a throwaway copy of the project, and exit with its status."""
    import shlex

    from llmfun.cli.render import CommandPrinter, say
    from llmfun.sandbox.base import Command

    line = command[0] if len(command) == 1 else shlex.join(command)

    async def work() -> int:
        async with common.opened(project, sandbox) as app, app.throwaway() as workarea:
            result = await (await workarea.sandbox()).run(Command(line, timeout), CommandPrinter())
            hint = result.exit_code and app.catalog.toolchain_hint(result.stderr)
        if result.ending != "exited":
            say(f"The command was stopped: {result.ending.replace('_', ' ')}.")
        if hint:
            say(hint)
        return result.exit_code

    raise typer.Exit(common.run(work()))


@grouped
def shell(project: ProjectOptions, sandbox: SandboxOptions, session: SessionRef = None) -> None:
    """Open a terminal in the workarea. What you change there joins the diff."""
    from llmfun.errors import UsageError
    from llmfun.sandbox.client.terminal import run_terminal

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "A shell needs a terminal. To run one command without one, use `llmfun exec -- CMD`."
        )

    async def work() -> int:
        async with (
            common.opened(project, sandbox) as app,
            app.open_session(app.choose_session(session)) as runner,
        ):
            started = await runner.workarea.sandbox()
            try:
                return await run_terminal(started)
            finally:
                await runner.workarea.checkpoint()

    raise typer.Exit(common.run(work()))


@grouped
def cp(
    project: ProjectOptions,
    sandbox: SandboxOptions,
    path: Annotated[str, Argument(help="A file or folder in the workarea.")],
    destination: Annotated[str, Argument(metavar="DEST", help="Where to put it.")],
    session: SessionRef = None,
    force: Annotated[bool, Option("--force", help="Replace files that are there already.")] = False,
) -> None:
    """Copy build output, or anything else that the diff leaves out, from the workarea."""
    from llmfun.changes.render import counted, note_lines
    from llmfun.cli.render import say
    from llmfun.workarea.export import copy_out

    target = Path(destination)
    if destination.endswith("/") and not target.is_dir():
        target /= Path(path).name

    async def work() -> None:
        async with (
            common.opened(project, sandbox) as app,
            app.open_session(app.sessions.find(session), activate=False) as runner,
        ):
            copied = await copy_out(runner.workarea, path, target, overwrite=force)
        for line in note_lines(copied):
            say(line.text)
        say(f"Copied {counted(len(copied.files), 'file')} to {destination}.")

    common.run(work())


@grouped
def undo(project: ProjectOptions, session: SessionRef = None) -> None:
    """Take back the last turn: its edits and its messages. Repeat to go further."""
    from llmfun.changes.render import counted
    from llmfun.cli.render import say

    async def work() -> None:
        async with (
            common.opened(project) as app,
            app.open_session(app.sessions.find(session), activate=False) as runner,
        ):
            turn = await runner.undo()
            count = len(runner.changes.changed_paths())
        say(f"Undid turn {turn}. `llmfun diff` now shows {counted(count, 'changed file')}.")

    common.run(work())
