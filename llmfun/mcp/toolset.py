"""The tools that an MCP client gets, and the chat session whose workarea they act on."""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace

import structlog

from llmfun.agent.broker import filtered
from llmfun.app import App
from llmfun.chat import Json, Message, SessionId, ToolCall, ToolSchema
from llmfun.config.sections.tools import NameFilter
from llmfun.errors import LlmfunError
from llmfun.events import TurnStarted
from llmfun.tools.registry import Tool, ToolContext, ToolResult

_TASK = "Work by an MCP client"
# A client keeps its own conversation, so there is no history of it to search.
_HISTORY_TAGS = {"dialogue", "reasoning"}


async def described_tools(app: App, names: NameFilter) -> list[tuple[Tool, ToolSchema]]:
    usable = [tool for tool in app.tools if _HISTORY_TAGS.isdisjoint(tool.tags)]
    async with app.throwaway() as unused:  # Descriptions quote the environment's limits. Nothing starts.
        context = app.tool_context(unused, SessionId(""))
        tools = filtered(filtered(usable, app.config.tool_filter), names)
        return [(tool, tool.schema(context)) for tool in tools]


class Toolset:
    """A connection is one turn. It begins at the first call, as clients start servers they never use."""

    def __init__(self, app: App, session: str | None, *, new: bool) -> None:
        self._app = app
        self._session, self._new = session, new
        self._context: ToolContext | None = None
        self._checkpoint: asyncio.Task[None] | None = None
        self._opening, self._writing = asyncio.Lock(), asyncio.Lock()
        self._numbers = itertools.count(1)
        self._closing = AsyncExitStack()

    async def call(self, tool: Tool, arguments: Json) -> ToolResult:
        """Calls that write run one at a time, in the order in which they came."""
        call = ToolCall(f"mcp{next(self._numbers)}", tool.name, json.dumps(arguments))
        try:
            async with self._writing if tool.writes else nullcontext():
                context = await self._ready()
                try:
                    return (await self._app.dispatcher.dispatch(call, lambda _: tool, context)).result
                finally:
                    if tool.writes:
                        self._checkpoint = asyncio.create_task(context.workarea.checkpoint())
        except LlmfunError as error:
            return ToolResult(f"error: {error}", ok=False)

    async def close(self) -> None:
        await self._closing.aclose()

    async def _ready(self) -> ToolContext:
        async with self._opening:
            self._context = self._context or await self._open()
        await self._settle()
        return self._context

    async def _open(self) -> ToolContext:
        async with AsyncExitStack() as stack:
            session = self._app.choose_session(self._session, new=self._new)
            runner = await stack.enter_async_context(self._app.open_session(session))
            turn = runner.history.next_turn()
            runner.history.add("task", Message("user", _TASK))
            self._app.bus.emit(TurnStarted(turn, _TASK))
            await runner.workarea.begin_turn(turn)
            stack.push_async_callback(runner.workarea.end_turn, turn)
            stack.push_async_callback(self._settle)
            self._closing = stack.pop_all()
        return replace(self._app.tool_context(runner.workarea, session.id), turn=turn)

    async def _settle(self) -> None:
        """Waits for the checkpoint that the last call left running."""
        if checkpoint := self._checkpoint:
            await asyncio.wait([checkpoint])
            self._checkpoint = None if self._checkpoint is checkpoint else self._checkpoint
            if error := checkpoint.exception():
                structlog.get_logger().warning(f"A checkpoint failed: {error}")
