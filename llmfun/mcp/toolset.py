"""The tools that an MCP client gets, and the chat session whose workarea they act on."""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace

from llmfun import logs
from llmfun.agent.broker import HISTORY_TAGS, filtered
from llmfun.agent.conflicts import ConflictNews
from llmfun.agent.turn import Opening, Turn
from llmfun.aio import stop_all
from llmfun.app import App
from llmfun.chat import Json, SessionId, ToolCall, ToolSchema
from llmfun.config.sections.tools import NameFilter
from llmfun.errors import LlmfunError
from llmfun.mcp.progress import Activity, Report
from llmfun.tools.registry import Tool, ToolContext, ToolResult
from llmfun.workarea.base import Workarea

_TASK = "Work by an MCP client"


async def described_tools(app: App, names: NameFilter) -> list[tuple[Tool, ToolSchema]]:
    # A client keeps its own conversation, so there is no history of it to search.
    usable = [tool for tool in app.tools if set(tool.tags).isdisjoint(HISTORY_TAGS)]
    async with app.throwaway() as unused:  # Descriptions quote the environment's limits. Nothing starts.
        context = replace(app.tool_context(unused, SessionId("")), for_model=False)
        tools = filtered(filtered(usable, app.config.tool_filter), names)
        return [(tool, tool.schema(context)) for tool in tools]


class Toolset:
    """Runs a client's calls as one turn, which starts at the first call, as many servers are never used."""

    def __init__(self, app: App, session: str | None, *, new: bool) -> None:
        self._app = app
        self._session, self._new = session, new
        self._opened: tuple[Turn, ToolContext] | None = None
        self._starting: asyncio.Task[object] | None = None
        self._conflicts: ConflictNews | None = None
        self._opening, self._writing = asyncio.Lock(), asyncio.Lock()
        self._activity = Activity(app)
        self._numbers = itertools.count(1)
        self._closing = AsyncExitStack()

    async def call(self, tool: Tool, arguments: Json, report: Report | None = None) -> ToolResult:
        """Runs one call. Those that write run one at a time, in the order in which they came."""
        call = ToolCall(f"mcp{next(self._numbers)}", tool.name, json.dumps(arguments))
        async with self._activity.reporting(call.id, report) if report else nullcontext():
            return await self._run(tool, call, _uses_default_sandbox(tool, arguments))

    async def close(self) -> None:
        if self._starting:
            await stop_all([self._starting])
        await self._closing.aclose()

    async def _run(self, tool: Tool, call: ToolCall, needs_sandbox: bool) -> ToolResult:
        try:
            async with self._writing if tool.writes else nullcontext():
                turn, context = await self._ready()
                if needs_sandbox:
                    await self._start_sandbox(context.workarea)
                try:
                    news = await self._conflicts.take() if self._conflicts else ""
                    result = (await self._app.dispatcher.dispatch(call, lambda _: tool, context)).result
                    return replace(result, text=f"{result.text}\n\n{news}") if news else result
                finally:
                    if tool.writes:
                        turn.start_checkpoint()
        except LlmfunError as error:
            return ToolResult(f"error: {error}", ok=False)

    async def _ready(self) -> tuple[Turn, ToolContext]:
        async with self._opening:
            self._opened = self._opened or await self._open()
        await _settle(self._opened[0])
        return self._opened

    async def _start_sandbox(self, workarea: Workarea) -> None:
        """Setup outlasts a cancelled call. If it began anew, an impatient client would never see it end."""
        task = self._starting
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._starting = asyncio.create_task(workarea.sandbox())
        await asyncio.shield(task)

    async def _open(self) -> tuple[Turn, ToolContext]:
        async with AsyncExitStack() as stack:
            session = self._app.choose_session(self._session, new=self._new)
            runner = await stack.enter_async_context(self._app.open_session(session, checked=False))
            turn = await stack.enter_async_context(runner.agent.new_turn().running(Opening(_TASK)))
            await turn.settled()
            stack.push_async_callback(_settle, turn)
            self._conflicts = ConflictNews(runner.changes, runner.agent.prompts)
            self._closing = stack.pop_all()
        context = self._app.tool_context(runner.workarea, session.id)
        return turn, replace(context, turn=turn.id, for_model=False)


def _uses_default_sandbox(tool: Tool, arguments: Json) -> bool:
    """`loadSkill` needs one only to copy a skill's files in."""
    return tool.side == "sandbox" and tool.name != "loadSkill" and not arguments.get("environmentTag")


async def _settle(turn: Turn) -> None:
    """Waits for the previous call's checkpoint. A failure is logged, so it does not fail the next call."""
    try:
        await turn.settled()
    except Exception as error:
        logs.warning(f"A checkpoint failed: {error}")
