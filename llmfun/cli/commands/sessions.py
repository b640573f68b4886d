"""`llmfun sessions`: list, read, rename, delete, import and export chat sessions."""

import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions
from llmfun.cli.render import say
from llmfun.errors import UsageError
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.sessions.store import ChatSession, Meta

app = typer.Typer(help="Manage the project's chat sessions.", no_args_is_help=True)
_REF = "A chat session's number, id or title."
Ref = Annotated[str, Argument(help=_REF)]
OptionalRef = Annotated[str | None, Argument(help=f"{_REF} Default: the active one.", show_default=False)]


@app.command("list")
@common.command
def list_sessions(project: ProjectOptions, as_json: AsJson = False) -> None:
    """List the chat sessions, most recently used first. A star marks the active one."""
    store = common.load(project).sessions
    active, rows = store.active(), store.listing()
    active_id = active and active.id
    if as_json:
        common.print_json([{**_facts(*row), "active": row[0].id == active_id} for row in rows])
        return
    if not rows:
        say("This project has no chat sessions yet.")
    for number, (session, meta) in enumerate(rows, 1):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(meta.updated_at))
        mark = "*" if session.id == active_id else " "
        title = " ".join(meta.title.split())
        print(printable(f"{mark}{number:>3}  {session.id}  {when}  {meta.messages:>5} messages  {title}"))


@app.command()
@common.command
def show(
    project: ProjectOptions,
    ref: OptionalRef = None,
    agent: Annotated[
        str | None, Option("--agent", metavar="NAME", help="An attempt or a subagent, such as attempt-2.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a chat session as Markdown."""
    from llmfun.sessions.history import History

    session = common.load(project).sessions.find(ref)
    path = session.history_path if agent is None else session.transcript_of(agent)
    if as_json:
        entries = list(map(asdict, History(path, read_only=True).entries))
        common.print_json({**_facts(session, session.meta.read()), "history": path, "entries": entries})
    else:
        print(_markdown(session, agent), end="")


@app.command()
@common.command
def rename(
    project: ProjectOptions, ref: Ref, title: Annotated[list[str], Argument(help="The new title.")]
) -> None:
    """Give a chat session a new title."""
    common.load(project).sessions.find(ref).rename(" ".join(title))


@app.command()
@common.command
async def delete(
    project: ProjectOptions,
    ref: Ref,
    force: Annotated[bool, Option("--force", help="Delete it even if it has unapplied changes.")] = False,
) -> None:
    """Delete a chat session, with its history, its changes and its volumes."""
    from llmfun.aio import in_abandonable_thread
    from llmfun.changes.changeset import ChangeSet
    from llmfun.project.paths import listed

    async with common.opened(project) as opened:
        session = opened.sessions.find(ref)

        def unapplied() -> tuple[str, ...]:
            with closing(ChangeSet(opened.project, session.workarea_dir, opened.config)) as changes:
                return changes.undelivered_paths()

        if not force and (paths := await in_abandonable_thread(unapplied)):
            raise UsageError(
                f"{session.id} has unapplied changes to {listed(paths)}. "
                f"See them with `llmfun diff --session {session.id}` (a stash or another branch may hide "
                "them), or add --force."
            )
        await opened.delete_session(session)
        print(f"Deleted {session.id}.")


@app.command("import")
@common.command
def import_sessions(
    project: ProjectOptions, files: Annotated[list[Path], Argument(help="Files named <id>.json.")]
) -> None:
    """Import chat sessions from upstream llmfun's files, or from `export`. Prints each one's id."""
    from llmfun.sessions.upstream import import_file

    invocation = common.load(project)
    for path in files:
        print(import_file(invocation.sessions, path, invocation.project.branch()).id)


@app.command()
@common.command
def export(
    project: ProjectOptions,
    ref: OptionalRef = None,
    form: Annotated[
        Literal["json", "markdown"] | None,
        Option("--format", help="Default: markdown for an .md file, else json.", case_sensitive=False),
    ] = None,
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="FILE", help="Where to write it. Default: standard output."),
    ] = None,
) -> None:
    """Write a chat session in upstream llmfun's format, or as Markdown."""
    from llmfun.safefs import write_output
    from llmfun.sessions.upstream import export_json

    session = common.load(project).sessions.find(ref)
    as_markdown = form == "markdown" or (not form and out is not None and out.suffix == ".md")
    text = _markdown(session) if as_markdown else export_json(session) + "\n"
    if out:
        write_output(out, text.encode())
    else:
        print(text, end="")


def _markdown(session: "ChatSession", agent: str | None = None) -> str:
    from llmfun.sessions.history import History
    from llmfun.sessions.markdown import to_markdown

    entries = History(session.transcript_of(agent) if agent else session.history_path, read_only=True).entries
    return printable(to_markdown(agent or session.meta.read().title or session.id, entries))


def _facts(session: "ChatSession", meta: "Meta") -> dict[str, object]:
    shown = {"title", "preview", "created_at", "updated_at", "branch", "messages"}
    return {
        "id": session.id,
        **meta.model_dump(by_alias=True, include=shown),
        "history": session.history_path,
    }
