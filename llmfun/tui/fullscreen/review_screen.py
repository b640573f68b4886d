"""The review screen: the changed files and their diffs; apply all or some, branch, discard, undo."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.reviewing.render import Line, file_lines
from llmfun.changes.reviewing.render_series import series_lines
from llmfun.errors import LlmfunError, UsageError
from llmfun.interactive.navigator import Navigator
from llmfun.interactive.reports import diff_notes
from llmfun.interactive.review import ReviewActions
from llmfun.interactive.transcript import for_the_chat
from llmfun.project.paths import listed, shown
from llmfun.text import counted
from llmfun.tui.fullscreen.composer import Composer
from llmfun.tui.fullscreen.widgets import Pager, Picker, Strips, key_hints
from llmfun.tui.rows import Row, chopped, one_line, span, wrapped

_STATUS_STYLES = {"added": "green", "deleted": "red", "modified": "yellow"}
_HINTS = key_hints(
    ("Space", "mark"),
    ("a", "apply"),
    ("A", "apply all"),
    ("b", "branch"),
    ("d", "discard"),
    ("u", "undo turn"),
    ("Esc", "back"),
)


class Changed(NamedTuple):
    path: str
    status: str
    added: int
    removed: int
    needs_care: bool
    lines: list[Line]


class FileRows(Picker):
    files: Sequence[Changed] = ()
    marked: frozenset[str] = frozenset()

    def paint(self, index: int, width: int) -> list[Row]:
        file = self.files[index]
        size = [span(f" +{file.added}", "green"), span(f" -{file.removed} ", "red")]
        room = width - 9 - sum(part.cell_length for part in size)
        name = one_line(shown(file.path)[::-1], room)[::-1]  # The end of a path says the most.
        start = [
            span(" [x] ", "bold") if file.path in self.marked else span(" [ ] ", "dim"),
            span(file.status[0].upper(), _STATUS_STYLES[file.status]),
            span("! " if file.needs_care else "  ", "bold red"),
            span(name, "yellow" if file.needs_care else ""),
        ]
        return [[*start, span(" " * (width - sum(part.cell_length for part in (*start, *size)))), *size]]


class ReviewScreen(Screen[None]):
    # Handled in `on_key`, as Textual's bindings can run after later keys, and confirming depends on order.
    _KEYS: ClassVar = {
        "escape": "app.pop_screen",
        "q": "app.pop_screen",
        "up": "move(-1)",
        "down": "move(1)",
        "k": "scroll_diff(-1)",
        "j": "scroll_diff(1)",
        "pageup": "page(-1)",
        "pagedown": "page(1)",
        "space": "mark",
        "a": "apply",
        "A": "apply_all",
        "b": "branch",
        "d": "discard",
        "u": "undo",
    }

    def __init__(
        self, chats: Navigator, actions: ReviewActions, paths: Sequence[str], composer: Composer
    ) -> None:
        super().__init__()
        self._chats, self._actions, self._composer = chats, actions, composer
        self._reviewed = chats.current
        self._paths = paths
        self._changed: list[Changed] = []
        self._notes: list[Line] = []
        self._asked = ""  # The pending confirmation. Pressing the same key again confirms it.
        self._title, self._message, self._hints = Strips(classes="bar"), Strips(), Strips(classes="bar")
        self._files, self._diff = FileRows(id="files", classes="picker"), Pager()

    async def load(self) -> None:
        """Reads the diff. Call it before the screen is pushed, so that a wrong path fails in the chat."""
        self._changed, self._notes = await self._reviewed.with_changes(self._read)
        await self._chats.count_unapplied()

    def compose(self) -> ComposeResult:
        yield self._title
        yield Container(self._files, self._diff, classes="panes")
        yield from (self._message, self._hints)

    def on_mount(self) -> None:
        self._hints.show([_HINTS])
        self._fill()

    def on_resize(self) -> None:
        self.call_after_refresh(self._show_diff)

    async def on_key(self, event: events.Key) -> None:
        if self._asked and event.key not in ("a", "A", "b", "d", "u"):
            self._tell("")
        if self.is_active and (action := self._KEYS.get(event.key)):
            event.stop()
            await self.run_action(action)

    def on_picker_clicked(self) -> None:
        self.action_move(0)

    def action_move(self, step: int) -> None:
        self._files.move_to(self._files.cursor + step)
        self._tell("")
        self._show_diff()

    def action_scroll_diff(self, step: int) -> None:
        self._diff.go_to(self._diff.scroll_y + step)

    def action_page(self, direction: int) -> None:
        self._diff.turn_page(direction)

    def action_mark(self) -> None:
        self._files.marked ^= set(self._under_cursor)
        self.action_move(1)

    async def action_apply(self) -> None:
        await self._apply(self._chosen, "a")

    async def action_apply_all(self) -> None:
        await self._apply([file.path for file in self._files.files], "A")

    def action_branch(self) -> None:
        """Begins the command in the chat's input, where the user adds the name and any options."""
        marked = sorted(self._files.marked)
        count = counted(len(marked or self._files.files), "file")
        if self._composer.text:
            self._tell("The chat's input holds a draft. Send or clear it, and press b again.", "yellow")
        elif self._files.files and self._confirmed(f"Press b again to name a new branch for {count}."):
            paths = [f"./{path}" if path.startswith("-") else path for path in marked or self._paths]
            self._composer.put(f"/apply {shlex.join([*paths, '--branch'])} ")
            self.app.pop_screen()

    async def action_discard(self) -> None:
        chosen = self._chosen
        if chosen and self._confirmed(
            f"Press d again to discard the changes to {counted(len(chosen), 'file')}."
        ):
            await self._act(partial(self._actions.discard, chosen))

    async def action_undo(self) -> None:
        if self._confirmed("Press u again to take back the last turn."):
            await self._act(self._actions.undo)

    @property
    def _under_cursor(self) -> list[str]:
        return [self._files.files[self._files.cursor].path] if self._files.files else []

    @property
    def _chosen(self) -> list[str]:
        return sorted(self._files.marked) or self._under_cursor

    async def _apply(self, paths: Sequence[str], key: str) -> None:
        """Applies on the second press, since the screen may open while someone is typing."""
        risky = [file.path for file in self._files.files if file.needs_care and file.path in paths]
        care = f" Look closely at {listed(risky)}." if risky else ""
        if paths and self._confirmed(
            f"Press {key} again to write {counted(len(paths), 'file')} to the project.{care}"
        ):
            await self._act(partial(self._actions.apply, paths))

    def _read(self, changes: ChangeSet) -> tuple[list[Changed], list[Line]]:
        diff = changes.diff(self._paths)
        files = [
            Changed(
                file.path,
                file.status,
                file.count(b"+"),
                file.count(b"-"),
                bool(file.call_out or file.test_change) or file.path in diff.conflicts,
                list(file_lines(file)),
            )
            for file in diff.files
        ]
        return files, [*diff_notes(diff), *series_lines(diff.series)]

    async def _act(self, work: Callable[[], Awaitable[str]]) -> None:
        """Runs an action, and then shows the changes as they are now, even if the action was refused."""
        try:
            if self._chats.current is not self._reviewed:
                raise UsageError("Another chat session has been opened. Press Esc, and review again.")
            try:
                self._tell(await work(), "green")
            finally:
                self._paths = ()
                await self.load()
        except (LlmfunError, OSError) as error:
            self._tell(for_the_chat(str(error)), "red")
        self._fill()

    def _confirmed(self, question: str) -> bool:
        if self._asked == question:
            return True
        self._tell(question, "yellow")
        self._asked = question
        return False

    def _tell(self, text: str, style: str = "") -> None:
        self._asked = ""
        self._message.show(wrapped(text, self.size.width - 2, style) if text else [])

    def _fill(self) -> None:
        files = self._files.files = self._changed
        self._files.marked &= {file.path for file in files}
        sizes = f"+{sum(file.added for file in files):,} -{sum(file.removed for file in files):,}"
        summary = span(
            f"  {counted(len(files), 'changed file')}, {sizes}    ↑↓ file  PgUp PgDn scroll", "dim"
        )
        self._title.show([[span("Review", "bold"), summary]])
        self._files.fill(len(files), self._files.cursor)
        self.call_after_refresh(self._show_diff)

    def _show_diff(self) -> None:
        files, width = self._files.files, self._diff.room
        lines = files[self._files.cursor].lines if files else [Line("No changes.")]
        rows = [row for text, style in lines for row in chopped(text, width, style)]
        notes = [row for text, style in self._notes for row in wrapped(text, width, style)]
        self._diff.show([*rows, [], *notes])
        self._diff.go_to(0)
