"""Tools that steer the turn itself. Their results carry an action for the agent loop."""

from pydantic import Field

from llmfun.errors import ToolError
from llmfun.tools.registry import CompactNow, EndTurn, Parameters, ToolContext, ToolResult, tool


class TaskDone(Parameters):
    answer: str = Field(description="What you did or found.")
    success: bool = Field(True, description="False if you gave up.")


@tool("End the turn with your answer.", side="host")
async def task_done(params: TaskDone, context: ToolContext) -> ToolResult:
    if not params.answer.strip():
        raise ToolError("The answer is blank. Call taskDone again, and say what you did or found.")
    return ToolResult("done", action=EndTurn(params.answer, params.success))


class RequestCompression(Parameters):
    message_to_self: str = Field("", description="What you will need to know afterwards.")


@tool("Replace the older part of this conversation with a summary.", side="host", tags=("context",))
async def request_compression(params: RequestCompression, context: ToolContext) -> ToolResult:
    return ToolResult("The conversation will be compacted now.", action=CompactNow(params.message_to_self))
