"""Apply, discard and undo, for the slash commands and the review screen. Each says what it did."""

from collections.abc import Sequence

from llmfun.changes.render import Line, call_out_lines, counted
from llmfun.interactive.blocks import Note
from llmfun.interactive.controller import Controller
from llmfun.interactive.navigator import with_changes
from llmfun.project.paths import listed


async def apply(chat: Controller, paths: Sequence[str], *, markers: bool = False) -> str:
    session = chat.chats.current.session
    written = await with_changes(chat.app, session, lambda changes: changes.apply(paths, markers=markers))
    names = listed([file.path for file in written])
    summary = f"Applied {counted(len(written), 'change')}: {names}." if written else "Nothing to apply."
    await chat.chats.count_unapplied()
    chat.transcript.add(Note([Line(summary, "green" if written else ""), *call_out_lines(written)]))
    return summary


async def discard(chat: Controller, paths: Sequence[str]) -> str:
    dropped = await with_changes(chat.app, chat.chats.current.session, lambda changes: changes.discard(paths))
    summary = f"Discarded the changes to {listed(dropped)}." if dropped else "Nothing to discard."
    await chat.chats.count_unapplied()
    chat.say(summary)
    return summary


async def undo(chat: Controller) -> str:
    runner = await chat.runner()
    before = len(chat.transcript.blocks)
    summary = f"Undid turn {await runner.undo()}."
    warnings = chat.transcript.blocks[before:]
    chat.chats.show()
    chat.transcript.blocks += warnings
    chat.say(summary)
    return summary
