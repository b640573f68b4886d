"""`llmfun discard`: drops the agent's changes."""

import sys

from llmfun.cli import common
from llmfun.cli.options import Paths, ProjectOptions, SessionRef
from llmfun.cli.render import paint
from llmfun.text import counted


@common.command
def discard(project: ProjectOptions, paths: Paths = None, session: SessionRef = None) -> None:
    """Drop the agent's changes. The project is not touched."""
    from llmfun.changes.reviewing.render import Line
    from llmfun.project.paths import shown

    changes = common.open_changes(project, session)
    dropped = changes.discard(common.project_paths(changes.project.root, paths))
    summary = f"Discarded {counted(len(dropped), 'change')}." if dropped else "Nothing to discard."
    paint([*(Line(f"discarded {shown(path)}") for path in dropped), Line(summary)], sys.stdout)
