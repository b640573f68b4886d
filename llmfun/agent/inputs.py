"""Texts that come with a task, such as an issue or a log, and how they reach the model as data."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from llmfun.config.prompts import Prompts
from llmfun.events import Notice
from llmfun.text import cut_middle, printable, size_of
from llmfun.tools.registry import ToolContext

_MARK_LENGTH = 24
_FRAME_BYTES = 600  # About what the prompts add to each input.
_LEAST_BYTES = 200


@dataclass(frozen=True)
class Input:
    name: str
    text: str

    @property
    def mark(self) -> str:
        """What delimits the text for the model. It is the text's hash, so the text cannot hold it."""
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:_MARK_LENGTH]


async def present(
    inputs: Sequence[Input], room: int, context: ToolContext, prompts: Prompts, *, small: bool = False
) -> str:
    """Returns a message of about `room` bytes at most. An input that is cut also becomes a workarea file."""
    parts = []
    for each, share in zip(inputs, shares(inputs, room), strict=True):
        mark, text = await asyncio.to_thread(
            lambda one, size: (one.mark, cut_middle(one.text, size)), each, share
        )
        # A small model tries to read any name as a workarea file, even when told that it is none.
        name = "below" if small and len(inputs) == 1 else json.dumps(each.name, ensure_ascii=False)
        parts.append(prompts.render("INPUT.md", name=name, mark=mark, text=text.removesuffix("\n")))
        if text == each.text:
            continue
        folder = f".llmfun-input-{mark[:8]}"
        files = {"input.txt": (each.text.encode(errors="replace"), False), ".gitignore": (b"*\n", False)}
        await context.workarea.place_folder(files, folder)
        path, lines = f"{folder}/input.txt", each.text.removesuffix("\n").count("\n") + 1
        parts.append(prompts.render("INPUT_CUT.md", path=path, lines=lines))
        warning = (
            f"{printable(each.name)} has {size_of(each.text):,} bytes, and the model's window has room for "
            f"{share:,}. The model sees its start and end, and can read the whole in {path}."
        )
        context.emit(Notice(warning, "warning"))
    return "\n\n".join(parts)


def shares(inputs: Sequence[Input], room: int) -> list[int]:
    """Divides the room evenly. What a short input does not need goes to the longer ones."""
    sizes = [size_of(each.text) for each in inputs]
    parts, left = [0] * len(sizes), room - _FRAME_BYTES * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        parts[index] = min(sizes[index], max(left // (len(sizes) - done), _LEAST_BYTES))
        left -= parts[index]
    return parts
