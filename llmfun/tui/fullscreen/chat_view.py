"""Shows a transcript. A block is painted once, and again only when it or the width changes."""

from bisect import bisect_right
from collections.abc import Sequence

from textual import events
from textual.message import Message

from llmfun.interactive.blocks import Block, Card, Note, Reasoning, Said
from llmfun.tui.fullscreen.widgets import Pager
from llmfun.tui.paint import block_rows
from llmfun.tui.rows import Row


class ChatView(Pager):
    """A pager of blocks. It follows the end of the transcript until the user scrolls away."""

    class ReachedTop(Message):
        pass

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.following = True
        self._blocks: Sequence[Block] = ()
        self._starts: list[int] = []
        self._painted: dict[Block, tuple[object, list[Row]]] = {}

    def show_blocks(self, blocks: Sequence[Block]) -> None:
        """Shows the blocks. The one at the top stays there, whatever is added or rewrapped above it."""
        anchor = self._block_at(self.scroll_offset.y)
        offset = self.scroll_offset.y - self._start_of(anchor) if anchor else 0
        following = self.following or anchor not in blocks
        if self._lay_out(blocks):
            self.go_to(self.max_scroll_y if following or not anchor else self._start_of(anchor) + offset)
            self.following = following

    def unfold_all(self) -> None:
        foldable = [block for block in self._blocks if isinstance(block, Card | Reasoning)]
        expand = not all(block.expanded for block in foldable)
        for block in foldable:
            block.expanded = expand
        self.show_blocks(self._blocks)

    def follow(self) -> None:
        self.go_to(self.max_scroll_y)
        self.following = True

    def turn_page(self, direction: int) -> None:
        if direction < 0 and not self.scroll_y:
            self.post_message(self.ReachedTop())
        super().turn_page(direction)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.following = new_value >= self.max_scroll_y
        if not new_value and not self.following:
            self.post_message(self.ReachedTop())

    def on_resize(self) -> None:
        self.show_blocks(self._blocks)
        if self.following:
            self.follow()

    def on_click(self, event: events.Click) -> None:
        block = self._block_at(event.y + self.scroll_offset.y)
        if isinstance(block, Card | Reasoning) and not self.text_selection:
            block.expanded = not block.expanded
            self.show_blocks(self._blocks)

    def _lay_out(self, blocks: Sequence[Block]) -> bool:
        """Paints the blocks that need it, and stacks all of them. Returns True if anything changed."""
        self._blocks, width = list(blocks), self.room
        painted = {block: self._paint(block, width) for block in blocks}
        self._starts, rows, previous = [], list[Row](), None
        for block, (_, own) in painted.items():
            rows += [[]] if rows and own and not _belong_together(previous, block) else []
            self._starts.append(len(rows))
            rows += own
            previous = block
        changed, self._painted = painted != self._painted, painted
        if changed:
            self.show(rows)
        return changed

    def _paint(self, block: Block, width: int) -> tuple[object, list[Row]]:
        key = (block.version, block.expanded, width)
        if (old := self._painted.get(block)) and old[0] == key:
            return old
        return key, block_rows(block, width) if width else []

    def _start_of(self, block: Block) -> int:
        return self._starts[self._blocks.index(block)]

    def _block_at(self, y: int) -> Block | None:
        return self._blocks[bisect_right(self._starts, y) - 1] if self._starts else None


def _belong_together(first: Block | None, second: Block) -> bool:
    if isinstance(second, Note):
        return isinstance(first, Note | Said)
    return isinstance(first, Card | Reasoning) and isinstance(second, Card | Reasoning)
