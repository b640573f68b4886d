"""The context screen: tokens by section, the memories in the window, and each agent's transcript."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.screen import Screen

from llmfun.changes.reviewing.render import Line
from llmfun.interactive.blocks import Note
from llmfun.interactive.view import View, Watched
from llmfun.tui.fullscreen.chat_view import ChatView
from llmfun.tui.fullscreen.widgets import Pager, Picker, Strips, key_hints
from llmfun.tui.paint import line_rows
from llmfun.tui.rows import Row, span
from llmfun.tui.status import agent_rows

_NO_AGENTS = Note([Line("No other agent has run in this chat session yet.", "dim")])
_HINTS = key_hints(("↑↓", "agent"), ("PgUp PgDn", "scroll"), ("^O", "unfold"), ("Esc", "back"))


class AgentRows(Picker):
    ITEM_ROWS = 2
    agents: Sequence[Watched] = ()

    def paint(self, index: int, width: int) -> list[Row]:
        return [[span(" "), *row] for row in agent_rows(self.agents[index], width - 2)]


class ContextScreen(Screen[None]):
    BINDINGS: ClassVar = [
        Binding("escape,q", "dismiss"),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("ctrl+o", "unfold"),
    ]

    def __init__(self, view: View, report: Sequence[Line]) -> None:
        super().__init__()
        self._view = view
        self._report = report
        self._title, self._hints = Strips(classes="bar"), Strips(classes="bar")
        self._sections, self._agents = Pager(id="sections"), AgentRows(classes="picker")
        self._transcript = ChatView()

    def compose(self) -> ComposeResult:
        yield from (self._title, self._sections)
        yield Container(self._agents, self._transcript, classes="panes")
        yield self._hints

    def on_mount(self) -> None:
        self._title.show([[span("Context", "bold")]])
        self._hints.show([_HINTS])
        self._sections.show(
            [*(row for line in self._report for row in line_rows(line, self.app.size.width - 2)), []]
        )
        self.repaint()

    def repaint(self) -> None:
        rows = self._agents
        rows.agents = list(self._view.agents.values())
        rows.display = bool(rows.agents)
        rows.fill(len(rows.agents), rows.cursor)
        self._transcript.show_blocks(
            rows.agents[rows.cursor].transcript.blocks if rows.agents else [_NO_AGENTS]
        )

    def on_picker_clicked(self) -> None:
        self.repaint()

    def action_move(self, step: int) -> None:
        self._agents.move_to(self._agents.cursor + step)
        self.repaint()

    def action_page(self, direction: int) -> None:
        self._transcript.turn_page(direction)

    def action_unfold(self) -> None:
        self._transcript.unfold_all()
