"""`llmfun diff`: shows what the agent has changed, for review or as a patch."""

import sys
from typing import Annotated

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import Paths, ProjectOptions, SessionRef
from llmfun.cli.render import paint
from llmfun.errors import UsageError


@common.command
def diff(
    project: ProjectOptions,
    paths: Paths = None,
    session: SessionRef = None,
    stat: Annotated[bool, Option("--stat", help="One line for each file.")] = False,
    patch: Annotated[bool, Option("--patch", help="A patch for git apply. The default in a pipe.")] = False,
    color: Annotated[bool, Option("--color", help="The coloured view, also in a pipe.")] = False,
    markers: Annotated[bool, Option("--markers", help="Put conflicts in the patch too.")] = False,
) -> None:
    """Show what the agent has changed, and so what apply would write."""
    from llmfun.changes.reviewing.render import Line, diff_lines, note_lines, stat_lines
    from llmfun.changes.reviewing.render_series import series_comment, series_lines

    if patch and (stat or color):
        raise UsageError("--patch prints only the patch. Leave out --stat and --color.")
    changes = common.open_changes(project, session)
    found = changes.diff(common.project_paths(changes.project.root, paths))
    if not (found.files or found.series.commits):
        paint([Line("No changes.")], sys.stderr)
    elif stat:
        paint([*series_lines(found.series, contents=False), *stat_lines(found.files)], sys.stdout, color)
    elif color or (sys.stdout.isatty() and not patch):
        paint(series_lines(found.series), sys.stdout, color)
        paint(diff_lines(found.files), sys.stdout, color)
    else:
        sys.stdout.buffer.write(series_comment(found.series) + found.patch(markers=markers))
        if found.conflicts and not markers:
            note = (
                "The patch leaves out the files that conflict. --color shows them, and --markers adds them."
            )
            paint([Line(note, "red")], sys.stderr)
    sys.stdout.flush()
    paint(note_lines(found), sys.stderr)
