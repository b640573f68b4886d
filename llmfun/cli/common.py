"""What commands share: declaring one, loading the project and its changes, and writing output."""

import copy
import functools
import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from llmfun.cli.options import ProjectOptions, SettingOptions
from llmfun.cli.render import paint, say, show_diagnostics
from llmfun.errors import UsageError

if TYPE_CHECKING:
    from llmfun.app import App
    from llmfun.changes.changeset import ChangeSet
    from llmfun.invocation import Invocation
    from llmfun.sessions.store import ChatSession


def command(body: Callable[..., Any]) -> Callable[..., None]:
    """Makes `body` a command. Each field of a dataclass parameter becomes a flag.

    `body` returns the exit code. An async `body` is run by `stopping.run`, so that a signal cancels it.
    """
    own = inspect.signature(body).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    flat = [parameter for name, parameter in own.items() if name not in groups]
    for group in groups.values():
        flat += inspect.signature(group).parameters.values()

    @functools.wraps(body)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{option.name: values.pop(option.name) for option in fields(group)})
        code = body(**values)
        if inspect.iscoroutine(code):
            from llmfun.cli.stopping import run

            code = run(code)
        raise typer.Exit(code or 0)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat])
    gather.__signature__ = signature  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gather


def hiding(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Leaves shared flags out of a command's help. They are still read, so that it can say why it refuses."""

    def hide(function: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(function)
        parameters = dict(signature.parameters)
        for name in names:
            kind, shared = get_args(parameters[name].annotation)
            option = copy.copy(shared)
            option.hidden = True
            function.__annotations__[name] = annotation = Annotated[kind, option]
            parameters[name] = parameters[name].replace(annotation=annotation)
        function.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        return function

    return hide


def load(project: ProjectOptions, flags: SettingOptions | None = None) -> "Invocation":
    from llmfun.invocation import Invocation

    show_diagnostics(verbose=project.verbose)
    invocation = Invocation.load(
        project.workarea,
        config_file=project.config,
        trusted_config=project.trusted_config,
        no_cwd_config=project.no_cwd_config,
        flags=flags.settings() if flags else {},
    )
    if not project.workarea and (note := invocation.project.elsewhere()):
        say(note)
    return invocation


@asynccontextmanager
async def opened(
    project: ProjectOptions, flags: SettingOptions | None = None, *, quiet: bool = False
) -> AsyncIterator["App"]:
    """Opens the app, with its progress going to standard error."""
    from llmfun.app import App
    from llmfun.cli.progress import ProgressPrinter

    async with App(load(project, flags)) as app:
        app.bus.subscribe(ProgressPrinter(quiet=quiet))
        yield app


def open_changes(project: ProjectOptions, session: str | None) -> "ChangeSet":
    """Opens the changes of the named chat session, or of the active one. It may be running elsewhere."""
    from llmfun.changes.changeset import ChangeSet
    from llmfun.changes.reviewing.render import Line
    from llmfun.project.paths import shown

    invocation = load(project)
    found = invocation.sessions.find(session)
    then, now = found.meta.read().branch, invocation.project.branch()
    if then and now and then != now:  # Only a warning, as making a branch before `apply` is a common habit.
        text = f"warning: these changes were made on the branch {shown(then)}, but you are on {shown(now)}."
        paint([Line(text, "yellow")], sys.stderr)
    changes = ChangeSet(invocation.project, found.workarea_dir, invocation.config)
    recover_killed_agents(found, changes)
    return changes


def recover_killed_agents(session: "ChatSession", changes: "ChangeSet") -> None:
    if any(changes.state_dir.glob("forks/*")):  # Workareas are slow to import.
        from llmfun.events import Notice
        from llmfun.subagents.fork import recover_if_idle

        recover_if_idle(
            session, changes, lambda event: say(event.text) if isinstance(event, Notice) else None
        )


def project_paths(root: Path, paths: list[str] | None) -> list[str]:
    """Makes the user's paths relative to `root`, resolving from the current folder if it is inside `root`."""
    start = Path.cwd() if Path.cwd().is_relative_to(root) else root
    names = []
    for path in paths or ():
        if not path:
            raise UsageError("An empty path names nothing. Use . for everything.")
        target = Path(os.path.normpath(start / path))
        if not target.is_relative_to(root):
            target = target.resolve()
        if not target.is_relative_to(root):
            raise UsageError(f"{path} is outside the project {root}.")
        names.append(str(target.relative_to(root)))
    return names


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))
