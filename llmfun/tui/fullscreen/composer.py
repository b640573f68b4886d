"""The input box: several lines, history, and a menu of completions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.cells import set_cell_size
from textual import events
from textual.message import Message
from textual.widgets import TextArea

from llmfun.interactive.completion import Completer, Suggestion
from llmfun.interactive.input_history import InputHistory
from llmfun.text import printable
from llmfun.tui.fullscreen.widgets import Strips, edit_at_once
from llmfun.tui.rows import Row, one_line, span

_MENU_ROWS = 6


class Menu(Strips):
    suggestions: Sequence[Suggestion] = ()
    cursor = 0

    def offer(self, suggestions: list[Suggestion]) -> None:
        self.suggestions, self.cursor = suggestions, 0
        self.move(0)

    def move(self, step: int) -> None:
        self.cursor = (self.cursor + step) % max(len(self.suggestions), 1)
        first = max(self.cursor - _MENU_ROWS + 1, 0)
        self.show([self._row(each) for each in self.suggestions[first : first + _MENU_ROWS]])

    def _row(self, suggestion: Suggestion) -> Row:
        is_chosen = suggestion is self.suggestions[self.cursor]
        name = set_cell_size(suggestion.text, 19) if suggestion.hint else suggestion.text
        hint = span(one_line(suggestion.hint, 200), "" if is_chosen else "dim")
        return [span("▸ " if is_chosen else "  ", "blue"), span(name, "bold blue" if is_chosen else ""), hint]


class Composer(TextArea):
    """The input box. It acts on keys as they arrive, not through bindings, so fast typing stays in order."""

    _NEW_LINE: ClassVar = ("ctrl+j", "shift+enter", "alt+enter")

    @dataclass
    class Submitted(Message):
        text: str

    def __init__(self, history: InputHistory, completer: Completer) -> None:
        super().__init__(highlight_cursor_line=False, placeholder="A task, /command, !shell or @path")
        self.cursor_blink = False
        self.menu = Menu(id="menu")
        self._typed = history
        self._completer = completer
        self._recalled: int | None = None  # The index of the history line being shown, if any.
        self._draft = ""
        self._offered_for = ""  # The text that the menu belongs to.

    def put(self, text: str) -> None:
        self.replace(printable(text), (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    async def _on_key(self, event: events.Key) -> None:
        if await self._take_key(event.key):
            event.stop()
            event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))

    def on_text_area_changed(self) -> None:
        if self._recalled is not None and self.text == printable(self._typed.lines[self._recalled]):
            self.menu.offer([])
        else:
            self._recalled = None
            self.run_worker(self._suggest, exclusive=True)  # type: ignore[arg-type]

    async def _suggest(self) -> None:
        before = self._before_cursor
        suggestions = await self._completer.suggest(before)
        if before == self._before_cursor != self._offered_for:
            self.menu.offer(suggestions)
        self._offered_for = before

    @property
    def _before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    async def _take_key(self, key: str) -> bool:
        needs_menu = key == "tab" or (self.menu.suggestions and key in ("up", "down", "enter"))
        if needs_menu and self._offered_for != self._before_cursor:
            await self._suggest()
        if self._offered_for == self._before_cursor and self.menu.suggestions and self._use_menu(key):
            return True
        if key == "enter":
            self._enter()
        elif key in self._NEW_LINE:
            self.insert("\n")
        elif key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(-1)
        elif key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(1)
        else:
            return key == "tab" or await edit_at_once(self, TextArea.BINDINGS, key)
        return True

    def _use_menu(self, key: str) -> bool:
        """Passes a key to the menu. Returns True if the menu used it."""
        chosen = self.menu.suggestions[self.menu.cursor]
        # Enter accepts a completion only if the user began typing it or selected it, and it adds text.
        is_wanted = bool(chosen.typed or self.menu.cursor) and chosen.typed != chosen.text.rstrip()
        if key in ("up", "down"):
            self.menu.move(-1 if key == "up" else 1)
        elif key == "escape":
            self.menu.offer([])
        elif key == "tab" or (key == "enter" and is_wanted):
            row, column = self.cursor_location
            self.replace(
                chosen.text, (row, column - len(chosen.typed)), (row, column), maintain_selection_offset=False
            )
        else:
            return False
        return True

    def _enter(self) -> None:
        if self._before_cursor.endswith("\\"):
            self.action_delete_left()
            self.insert("\n")
        elif self.text.strip():
            self.post_message(self.Submitted(self.text))
            self._recalled = None
            self.put("")

    def _recall(self, step: int) -> None:
        lines = self._typed.lines
        if self._recalled is None:
            self._draft = self.text
        index = (len(lines) if self._recalled is None else self._recalled) + step
        if 0 <= index <= len(lines):
            self._recalled = index if index < len(lines) else None
            self.put(self._draft if self._recalled is None else lines[index])
