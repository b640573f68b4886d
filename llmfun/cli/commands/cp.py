"""`llmfun cp`: copies files out of a chat session's workarea."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.options import ProjectOptions, SandboxOptions, SessionRef
from llmfun.cli.render import say
from llmfun.text import counted


@common.command
async def cp(
    project: ProjectOptions,
    sandbox: SandboxOptions,
    path: Annotated[str, Argument(help="A file or folder in the workarea.")],
    destination: Annotated[str, Argument(metavar="DEST", help="Where to put it.")],
    session: SessionRef = None,
    force: Annotated[bool, Option("--force", help="Replace files that are there already.")] = False,
) -> None:
    """Copy build output, or anything else that the diff leaves out, from the workarea."""
    from llmfun.changes.reviewing.render import note_lines
    from llmfun.workarea.export import copy_out

    target = Path(destination)
    if destination.endswith("/") and not target.is_dir():
        target /= Path(path).name
    async with (
        common.opened(project, sandbox) as app,
        app.open_session(app.sessions.find(session), activate=False, checked=False) as runner,
    ):
        copied = await copy_out(runner.workarea, path, target, overwrite=force)
    for line in note_lines(copied):
        say(line.text)
    say(f"Copied {counted(len(copied.files), 'file')} to {destination}.")
