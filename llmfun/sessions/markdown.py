"""A history as Markdown, for people to read."""

import re
from collections.abc import Iterable, Iterator

from llmfun.chat import Entry


def to_markdown(title: str, entries: Iterable[Entry]) -> str:
    return "\n\n".join([f"# {title}", *(block for entry in entries for block in _blocks(entry))]) + "\n"


def _blocks(entry: Entry) -> Iterator[str]:
    message = entry.message
    if entry.kind == "task":
        yield from (f"## Turn {entry.turn}", _quoted(message.content))
    elif entry.kind == "reply":
        yield from filter(None, [message.content])
        for call in message.calls:
            if call.name != "taskDone":
                yield from (f"**{call.name}**", _fenced(call.arguments))
    elif entry.kind == "result":
        yield entry.answer or _fenced(message.content)
    elif entry.kind == "summary" or entry.notes.get("shown"):
        yield _fenced(message.content)


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"
