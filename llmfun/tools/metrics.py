"""Tools that show the model its own record of tool calls."""

import asyncio

from pydantic import Field

from llmfun.metrics.monitor import Monitor
from llmfun.metrics.records import Record, RecordReader, calls_in
from llmfun.metrics.summary import describe_call, summarise
from llmfun.text import cut_end
from llmfun.tools.registry import Parameters, ToolContext, tool


class GetToolHistory(Parameters):
    limit: int = Field(10, ge=1)
    max_length: int = Field(100, ge=1, description="Characters shown of each result.")


@tool("Show counts, failure rates and times of this project's tool calls.", side="host", tags=("metrics",))
async def get_metrics(params: Parameters, context: ToolContext) -> str:
    text = summarise(await _records(context)).to_text()
    return cut_end(text, context.result_bytes, "The user can see all with `llmfun tool_metrics`.")


@tool("List this project's latest tool calls, newest first.", side="host", tags=("metrics",))
async def get_tool_history(params: GetToolHistory, context: ToolContext) -> str:
    calls = reversed(calls_in(await _records(context))[-params.limit :])
    lengths = context.config.tool_limits.max_arg_length, params.max_length
    text = "\n".join(f"{number}. {describe_call(call, *lengths)}" for number, call in enumerate(calls, 1))
    return cut_end(text or "No tool calls are recorded yet.", context.result_bytes, "Lower maxLength.")


async def _records(context: ToolContext) -> list[Record]:
    return await asyncio.to_thread(RecordReader(context.service(Monitor).path).read)
