"""`llmfun apply`: writes the agent's changes to the project."""

import sys
from typing import Annotated

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import Paths, ProjectOptions, SessionRef
from llmfun.cli.render import paint
from llmfun.text import counted


@common.command
def apply(
    project: ProjectOptions,
    paths: Paths = None,
    session: SessionRef = None,
    markers: Annotated[bool, Option("--markers", help="Write conflicts too, with both versions.")] = False,
    branch: Annotated[
        str | None,
        Option(
            "--branch", metavar="NAME", help="Write commits on a new branch, and leave the checkout alone."
        ),
    ] = None,
    squash: Annotated[bool, Option("--squash", help="With --branch: make one commit.")] = False,
    message: Annotated[
        str | None,
        Option("-m", metavar="TEXT", help="With --branch: one commit, with this message."),
    ] = None,
) -> None:
    """Write the agent's changes to the project: all of those named, or none."""
    from llmfun.changes.branch import BranchRequest, apply_to_branch
    from llmfun.changes.reviewing.render import Line, call_out_lines
    from llmfun.project.paths import shown

    request = BranchRequest.of(branch, squash, message)
    changes = common.open_changes(project, session)
    chosen = common.project_paths(changes.project.root, paths)
    if request:
        made = apply_to_branch(changes, request, chosen, markers=markers)
        paint([*made.commit_lines(), Line(made.summary())], sys.stdout)
        paint(call_out_lines(made.files), sys.stderr)
        return
    written = changes.apply(chosen, markers=markers)
    summary = f"Applied {counted(len(written), 'change')}." if written else "Nothing to apply."
    paint([*(Line(f"{file.status} {shown(file.path)}") for file in written), Line(summary)], sys.stdout)
    paint(call_out_lines(written), sys.stderr)
