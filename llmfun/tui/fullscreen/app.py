"""The Textual app and its colours. Events only mark the state as changed; one loop paints it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from rich.color import Color
from rich.terminal_theme import TerminalTheme
from textual import events
from textual.app import App
from textual.screen import Screen
from textual.theme import Theme

from llmfun.interactive.controller import Controller
from llmfun.interactive.reports import context_lines
from llmfun.tui.fullscreen.chat_screen import WIDE_CELLS, ChatScreen
from llmfun.tui.fullscreen.context_screen import ContextScreen
from llmfun.tui.fullscreen.review_screen import ReviewScreen

_FRAME_SECONDS = 0.05
_SPINNER_SECONDS = 0.25
_BACKGROUND, _TEXT = "#16181d", "#d5d8de"
_HUES = ("#f0717a", "#98c379", "#e5c07b", "#6cb0f5", "#c98be0", "#5fc2cc")
_RED, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN = _HUES

_THEME = Theme(
    name="llmfun",
    primary=_BLUE,
    secondary=_CYAN,
    accent=_MAGENTA,
    warning=_YELLOW,
    error=_RED,
    success=_GREEN,
    foreground=_TEXT,
    background=_BACKGROUND,
    surface="#1d2027",
    panel="#2b303b",
)


def _rgb(colour: str) -> tuple[int, int, int]:
    return Color.parse(colour).get_truecolor()


# Painting uses ANSI colour names, so that the REPL follows the terminal's theme. This maps them for Textual.
_PALETTE = TerminalTheme(
    _rgb(_BACKGROUND),
    _rgb(_TEXT),
    [_rgb(colour) for colour in (_BACKGROUND, *_HUES, _TEXT)],
    [_rgb(colour) for colour in ("#5c6370", *_HUES, "#ffffff")],
)


class ChatApp(App[None]):
    TITLE = "llmfun"
    CSS_PATH = "style.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (WIDE_CELLS, "-wide")]  # noqa: RUF012 - as Textual declares it
    keys: Sequence[tuple[str, str]] = (
        ("Ctrl+J", "A new line. So is a \\ before Enter."),
        ("Tab", "Complete a command or an @path."),
        ("Esc", "Stop the turn."),
        ("PgUp, PgDn", "Scroll the chat."),
        ("Ctrl+O", "Unfold reasoning and tool calls. A click unfolds one."),
        ("Ctrl+R", "Review the changes."),
        ("Ctrl+S", "Chat sessions. Ctrl+N starts a new one."),
        ("Ctrl+T", "Context, and the other agents' transcripts."),
        ("Ctrl+C", "Copy the selection, stop the turn, or clear the input."),
        ("Ctrl+D", "Quit."),
    )

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self._opening = asyncio.Lock()
        controller.reports = self
        self.register_theme(_THEME)
        self.theme, self.ansi_theme_dark = _THEME.name, _PALETTE

    def get_default_screen(self) -> ChatScreen:
        return ChatScreen(self.controller)

    def on_mount(self) -> None:
        self.run_worker(self._keep_painted())

    async def on_event(self, event: events.Event) -> None:
        # What was typed during the start arrives before Textual has given the input its focus.
        chat = self.screen if isinstance(event, events.Key | events.Paste) and self.screen_stack else None
        if isinstance(chat, ChatScreen) and not chat.focused:
            chat.set_focus(chat.composer)
        await super().on_event(event)

    async def show_diff(self, paths: Sequence[str]) -> None:
        # Reading a diff records it as shown, so read it only if it will be displayed.
        async with self._opening:
            if self.is_running and isinstance(chat := self.screen, ChatScreen):
                screen = ReviewScreen(self.controller.chats, self.controller.review, paths, chat.composer)
                await screen.load()
                self._open(screen)

    async def show_context(self) -> None:
        report = await context_lines(self.controller.chats, self.controller.view)
        async with self._opening:
            self._open(ContextScreen(self.controller.view, report))

    async def action_quit(self) -> None:
        self.controller.quit()

    @property
    def _shows_chat(self) -> bool:
        return self.is_running and isinstance(self.screen, ChatScreen)

    def _open(self, screen: Screen[None]) -> None:
        if self._shows_chat:
            self.push_screen(screen)

    async def _keep_painted(self) -> None:
        chat = self.controller
        while chat.exit_code is None:
            chat.view.changed.clear()
            # The stack empties as the app shuts down.
            if self.screen_stack and isinstance(self.screen, ChatScreen | ContextScreen):
                self.screen.repaint()
            await asyncio.sleep(_FRAME_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SPINNER_SECONDS if chat.status.activity else None):
                    await chat.view.changed.wait()
        self.exit()
