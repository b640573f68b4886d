"""Joins the parts that both interactive front ends stand on."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

from llmfun.app import App
from llmfun.events import Event
from llmfun.interactive.commands import changes, general, pipelines, sessions, settings
from llmfun.interactive.controller import Controller
from llmfun.interactive.diagnostics import logging_to
from llmfun.interactive.registry import Registry, commands_in, plugin_commands


@asynccontextmanager
async def open_controller(
    app: App, session: str | None = None, *, new: bool = False, verbose: bool = False
) -> AsyncIterator[Controller]:
    """Bad settings raise before any chat session is made."""
    early: list[Event] = []
    async with AsyncExitStack() as stack:
        with ExitStack() as listening:
            listening.callback(app.bus.subscribe(early.append))
            controller = Controller(app)
        controller.debug = verbose
        stack.enter_context(logging_to(controller.transcript.note, lambda: controller.debug))
        stack.callback(app.bus.subscribe(controller.observe))
        for event in early:
            controller.observe(event)
        ours = commands_in(general, changes, pipelines, sessions, settings)
        controller.commands = Registry([*ours, *plugin_commands()])
        controller.chats.start(session, new=new)
        stack.push_async_callback(controller.close)
        yield controller
