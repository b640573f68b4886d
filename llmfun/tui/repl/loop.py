"""The line REPL: read a line, print what happens, and read the next."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from rich.console import Console

from llmfun.interactive.controller import Controller
from llmfun.interactive.questions import Question
from llmfun.interactive.session_list import Listed
from llmfun.text import counted, printable
from llmfun.tui.repl.printer import Printer
from llmfun.tui.repl.prompt import LineEditor
from llmfun.tui.rows import span
from llmfun.tui.status import status_row

_RECALLED_BLOCKS = 6


class Repl:
    def __init__(self, controller: Controller) -> None:
        self._chat = controller
        self._keyboard = create_input()
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._printer = Printer(self._console)
        self._editor = LineEditor(self._keyboard, controller.history, controller.completer)

    async def run(self) -> None:
        """Runs until the user quits. The terminal stays raw, or Ctrl-C would drop what was typed ahead."""
        chat = self._chat
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, chat.stop)
        self._greet()
        chat.transcript.on_change = self._printer.show
        chat.app.bus.subscribe(self._printer.show_progress)
        with closing(self._keyboard), self._keyboard.raw_mode():
            await self._wait()
            while chat.exit_code is None:
                if chat.questions.open:
                    await self._ask(chat.questions.open[0])
                elif (line := await self._read("> ")) is not None:
                    await self._submit(line)
                await self._wait()
        self._printer.end_line()

    def _greet(self) -> None:
        chat, session = self._chat, self._chat.chats.current.session
        for block in chat.transcript.blocks[-_RECALLED_BLOCKS:]:
            self._printer.show_whole(block)
        if (listed := Listed.of(session, session.meta.read())).messages:
            self._printer.rows([[span(f"In: {listed.title} ({counted(listed.messages, 'message')})", "dim")]])
        if not os.environ.get("LLMFUN_NO_SPLASH"):
            self._printer.rows(
                [[span("Type a task, !COMMAND for the sandbox, or /help. Ctrl+D quits.", "dim")]]
            )

    async def _submit(self, line: str) -> None:
        before = self._chat.status.usage
        self._chat.submit(line)
        await self._wait()
        if self._chat.status.usage != before:
            self._printer.rows([status_row(self._chat.status, self._console.width)])

    async def _ask(self, question: Question) -> None:
        """Asks a question. Only what is typed after it appears can answer it."""
        ahead = get_typeahead(self._keyboard)
        self._printer.rows([[span(printable(question.text), "yellow")]])
        reply = await self._read("[y/N, or what to change] " if question.blocking else "[y/N] ") or ""
        store_typeahead(self._keyboard, ahead + get_typeahead(self._keyboard))
        word = reply.strip().lower()
        other = "" if word in ("", "y", "yes", "n", "no") else reply
        is_reason = question.blocking and not word.startswith("/")
        if question.blocking and (self._editor.interrupted or not is_reason):
            self._chat.stop()
        self._chat.questions.answer(question, word in ("y", "yes"), other if is_reason else "")
        if not is_reason:
            self._chat.submit(other)

    async def _read(self, prompt: str) -> str | None:
        self._printer.hold()
        reading = asyncio.ensure_future(self._editor.read(prompt))
        leaving = asyncio.ensure_future(self._until_exit())
        await asyncio.wait([reading, leaving], return_when=asyncio.FIRST_COMPLETED)
        for task in (reading, leaving):
            task.cancel()
        await asyncio.wait([reading, leaving])
        self._printer.release()
        line = None if reading.cancelled() else reading.result()
        if line is None and self._chat.exit_code is None:
            self._chat.quit()
        return line

    async def _until_exit(self) -> None:
        while self._chat.exit_code is None:
            await self._next_change()

    async def _wait(self) -> None:
        """Waits until all work has ended, or a blocking question needs an answer."""
        with self._watching_keys():
            while not self._chat.queue.idle and not any(each.blocking for each in self._chat.questions.open):
                await self._next_change()

    async def _next_change(self) -> None:
        await self._chat.view.changed.wait()
        self._chat.view.changed.clear()

    @contextmanager
    def _watching_keys(self) -> Iterator[None]:
        """Lets Ctrl-C and /stop end the turn, and keeps every other key for the next prompt."""
        line: list[KeyPress] = []

        def take() -> None:
            for key in self._keyboard.read_keys():
                line.append(key)
                is_enter = key.key in (Keys.ControlM, Keys.ControlJ)
                typed = "".join(each.data for each in line).strip() if is_enter else ""
                if (key.key == Keys.ControlC or typed == "/stop") and self._chat.stop():
                    line.clear()
                elif is_enter:
                    store_typeahead(self._keyboard, line)
                    line.clear()
            if self._keyboard.closed:
                self._chat.quit()

        with self._keyboard.attach(take):
            yield
        store_typeahead(self._keyboard, line)
