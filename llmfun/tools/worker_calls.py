"""Lets tools call the worker: for an operation's result, or for a file's bytes."""

import asyncio

from llmfun.errors import ToolError
from llmfun.project.paths import listed
from llmfun.text import cut_end, size_of
from llmfun.tools.registry import ToolContext, ToolResult
from llmfun_worker.protocol import FileRequest, ReadBytesRequest, TextReply, WorkerRequest

_IGNORED = "\nNote: {} is ignored, so the user's diff will not include it."
_MOST_PATHS = 500  # The worker is not trusted to keep to its own limit.
_TRANSFER_SECONDS = 120


async def ask_worker(context: ToolContext, request: WorkerRequest[TextReply]) -> ToolResult:
    """Runs an operation in the current environment, and cuts its text to fit a result."""
    if isinstance(request, FileRequest) and not context.for_model:
        request = type(request)(**{**vars(request), "cells": False})
    reply = await (await context.workarea.sandbox()).call(request)
    written = [path for path in (reply.written, *reply.also_written[:_MOST_PATHS]) if path]
    ignored = [path for path in written if await context.workarea.is_undelivered(path)]
    note = _IGNORED.format(listed(ignored) if reply.also_written else "this path") if ignored else ""
    text = cut_end(reply.text, context.result_bytes - size_of(note), "Ask for less at a time.")
    return ToolResult(text + note, diff=reply.diff, written=tuple(written))


async def read_bytes(context: ToolContext, path: str, limit: int) -> bytes:
    """Returns a workarea file's bytes. Raises `ToolError` if it has more than `limit`."""
    sandbox = await context.workarea.sandbox()
    data = bytearray()
    try:
        async with (
            asyncio.timeout(_TRANSFER_SECONDS),
            sandbox.open(ReadBytesRequest(path=path, limit=limit)) as channel,
        ):
            async for chunk in channel:
                data += chunk
                if len(data) > limit:
                    raise ToolError(f"{path} is larger than {limit:,} bytes. Use a smaller file.")
            await channel.reply()
    except TimeoutError:
        raise ToolError(f"{path} did not arrive within {_TRANSFER_SECONDS} s. Try again.") from None
    return bytes(data)
