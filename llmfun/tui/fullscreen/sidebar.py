"""The left column: the chat sessions to filter, switch, rename and delete, or else the agents at work."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.widgets import Input

from llmfun.chat import SessionId
from llmfun.errors import LlmfunError
from llmfun.interactive.line_queue import LineQueue
from llmfun.interactive.navigator import Navigator
from llmfun.interactive.session_list import UNTITLED, Listed, SessionMatch, search
from llmfun.interactive.transcript import Transcript
from llmfun.interactive.view import Watched
from llmfun.sessions.store import ChatSession
from llmfun.tui.fullscreen.widgets import Pager, Picker, Strips, edit_at_once, key_hints
from llmfun.tui.rows import Row, one_line, span, wrapped
from llmfun.tui.status import agent_rows

_PANEL_CELLS = 24
_FILTER = "Filter chat sessions"
_HINTS = [
    key_hints(("Enter", "open"), ("^N", "new"), ("Esc", "back")),
    key_hints(("F2", "rename"), ("^D", "delete")),
]


class AgentPanel(Pager):
    def show_agents(self, agents: Sequence[Watched]) -> None:
        done = sum(agent.state not in ("waiting", "running") for agent in agents)
        rows = [[span("Agents", "bold"), span(f"  {done} of {len(agents)} done", "dim")], []]
        rows += [row for agent in agents for row in agent_rows(agent, _PANEL_CELLS)]
        if rows != self.rows:
            self.show(rows)


class Filter(Input):
    virtual_size = Reactive(Size(0, 0))  # The inherited one redoes the layout on every key.

    async def _on_key(self, event: events.Key) -> None:
        if await edit_at_once(self, Input.BINDINGS, event.key):
            event.stop()
            event.prevent_default()


class SessionRows(Picker):
    ITEM_ROWS = 2
    hits: Sequence[SessionMatch] = ()
    active: SessionId | None = None
    shows_cursor = False

    @property
    def chosen(self) -> Listed | None:
        return self.hits[self.cursor].listed if self.hits else None

    def paint(self, index: int, width: int) -> list[Row]:
        listed, _, in_title, in_preview = self.hits[index]
        is_active, count = listed.session.id == self.active, f" {listed.messages:,} "
        title = _marked(listed.title, in_title, width - len(count) - 3, "bold" if is_active else "")
        gap = " " * (width - len(count) - 3 - sum(part.cell_length for part in title))
        return [
            [span(" ● " if is_active else "   ", "green"), *title, span(gap + count, "dim")],
            [span("   "), *_marked(listed.preview, in_preview, width - 4, "dim")],
        ]


class Sidebar(Vertical):
    """Lists the chat sessions. The filter keeps the focus while the arrow keys move through the list."""

    BINDINGS: ClassVar = [
        Binding("up", "move(-1)", priority=True),
        Binding("down", "move(1)", priority=True),
        Binding("pageup", "move(-10)", priority=True),
        Binding("pagedown", "move(10)", priority=True),
        Binding("escape", "back", priority=True),
        Binding("f2", "rename", priority=True),
        Binding("ctrl+d", "delete", priority=True),
    ]

    class Left(Message):
        """The user is done with the sidebar."""

    def __init__(self, chats: Navigator, queue: LineQueue, transcript: Transcript) -> None:
        super().__init__()
        self.filter = Filter(placeholder=_FILTER)
        self.filter.cursor_blink = False
        self.list = SessionRows()
        self._footer = Strips()
        self._chats, self._queue, self._transcript = chats, queue, transcript
        self._sessions: list[Listed] = []
        self._renaming: ChatSession | None = None
        self._pending_delete: SessionId | None = None

    def compose(self) -> ComposeResult:
        yield from (self.filter, self.list, self._footer)

    def on_mount(self) -> None:
        self.call_after_refresh(self.run_worker, self._keep_listed)

    def on_descendant_focus(self) -> None:
        self.list.shows_cursor = True
        self._chats.listing_changed.set()  # Another process may have added one.
        if not (self._renaming or self._pending_delete):
            self._disarm()
        self.list.refresh()

    def on_descendant_blur(self) -> None:
        self.list.shows_cursor = False
        self._reset()

    def on_input_changed(self) -> None:
        if not self._renaming:
            self._fill(keep_cursor=not self.filter.value)
            self._disarm()

    def on_input_submitted(self) -> None:
        if self._renaming:
            self._queue.spawn(partial(self._chats.rename, self.filter.value, self._renaming))
            self._reset()
        elif chosen := self.list.chosen:
            switch = partial(self._chats.switch, chosen.session)
            self._queue.add(f"/switch {chosen.title}", switch, "regardless")
            self.post_message(self.Left())

    def on_picker_clicked(self) -> None:
        self._renaming = None
        self.on_input_submitted()

    def action_move(self, step: int) -> None:
        if not self._renaming:
            self.list.move_to(self.list.cursor + step)
            self._disarm()

    def action_back(self) -> None:
        if self._pending_delete:
            self._disarm()
        elif self._renaming or self.filter.value:
            self._reset()
        else:
            self.post_message(self.Left())

    def action_rename(self) -> None:
        if chosen := self.list.chosen:
            self._renaming, self._pending_delete = chosen.session, None
            self.filter.value = "" if chosen.title == UNTITLED else chosen.title
            self.filter.placeholder = "The new title"
            self.filter.select_all()
            self._footer.show([key_hints(("Enter", "rename"), ("Esc", "cancel"))])

    async def action_delete(self) -> None:
        if self._renaming or not (chosen := self.list.chosen):
            return
        if self._pending_delete == chosen.session.id:
            delete = partial(self._chats.delete, chosen.session)
            self._queue.add(f"/delete {chosen.title}", delete, "regardless")
            self._disarm()
        else:
            self._queue.spawn(partial(self._warn_of_delete, chosen))

    async def _warn_of_delete(self, chosen: Listed) -> None:
        loss = await self._chats.loss_on_delete(chosen.session)
        rows = wrapped(
            f'Delete "{one_line(chosen.title, 60)}"? {loss}'.strip(), self._footer.size.width, "red"
        )
        self._footer.show([*rows, key_hints(("^D", "delete"), ("Esc", "keep"))])
        self._pending_delete = chosen.session.id

    async def _keep_listed(self) -> None:
        changed = self._chats.listing_changed
        while await changed.wait():
            changed.clear()
            try:
                self._sessions = await self._chats.listing()
            except (LlmfunError, OSError) as error:
                self._transcript.note(f"The chat sessions cannot be listed: {error}", "yellow")
            self._fill(keep_cursor=self.screen.focused is self.filter)

    def _fill(self, *, keep_cursor: bool) -> None:
        """Filters the list. Unless `keep_cursor`, the cursor moves to the best match or the open session."""
        rows, query = self.list, "" if self._renaming else self.filter.value
        rows.active = self._chats.current.session.id
        wanted = rows.chosen.session.id if keep_cursor and rows.chosen else None if query else rows.active
        rows.hits = search(self._sessions, query)
        ids = [hit.listed.session.id for hit in rows.hits]
        rows.fill(len(ids), ids.index(wanted) if wanted in ids else 0)

    def _reset(self) -> None:
        self._renaming, self.filter.value, self.filter.placeholder = None, "", _FILTER
        self._disarm()
        self.list.refresh()

    def _disarm(self) -> None:
        self._pending_delete = None
        self._footer.show(_HINTS if self.list.shows_cursor else [])


def _marked(text: str, positions: Sequence[int], width: int, style: str) -> Row:
    """Highlights the letters at `positions`. The start is cut off if a match would be out of sight."""
    start = max(positions[0] - 4, 0) if positions and positions[-1] >= width - 1 else 0
    shown = one_line(f"…{text[start + 1 :]}" if start else text, width)
    if not positions:
        return [span(shown, style)]
    runs = groupby(enumerate(shown, start), key=lambda pair: pair[0] in positions)
    return [span("".join(letter for _, letter in run), "bold yellow" if hit else style) for hit, run in runs]
