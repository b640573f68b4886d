"""Drives the interactive agent in this process: with no screen, or through Textual's pilot."""

import threading
from contextlib import asynccontextmanager

from textual import events

from llmfun.chat import Message
from llmfun.interactive.startup import open_controller
from llmfun.sessions.history import History
from llmfun.tui.fullscreen.app import ChatApp
from llmfun.tui.paint import block_rows
from llmfun.tui.rows import plain
from tests.support.model_server import ModelServer
from tests.support.waiting import eventually

PATIENCE_SECONDS = 90


def painted(blocks, width=200):
    return "\n".join(plain(row).rstrip() for block in blocks for row in block_rows(block, width))


def store_session(bench, title: str, texts=(), preview: str = ""):
    """The texts are the user's and the model's in turn. It becomes the active chat session."""
    store = bench.invocation().sessions
    session = store.create()
    history = History(session.history_path)
    for number, text in enumerate(texts):
        if number % 2:
            history.add("reply", Message("assistant", text))
        else:
            history.next_turn()
            history.add("task", Message("user", text))
    session.meta.update(title=title, preview=preview, messages=len(texts), last_turn=history.turn)
    store.activate(session)
    return session


class Held:
    """A script whose first reply waits for `release`."""

    def __init__(self, *replies):
        self._replies, self._released = iter(replies), threading.Event()
        self._first = threading.Lock()
        self.release = self._released.set

    def __call__(self, body):
        reply = next(self._replies)
        if self._first.acquire(blocking=False):
            self._released.wait(PATIENCE_SECONDS)
        return reply


class Headless:
    def __init__(self, chat, server):
        self.chat, self.server = chat, server

    async def send(self, line):
        """Gives what the line added to the chat."""
        before = set(self.chat.transcript.blocks)
        self.chat.submit(line)
        await eventually(lambda: self.chat.queue.idle)
        return painted(block for block in self.chat.transcript.blocks if block not in before)


class Screenful(Headless):
    def __init__(self, chat, server, pilot):
        super().__init__(chat, server)
        self.pilot, self.app, self.main = pilot, pilot.app, pilot.app.screen

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    async def press(self, *keys):
        """Keys go in as a terminal delivers them, which is far quicker than the pilot's pauses."""
        for key in keys:
            name = {" ": "space", "/": "slash", "@": "at", "\\": "backslash"}.get(key, key)
            event = events.Key(name, key if len(key) == 1 else None)
            event.set_sender(self.app)
            self.app.post_message(event)
        await self.pilot.pause(0)

    async def enter(self, line):
        await self.press(*line, "enter")

    async def sees(self, *texts):
        await eventually(
            lambda: all(text in self.text for text in texts), describe=lambda: f"{texts} in\n{self.text}"
        )

    async def loses(self, text):
        await eventually(lambda: text not in self.text, describe=lambda: self.text)


@asynccontextmanager
async def headless(bench, script=(), **options):
    with ModelServer(script, window=32_768) as server:
        try:
            async with bench.use(server).app() as app, open_controller(app, **options) as chat:
                yield Headless(chat, server)
        finally:
            if isinstance(script, Held):
                script.release()
    assert not server.rejections


@asynccontextmanager
async def on_screen(bench, script=(), size=(80, 24)):
    async with headless(bench, script) as driven, ChatApp(driven.chat).run_test(size=size) as pilot:
        ui = Screenful(driven.chat, driven.server, pilot)
        await ui.sees("unapplied")
        yield ui
