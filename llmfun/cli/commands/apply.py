"""`llmfun apply`: writes the agent's changes to the project."""

import sys
from typing import Annotated

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import Paths, ProjectOptions, SessionRef
from llmfun.cli.render import paint


@common.command
def apply(
    project: ProjectOptions,
    paths: Paths = None,
    session: SessionRef = None,
    markers: Annotated[bool, Option("--markers", help="Write conflicts too, with both versions.")] = False,
) -> None:
    """Write the agent's changes to the project: all of those named, or none."""
    from llmfun.changes.render import Line, call_out_lines, counted
    from llmfun.project.paths import shown

    changes = common.open_changes(project, session)
    written = changes.apply(common.project_paths(changes.project.root, paths), markers=markers)
    summary = f"Applied {counted(len(written), 'change')}." if written else "Nothing to apply."
    paint([*(Line(f"{file.status} {shown(file.path)}") for file in written), Line(summary)], sys.stdout)
    paint(call_out_lines(written), sys.stderr)
