"""Joins the parts that both interactive front ends stand on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

import structlog

from llmfun.app import App
from llmfun.changes.render import Style
from llmfun.events import Event
from llmfun.interactive.commands import changes, general, pipelines, sessions, settings
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import Registry, SlashCommand, plugin_commands
from llmfun.logs import send_logs_to
from llmfun.plugins import declared_in

_LOG_STYLES: dict[str, Style] = {"debug": "dim", "info": "dim", "warning": "yellow"}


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
        stack.enter_context(_logging_to(controller.transcript.note, lambda: controller.debug))
        stack.callback(app.bus.subscribe(controller.observe))
        for event in early:
            controller.observe(event)
        ours = declared_in(SlashCommand, general, changes, pipelines, sessions, settings)
        controller.commands = Registry([*ours, *plugin_commands()])
        controller.chats.start(session, new=new)
        stack.push_async_callback(controller.close)
        yield controller


@contextmanager
def _logging_to(note: Callable[[str, Style], object], is_verbose: Callable[[], bool]) -> Iterator[None]:
    """Brings what any thread or library logs into the chat, since standard error would garble the screen."""
    loop, before, relay = asyncio.get_running_loop(), structlog.get_config(), _Relay(logging.WARNING)
    send_logs_to(
        lambda text, level: loop.call_soon_threadsafe(note, text, _LOG_STYLES.get(level, "red")), is_verbose
    )
    logging.getLogger().addHandler(relay)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(relay)
        structlog.configure(**before)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning(record.getMessage(), exc_info=record.exc_info or False)
