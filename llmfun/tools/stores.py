"""Helpers for the tools over the host's stores: they call a store safely, and lay out what it found."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import TypeVar

from llmfun.aio import in_abandonable_thread
from llmfun.errors import LlmfunError, StoreError, ToolError
from llmfun.events import Notice
from llmfun.tools.registry import ToolContext

T = TypeVar("T")
_SPARE_BYTES = 100


async def use_store(context: ToolContext, work: Callable[[], T]) -> T:
    """Runs blocking `work`. A broken store fails this one call, and the user is warned."""
    try:
        return await in_abandonable_thread(work)
    except StoreError as error:
        context.emit(Notice(str(error), "warning"))
        raise ToolError(f"{error} The user has been told. Go on without it.") from error
    except LlmfunError as error:
        raise ToolError(str(error)) from error


def fitting(notes: Sequence[str], blocks: Sequence[str], context: ToolContext) -> str:
    """Joins the notes and as many whole blocks as fit in a result. The first block is always kept."""
    room = context.result_bytes - len("".join(notes).encode()) - _SPARE_BYTES
    sizes = accumulate(len(block.encode()) + 2 for block in blocks)
    count = max(sum(size <= room for size in sizes), 1)
    left_out = [f"[{len(blocks) - count} more did not fit.]"] if count < len(blocks) else []
    return "\n\n".join([*notes, *blocks[:count], *left_out])


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M")
