"""`diff`, `apply` and `discard`: review what the agent changed, then take it or drop it."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.options import ProjectOptions, SessionRef, grouped
from llmfun.errors import UsageError

if TYPE_CHECKING:
    from llmfun.changes.changeset import ChangeSet
    from llmfun.changes.render import Line

Paths = Annotated[
    list[str] | None, Argument(metavar="[PATH]...", help="Files or folders. Default: every change.")
]
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


@grouped
def diff(
    project: ProjectOptions,
    paths: Paths = None,
    session: SessionRef = None,
    stat: Annotated[bool, Option("--stat", help="One line for each file.")] = False,
    patch: Annotated[bool, Option("--patch", help="A patch for git apply. The default in a pipe.")] = False,
    color: Annotated[bool, Option("--color", help="The coloured view, also in a pipe.")] = False,
) -> None:
    """Show what the agent has changed, and so what apply would write."""
    from llmfun.changes.render import Line, file_lines, note_lines, stat_lines

    if patch and (stat or color):
        raise UsageError("--patch prints only the patch. Leave out --stat and --color.")
    changes = _open(project, session)
    found = changes.diff(_in_project(changes, paths))
    if not found.files:
        _paint([Line("No changes.")], sys.stderr)
    elif stat:
        _paint(stat_lines(found.files), sys.stdout, color)
    elif color or (sys.stdout.isatty() and not patch):
        _paint((line for file in found.files for line in (*file_lines(file), Line(""))), sys.stdout, color)
    else:
        sys.stdout.buffer.writelines(file.patch() for file in found.files)
    sys.stdout.flush()
    _paint(note_lines(found), sys.stderr)


@grouped
def apply(
    project: ProjectOptions,
    paths: Paths = None,
    session: SessionRef = None,
    markers: Annotated[bool, Option("--markers", help="Write conflicts too, with both versions.")] = False,
) -> None:
    """Write the agent's changes to the project: all of those named, or none."""
    from llmfun.changes.render import Line, call_out_lines, counted
    from llmfun.project.paths import shown

    changes = _open(project, session)
    written = changes.apply(_in_project(changes, paths), markers=markers)
    summary = f"Applied {counted(len(written), 'change')}." if written else "Nothing to apply."
    _paint([*(Line(f"{file.status} {shown(file.path)}") for file in written), Line(summary)], sys.stdout)
    _paint(call_out_lines(written), sys.stderr)


@grouped
def discard(project: ProjectOptions, paths: Paths = None, session: SessionRef = None) -> None:
    """Drop the agent's changes. The project is not touched."""
    from llmfun.changes.render import Line, counted
    from llmfun.project.paths import shown

    changes = _open(project, session)
    dropped = changes.discard(_in_project(changes, paths))
    summary = f"Discarded {counted(len(dropped), 'change')}." if dropped else "Nothing to discard."
    _paint([*(Line(f"discarded {shown(path)}") for path in dropped), Line(summary)], sys.stdout)


def _open(project: ProjectOptions, session: str | None) -> "ChangeSet":
    """Another branch is only worth a warning, as making one before `apply` is a common habit."""
    from llmfun.changes.render import Line
    from llmfun.project.paths import shown

    invocation = common.load(project)
    found = invocation.sessions.find(session)
    then, now = found.meta.read().branch, invocation.project.branch()
    if then and now and then != now:
        text = f"warning: these changes were made on the branch {shown(then)}, but you are on {shown(now)}."
        _paint([Line(text, "yellow")], sys.stderr)
    return common.session_changes(invocation, found.id)


def _in_project(changes: "ChangeSet", paths: list[str] | None) -> list[str]:
    """Paths count from the current folder if that is in the project, and else from the project's root."""
    root = changes.project.root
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


def _paint(lines: Iterable["Line"], stream: TextIO, color: bool = False) -> None:
    color = color or (stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")
    for text, style in lines:
        stream.write(f"\x1b[{_CODES[style]}m{text}\x1b[0m\n" if color and style else f"{text}\n")
    stream.flush()
