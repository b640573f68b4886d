"""The REPL's line editor."""

import sys
from collections.abc import AsyncGenerator, Iterable
from itertools import takewhile

from prompt_toolkit import PromptSession, completion
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History
from prompt_toolkit.input import Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import DummyOutput, create_output
from prompt_toolkit.utils import is_dumb_terminal

from llmfun.interactive.completion import Completer
from llmfun.interactive.input_history import InputHistory
from llmfun.text import printable

_CONTINUATION = ". "


class LineEditor:
    def __init__(self, keyboard: Input, history: InputHistory, completer: Completer) -> None:
        self.interrupted = False  # True if Ctrl-C ended the latest read.
        self._echo = _Echo() if is_dumb_terminal() else None
        output = DummyOutput() if self._echo else create_output()
        output.enable_cpr = False  # type: ignore[attr-defined]  # Cursor reports would mix with type-ahead.
        self._session: PromptSession[str] = PromptSession(
            multiline=True,
            prompt_continuation=lambda _width, _line, wraps: "" if wraps else _CONTINUATION,
            history=_Recall(history),
            completer=_Completions(completer),
            complete_while_typing=False,
            reserve_space_for_menu=4,
            key_bindings=self._keys(),
            input=keyboard,
            output=output,
        )
        if self._echo:
            self._session.default_buffer.on_text_changed += self._echo.update

    async def read(self, prompt: str) -> str | None:
        """Reads one entry, which may span lines. Returns None at the end of the input."""
        self.interrupted = False
        if self._echo:
            self._echo.begin(prompt)
        try:
            return await self._session.prompt_async(prompt, handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return None
        finally:
            if self._echo:
                print(flush=True)

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("enter")
        def send(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            if buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            else:
                event.app.exit(result=buffer.text)

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-c")
        def abandon(event: KeyPressEvent) -> None:
            # Raising KeyboardInterrupt would lose the keys that were typed after it.
            self.interrupted = True
            event.app.exit(result="", style="class:aborting")

        return keys


class _Echo:
    """Echoes typing on a dumb terminal, which has no cursor control: text is only appended or backspaced."""

    def __init__(self) -> None:
        self._shown = ""

    def begin(self, prompt: str) -> None:
        self._shown = ""
        print(prompt, end="", flush=True)

    def update(self, buffer: Buffer) -> None:
        text = printable(buffer.text)
        kept = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(text, self._shown, strict=False))))
        sys.stdout.write(
            "\b \b" * (len(self._shown) - kept) + text[kept:].replace("\n", f"\n{_CONTINUATION}")
        )
        sys.stdout.flush()
        self._shown = text


class _Recall(History):
    def __init__(self, history: InputHistory) -> None:
        super().__init__()
        self._history = history

    async def load(self) -> AsyncGenerator[str, None]:
        for line in self.load_history_strings():
            yield line

    def load_history_strings(self) -> Iterable[str]:
        return self._history.lines[::-1]

    def store_string(self, string: str) -> None:
        self._history.add(string)


class _Completions(completion.DummyCompleter):
    def __init__(self, completer: Completer) -> None:
        self._completer = completer

    async def get_completions_async(
        self, document: Document, complete_event: completion.CompleteEvent
    ) -> AsyncGenerator[completion.Completion, None]:
        for each in await self._completer.suggest(document.text_before_cursor):
            yield completion.Completion(each.text, -len(each.typed), display_meta=printable(each.hint))
