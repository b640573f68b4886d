"""Keeps each tool call with its result, since every provider rejects a history that separates them."""

from collections.abc import Iterable, Iterator, Sequence

from llmfun.chat import Entry, Message, ToolCall
from llmfun.models.memo import Memo

Group = list[Entry]


def groups(entries: Iterable[Entry]) -> list[Group]:
    """Groups each reply with the results that follow it. Every other entry is a group of its own."""
    found: list[Group] = []
    for entry in entries:
        if entry.kind == "result" and found:
            found[-1].append(entry)
        else:
            found.append([entry])
    return found


def unanswered(group: Group) -> list[ToolCall]:
    answered = {entry.message.call_id for entry in group[1:]}
    return [call for call in group[0].message.calls if call.id not in answered]


def cancelled(call: ToolCall) -> Message:
    text = "error: The call was interrupted. It may have run in part, so check before you repeat it."
    return Message("tool", text, call_id=call.id, tool=call.name, ok=False)


def sendable(entries: Sequence[Entry], memo: Memo) -> list[Message]:
    """Returns a request's messages. A missing result gets a placeholder, and an orphaned one is dropped."""
    last = next((at for at in reversed(range(len(entries))) if entries[at].kind != "result"), 0)
    return [*memo.fold(_Paired, entries[:last]).messages, *_paired(entries[last:])]


class _Paired:
    """The messages of whole groups."""

    def __init__(self) -> None:
        self.messages: list[Message] = []

    def extend(self, items: Sequence[Entry]) -> None:
        self.messages += _paired(items)


def _paired(entries: Iterable[Entry]) -> Iterator[Message]:
    for first, *rest in groups(entries):
        head = first.message
        if head.role != "tool" and (head.content or head.calls or head.images):
            results = {entry.message.call_id: entry.message for entry in rest}
            yield from (head, *(results.get(call.id) or cancelled(call) for call in head.calls))
