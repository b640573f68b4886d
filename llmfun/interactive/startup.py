"""Starts the controller for either interactive front end: its commands, its logs and its chat session."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import structlog

from llmfun import logs
from llmfun.app import App
from llmfun.changes.reviewing.render import Style
from llmfun.events import Event
from llmfun.interactive.commands import changes, general, pipelines, sessions, settings
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import SlashCommand, plugin_commands
from llmfun.interactive.setup_offer import offer_setup
from llmfun.interactive.view import View
from llmfun.plugins import declared_in

_LOG_STYLES: dict[str, Style] = {"debug": "dim", "info": "dim", "warning": "yellow"}


@asynccontextmanager
async def open_controller(
    app: App, session: str | None = None, *, new: bool = False, verbose: bool = False
) -> AsyncIterator[Controller]:
    """Yields a running controller. Bad settings raise before any chat session is made."""
    early: list[Event] = []  # Buffers warnings from opening the model until the chat can show them.
    unsubscribe = app.bus.subscribe(early.append)
    app.check.vet()
    controller = Controller(app)
    unsubscribe()
    controller.view.debug = verbose
    async with AsyncExitStack() as stack:
        stack.enter_context(_logging_to(controller.view))
        stack.callback(app.bus.subscribe(controller.observe))
        for event in early:
            controller.observe(event)
        ours = declared_in(SlashCommand, general, changes, pipelines, sessions, settings)
        for each in [*ours, *plugin_commands()]:
            controller.commands.add(each)
        await controller.chats.start(session, new=new)
        controller.queue.spawn(controller.chats.count_unapplied)
        stack.push_async_callback(controller.close)
        offer_setup(controller)
        yield controller


@contextmanager
def _logging_to(view: View) -> Iterator[None]:
    """Redirects all logging to the chat, since standard error would garble the screen."""
    logs.load_structlog()
    loop, before, relay = asyncio.get_running_loop(), structlog.get_config(), _Relay(logging.WARNING)

    def show(text: str, level: str) -> None:
        loop.call_soon_threadsafe(view.transcript.note, text, _LOG_STYLES.get(level, "red"))

    logs.send_logs_to(show, lambda: view.debug)
    logging.getLogger().addHandler(relay)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(relay)
        structlog.configure(**before)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logs.warning(record.getMessage(), exc_info=record.exc_info or False)
