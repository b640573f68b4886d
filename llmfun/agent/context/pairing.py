"""Keeps each tool call with its result, since every provider rejects a history that separates them."""

from collections.abc import Iterable

from llmfun.chat import Entry, Message, ToolCall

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


def sendable(entries: Iterable[Entry]) -> list[Message]:
    """Returns a request's messages. A missing result gets a placeholder, and an orphaned one is dropped."""
    messages: list[Message] = []
    for first, *rest in groups(entries):
        head = first.message
        if head.role == "tool" or not (head.content or head.calls or head.images):
            continue
        results = {entry.message.call_id: entry.message for entry in rest}
        messages += [head, *(results.get(call.id) or cancelled(call) for call in head.calls)]
    return messages
