"""`llmfun undo`: takes back a chat session's last turn."""

import asyncio

from llmfun.cli import common
from llmfun.cli.options import ProjectOptions, SessionRef
from llmfun.cli.render import say
from llmfun.text import counted


@common.command
async def undo(project: ProjectOptions, session: SessionRef = None) -> None:
    """Take back the last turn: its edits and its messages. Repeat to go further."""

    async with (
        common.opened(project) as app,
        app.open_session(app.sessions.find(session), activate=False, checked=False) as runner,
    ):
        turn = await runner.undo()
        count = len(await asyncio.to_thread(runner.changes.changed_paths))
    say(f"Undid turn {turn}. `llmfun diff` now shows {counted(count, 'changed file')}.")
