"""Widgets that show rows. They draw only what is in view, and take no markup."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import Reactive
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from llmfun.tui.rows import Row, plain, span

_HIGHLIGHT = Style(bgcolor="#323a4a")
_CACHED_ROWS = 512
_DECORATION = re.compile(r"^ *[▌▏│](?: |$)", re.MULTILINE)


def _strip_of(row: Row, width: int, base: Style) -> Strip:
    return Strip(Segment.apply_style(row, base)).crop_extend(0, width, base)


def key_hints(*hints: tuple[str, str]) -> Row:
    return [part for key, effect in hints for part in (span(key, "bold"), span(f" {effect}  ", "dim"))]


async def edit_at_once(widget: Widget, bindings: Iterable[BindingType], key: str) -> bool:
    """Runs the binding of `key` now. Returns False if it has none."""
    # Textual would run it only after later keys have been typed, which garbles fast or piped input.
    for binding in Binding.make_bindings(bindings):
        if binding.key == key:
            await widget.run_action(binding.action)
            return True
    return False


class Strips(Widget):
    """A widget that is as tall as its rows, and does not scroll."""

    ALLOW_SELECT = False
    rows: Sequence[Row] = ()

    def show(self, rows: Sequence[Row]) -> None:
        if rows != self.rows:
            resized, self.rows = len(rows) != len(self.rows), rows
            self.refresh(layout=resized)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.rows)

    def render_line(self, y: int) -> Strip:
        return _strip_of(self.rows[y] if y < len(self.rows) else [], self.size.width, self.rich_style)


class _Scroller(ScrollView, can_focus=False):
    """A scroll view that caches lines by content. Textual caches by position, so scrolling would miss."""

    virtual_size = Reactive(Size(0, 0))  # The inherited one redoes the layout for every new row.

    def __init__(self, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._strips: LRUCache[object, Strip] = LRUCache(_CACHED_ROWS)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self.virtual_size.height

    def _set_height(self, rows: int) -> None:
        if rows != self.virtual_size.height:
            self.virtual_size = Size(0, rows)
            self._scroll_update(self.virtual_size)
            self.refresh(layout=self.styles.is_auto_height)
        self.refresh()

    def _cached(self, row: Row, base: Style) -> Strip:
        key = (tuple(row), self.size.width, base)
        if (strip := self._strips.get(key)) is None:
            strip = self._strips[key] = self._coloured(_strip_of(row, self.size.width, base))
        return strip

    def _coloured(self, strip: Strip) -> Strip:
        """Turns terminal colours into the theme's, or into none."""
        for each in self.get_line_filters():
            strip = strip.apply_filter(each, self.background_colors[1])
        return strip


class Pager(_Scroller):
    rows: Sequence[Row] = ()

    @property
    def room(self) -> int:
        """The width available for text, between the margin and the scroll bar."""
        return max(self.size.width - 2, 0)

    def show(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._set_height(len(rows))

    def go_to(self, y: float) -> None:
        self.scroll_to(y=y, animate=False, force=True)

    def turn_page(self, direction: int) -> None:
        self.go_to(self.scroll_y + direction * max(self.size.height - 2, 1))

    def render_lines(self, crop: Region) -> list[Strip]:
        base, lines = self.rich_style, crop.line_range
        if self.text_selection:
            strips = [self._coloured(self.render_line(y)) for y in lines]
        else:
            strips = [self._cached(self._row_at(y), base) for y in lines]
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def render_line(self, y: int) -> Strip:
        """Paints a line with its selection, and the offsets that tell Textual what the mouse is on."""
        number, row = y + self.scroll_offset.y, self._row_at(y)
        strip = _strip_of(row, self.size.width, self.rich_style)
        if (selection := self.text_selection) and (selected := selection.get_span(number)):
            text = plain(row)
            start, end = (cell_len(text if at < 0 else text[:at]) for at in selected)
            inside = Strip(Segment.apply_style(strip.crop(start, end), post_style=_HIGHLIGHT))
            strip = Strip.join([strip.crop(0, start), inside, strip.crop(end)])
        return strip.apply_offsets(0, number)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        """Returns the selected text, without the bars beside tasks, code and output."""
        text = selection.extract("\n".join(f" {plain(row)}".rstrip() for row in self.rows))
        return _DECORATION.sub("", text), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.refresh()

    def _row_at(self, y: int) -> Row:
        number = y + self.scroll_offset.y
        return [span(" "), *self.rows[number]] if number < len(self.rows) else []


class Picker(_Scroller):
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
        self._set_height(count * self.ITEM_ROWS)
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

    def render_lines(self, crop: Region) -> list[Strip]:
        width, base = self.scrollable_content_region.width, self.rich_style
        positions = [divmod(y + self.scroll_offset.y, self.ITEM_ROWS) for y in crop.line_range]
        items = {index: self.paint(index, width) for index in dict(positions) if index < self.count}
        marked = self.cursor if self.shows_cursor and self.count else None
        strips = (
            self._cached(
                items[index][line] if index in items else [], base + _HIGHLIGHT if index == marked else base
            )
            for index, line in positions
        )
        return [strip.crop(crop.x, crop.right) for strip in strips]
