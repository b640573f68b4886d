"""Starts the interactive agent: the full-screen app, or the line REPL."""

import asyncio
import os
import sys

from llmfun.app import App
from llmfun.cli.common import load
from llmfun.cli.options import ProjectOptions, RunOptions, refuse_new_with_session
from llmfun.cli.render import say
from llmfun.cli.stopping import on_stop_signal
from llmfun.cli.tuning import resume_collection
from llmfun.interactive.controller import Controller
from llmfun.interactive.startup import open_controller

_YOUNG_OBJECTS = 10_000


def interact(project: ProjectOptions, run: RunOptions, session: str | None, *, new: bool, plain: bool) -> int:
    refuse_new_with_session(new, session)
    show = _show_lines if plain or os.environ.get("TERM", "") in ("", "dumb", "unknown") else _show_screen

    async def work() -> Controller:
        async with (
            App(load(project, run)) as app,
            open_controller(app, session, new=new, verbose=project.verbose) as controller,
        ):
            on_stop_signal(controller.quit)
            await show(controller)
        return controller

    controller = asyncio.run(work())
    for line in controller.chats.parting_words():
        say(line)
    return int(controller.exit_code or 0)


async def _show_lines(controller: Controller) -> None:
    from llmfun.tui.repl.loop import Repl

    await Repl(controller).run()


async def _show_screen(controller: Controller) -> None:
    os.environ.setdefault("TEXTUAL_FPS", "240")  # Read on import. A high rate cuts key-to-screen delay.
    from llmfun.tui.fullscreen.app import ChatApp

    for warning in controller.app.invocation.loaded.warnings:  # The full-screen app would hide them.
        controller.transcript.note(f"warning: {warning}", "yellow")
    if note := controller.app.project.elsewhere():
        controller.transcript.note(note)
    screen = ChatApp(controller)
    resume_collection(_YOUNG_OBJECTS)  # Painting would trigger frequent collections.
    sys.setswitchinterval(0.001)  # Threads read the keys and write the frames, and must not wait on painting.
    await screen.run_async()
    controller.quit(controller.exit_code or screen.return_code or 0)
