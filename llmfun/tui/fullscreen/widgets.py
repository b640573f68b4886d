"""Widgets that show rows. They draw only what is in view, and take no markup."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from llmfun.tui.rows import Row, plain, span

HIGHLIGHT = Style(bgcolor="#323a4a")


def strip_of(row: Row, width: int, base: Style) -> Strip:
    return Strip(Segment.apply_style(row, base)).crop_extend(0, width, base)


def key_hints(*hints: tuple[str, str]) -> Row:
    return [part for key, effect in hints for part in (span(key, "bold"), span(f" {effect}  ", "dim"))]


class Strips(Widget):
    """As tall as its rows."""

    ALLOW_SELECT = False
    rows: Sequence[Row] = ()

    def show(self, rows: Sequence[Row]) -> None:
        if rows != self.rows:
            resized, self.rows = len(rows) != len(self.rows), rows
            self.refresh(layout=resized)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.rows)

    def render_line(self, y: int) -> Strip:
        return strip_of(self.rows[y] if y < len(self.rows) else [], self.size.width, self.rich_style)


class Pager(ScrollView, can_focus=False):
    """Rows that scroll, and that the mouse can select."""

    rows: Sequence[Row] = ()

    @property
    def room(self) -> int:
        return self.scrollable_content_region.width

    def show(self, rows: Sequence[Row]) -> None:
        resized, self.rows = len(rows) != len(self.rows), rows
        self.set_reactive(Pager.virtual_size, Size(self.room, len(rows)))  # Spares a layout of the screen.
        if resized:
            self._scroll_update(self.virtual_size)
        self.refresh()

    def go_to(self, y: float) -> None:
        self.scroll_to(y=y, animate=False, force=True)

    def turn_page(self, direction: int) -> None:
        self.go_to(self.scroll_y + direction * max(self.size.height - 2, 1))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.rows)

    def render_line(self, y: int) -> Strip:
        number = y + self.scroll_offset.y
        row = self.rows[number] if number < len(self.rows) else []
        strip = strip_of(row, self.room, self.rich_style)
        if (selection := self.text_selection) and (selected := selection.get_span(number)):
            text = plain(row)
            start, end = (cell_len(text if at < 0 else text[:at]) for at in selected)
            inside = Strip(Segment.apply_style(strip.crop(start, end), post_style=HIGHLIGHT))
            strip = Strip.join([strip.crop(0, start), inside, strip.crop(end)])
        return strip.apply_offsets(0, number)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(plain(row).rstrip() for row in self.rows)), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.refresh()


class Picker(ScrollView, can_focus=False):
    """A list with a cursor. A subclass paints its items, each `ITEM_ROWS` tall, as they come into view."""

    ALLOW_SELECT = False
    ITEM_ROWS: ClassVar = 1
    count = 0
    cursor = 0
    shows_cursor = True

    class Clicked(Message):
        """The cursor has moved to the item that was clicked."""

    def paint(self, index: int, width: int) -> list[Row]:
        raise NotImplementedError

    def fill(self, count: int, cursor: int) -> None:
        self.count = count
        self.virtual_size = Size(0, count * self.ITEM_ROWS)
        self.move_to(cursor)

    def move_to(self, index: int) -> None:
        self.cursor = max(min(index, self.count - 1), 0)
        item = Region(0, self.cursor * self.ITEM_ROWS, 1, self.ITEM_ROWS)
        self.scroll_to_region(item, animate=False, immediate=True, x_axis=False)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        if (index := (event.y + self.scroll_offset.y) // self.ITEM_ROWS) < self.count:
            self.move_to(index)
            self.post_message(self.Clicked())

    def render_line(self, y: int) -> Strip:
        index, line = divmod(y + self.scroll_offset.y, self.ITEM_ROWS)
        width, base = self.scrollable_content_region.width, self.rich_style
        if index >= self.count:
            return Strip.blank(width, base)
        is_marked = self.shows_cursor and index == self.cursor
        return strip_of(self.paint(index, width)[line], width, base + HIGHLIGHT if is_marked else base)
