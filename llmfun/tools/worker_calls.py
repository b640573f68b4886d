"""How a tool hands its work to the worker, and turns the reply into a result."""

from pydantic import BaseModel, ConfigDict

from llmfun.text import cut_end, size_of
from llmfun.tools.registry import ToolContext, ToolResult

_IGNORED = "\nNote: this path is ignored, so the user's diff will not include it."


class _Reply(BaseModel):
    model_config = ConfigDict(defer_build=True)

    text: str
    diff: str = ""
    written: str = ""  # The file that was really written, behind any links.


async def ask_worker(context: ToolContext, operation: str, **arguments: object) -> ToolResult:
    """Runs an operation in the current environment. It is told `budget`, the bytes that its text may take."""
    sandbox = await context.workarea.sandbox()
    reply = await sandbox.call(operation, {**arguments, "budget": context.result_bytes}, _Reply)
    note = _IGNORED if reply.written and _is_left_out(context, reply.written) else ""
    text = cut_end(reply.text, context.result_bytes - size_of(note), "Ask for less at a time.")
    return ToolResult(text + note, diff=reply.diff)


def _is_left_out(context: ToolContext, path: str) -> bool:
    return not context.config.sandbox_config.in_place and context.workarea.is_ignored(path)
