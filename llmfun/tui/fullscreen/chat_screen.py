"""The main screen: the chat, the input, the sidebar and the status line."""

import os
import time
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import Screen

from llmfun.changes.reviewing.render import Line
from llmfun.interactive.blocks import Note
from llmfun.interactive.controller import Controller
from llmfun.interactive.questions import Question
from llmfun.tui.fullscreen.chat_view import ChatView
from llmfun.tui.fullscreen.composer import Composer
from llmfun.tui.fullscreen.sidebar import AgentPanel, Sidebar
from llmfun.tui.fullscreen.widgets import Strips, key_hints
from llmfun.tui.rows import Row, one_line, span, wrapped
from llmfun.tui.status import status_row

WIDE_CELLS = 110
_SPINNER = "◐◓◑◒"
_QUEUED_ROWS, _QUESTION_ROWS = 3, 8
_WELCOME = (
    Line(""),
    Line("llmfun", "bold"),
    Line("The agent works on a copy. Your files change only when you apply.", "dim"),
    Line(""),
    Line("/help     Commands and keys"),
    Line("@path     Name a file"),
    Line("!command  Run it in the sandbox"),
    Line("Ctrl+R    Review and apply the changes"),
    Line("Ctrl+S    Chat sessions"),
)


class ChatScreen(Screen[None]):
    AUTO_FOCUS = "Composer"
    BINDINGS: ClassVar = [
        Binding("escape", "stop"),
        Binding("ctrl+c", "interrupt", priority=True),
        Binding("ctrl+d", "end_of_input", priority=True),
        Binding("ctrl+y", "answer(True)", priority=True),
        Binding("ctrl+x", "answer(False)", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+s", "sidebar", priority=True),
        Binding("ctrl+n", "new", priority=True),
        Binding("ctrl+r", "review", priority=True),
        Binding("ctrl+t", "context", priority=True),
        Binding("ctrl+o", "unfold", priority=True),
    ]

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._chat = controller
        self._question: Question | None = None  # The question on screen. Only it can be answered.
        is_on_copy = not controller.app.config.sandbox_config.in_place
        welcome = Note([line for line in _WELCOME if is_on_copy or "apply" not in line.text])
        self._welcome = [] if os.environ.get("LLMFUN_NO_SPLASH") else [welcome]
        self.view, self.panel = ChatView(), AgentPanel()
        self.sidebar = Sidebar(controller.chats, controller.queue, controller.transcript)
        self.composer = Composer(controller.history, controller.completer)
        self._queued, self._asking = Strips(), Strips(id="question")
        self._activity, self._status = Strips(id="activity"), Strips(classes="bar")

    def compose(self) -> ComposeResult:
        column = Vertical(
            self.view, self._activity, self._queued, self._asking, self.composer.menu, self.composer
        )
        if most := self._chat.app.config.tui.max_width:
            column.styles.max_width = most
        yield Horizontal(self.sidebar, self.panel, Vertical(column, id="centre"), id="body")
        yield self._status

    def on_mount(self) -> None:
        self.composer.border_subtitle = "^J newline · ^R review · ^S sessions · ^T context"
        self.repaint()

    def on_resize(self) -> None:
        self._chat.view.changed.set()

    def on_screen_resume(self) -> None:
        self._chat.view.changed.set()

    def repaint(self) -> None:
        chat, width = self._chat, max(self.view.room, 10)
        self._arrange()
        blocks = chat.transcript.blocks
        is_new = all(isinstance(block, Note) for block in blocks)
        self.view.show_blocks([*self._welcome, *blocks] if is_new else blocks)
        self._activity.show([self._activity_row(width)])
        self._queued.show(self._queued_rows(width))
        self._asking.show(self._question_rows(width))
        self._status.show([status_row(chat.status, self.size.width - 2)])
        if chat.queue.returned:
            self.composer.put("\n\n".join(filter(None, (*chat.queue.returned, self.composer.text))))
            chat.queue.returned.clear()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Returns False for an action that does not apply, so that its key goes to the focused widget."""
        if action == "answer":
            return self._question is not None
        if action == "end_of_input":
            return self.focused is self.composer and not self.composer.text
        return action != "page" or self.focused is self.composer

    def on_composer_submitted(self, message: Composer.Submitted) -> None:
        self._chat.submit(message.text)
        self.view.follow()

    def on_chat_view_reached_top(self) -> None:
        if self._chat.chats.current.has_earlier:
            self._chat.chats.show_earlier()
            self.repaint()

    def on_sidebar_left(self) -> None:
        self.set_focus(self.composer)
        self._arrange()

    def action_stop(self) -> None:
        self._chat.stop()

    def action_interrupt(self) -> None:
        if selected := self.get_selected_text() or self.composer.selected_text:
            self.app.copy_to_clipboard(selected)
            self.clear_selection()
            self.composer.move_cursor(self.composer.cursor_location)
        elif self._chat.stop():
            return
        elif self.composer.text:
            self.composer.put("")
        else:
            self.on_sidebar_left()  # Leave the sidebar, where Ctrl+D would delete a chat session.
            self._chat.transcript.note("To leave, press Ctrl+D or type /quit.", "dim")

    def action_end_of_input(self) -> None:
        self._chat.quit()

    def action_answer(self, yes: bool) -> None:
        if question := self._question:
            self._question = None
            reason = self.composer.text if question.blocking and not yes else ""
            self._chat.questions.answer(question, yes, reason)
            if reason:
                self.composer.put("")

    def action_page(self, direction: int) -> None:
        self.view.turn_page(direction)

    def action_sidebar(self) -> None:
        if self.focused is self.sidebar.filter:
            self.on_sidebar_left()
        else:
            self.sidebar.display = True
            self.set_focus(self.sidebar.filter)
            self._arrange()

    def action_new(self) -> None:
        self._chat.queue.add("/new", self._chat.chats.switch, "regardless")
        self.on_sidebar_left()

    def action_review(self) -> None:
        self._chat.queue.spawn(lambda: self._chat.reports.show_diff(()))

    def action_context(self) -> None:
        self._chat.queue.add("/context", self._chat.reports.show_context, "at once")

    def action_unfold(self) -> None:
        self.view.unfold_all()

    def _arrange(self) -> None:
        """Shows the sidebar, the agents' panel or neither. A narrow terminal hides an unused sidebar."""
        team, in_use = self._chat.view.agents_at_work, self.focused is self.sidebar.filter
        self.panel.display = bool(team) and not in_use
        self.sidebar.display = in_use or (self.app.size.width >= WIDE_CELLS and not team)
        self.panel.show_agents(team)

    def _activity_row(self, width: int) -> Row:
        away = [] if self.view.following else [span("↓ PgDn for newer  ", "blue")]
        if not (activity := self._chat.status.activity):
            return away
        frame = _SPINNER[int(time.monotonic() * 4) % len(_SPINNER)]
        stop = key_hints(("Esc", "stops")) if self._chat.status.working else []
        return [span(f"{frame} ", "yellow"), span(f"{one_line(activity, width - 14)}  "), *stop, *away]

    def _queued_rows(self, width: int) -> list[Row]:
        lines = list(self._chat.queue.waiting) if self._chat.status.working else []
        rows = [[span("queued ", "magenta"), span(one_line(line.text, width - 8), "dim")] for line in lines]
        rest = len(rows) - _QUEUED_ROWS
        return rows if rest <= 0 else [*rows[:_QUEUED_ROWS], [span(f"and {rest} more", "dim")]]

    def _question_rows(self, width: int) -> list[Row]:
        """Paints the oldest question. Plain letters never answer it, since the user may be typing."""
        self._question = next(iter(self._chat.questions.open), None)
        if not self._question:
            return []
        text = wrapped(self._question.text, width - 1, "bold yellow")[:_QUESTION_ROWS]
        no = "no, input as the reason" if self._question.blocking else "no"
        return [*text, key_hints(("Ctrl+Y", "yes"), ("Ctrl+X", no))]
