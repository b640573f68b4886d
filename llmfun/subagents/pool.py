"""Spawns a chat session's subagents, a limited number at a time, for both pipelines and `delegate`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from llmfun.agent.budget import Budget
from llmfun.agent.loop import Agent
from llmfun.agent.spec import AgentSpec
from llmfun.aio import to_the_end
from llmfun.config.sections.agent import SubagentsConfig
from llmfun.errors import ToolError
from llmfun.events import MAIN_AGENT, AgentChanged, Emit, Event, without_file_changes
from llmfun.sessions.history import History
from llmfun.sessions.store import ChatSession
from llmfun.subagents.fork import Fork, ForkResult
from llmfun.subagents.library import Library
from llmfun.subagents.output import output_tool
from llmfun.subagents.roles import Role
from llmfun.subagents.subagent import Subagent
from llmfun.tools.registry import Tool
from llmfun.workarea.base import Workarea

if TYPE_CHECKING:
    from llmfun.tools.output_schema import OutputSchema


@dataclass(frozen=True)
class SubagentSpec:
    """Describes a subagent to spawn. If its transcript exists, it goes on with that conversation."""

    name: str
    role: Role
    transcript: Path
    detail: str  # For the progress display.
    in_pipeline: bool = False
    output: "OutputSchema | None" = None


@dataclass(frozen=True)
class AgentPool:
    """Spawns subagents for the agents at one nesting depth. Tools get it with `context.service`."""

    session: ChatSession
    limits: SubagentsConfig
    library: Library
    build_agent: Callable[[AgentSpec], Agent]
    emit: Emit
    delegate: Tool
    depth: int = 0
    # Each depth has its own slots, so a parent that waits for its subagents can never starve them.
    _slots: dict[int, asyncio.Semaphore] = field(default_factory=dict)
    _delegated: WeakKeyDictionary[Budget, int] = field(default_factory=WeakKeyDictionary)

    def configure(self, spec: AgentSpec) -> AgentSpec:
        """Lets an agent at this depth delegate, if the limit and its role allow that."""
        wanted = spec.tools is None or self.delegate.name in spec.tools
        tools = (self.delegate,) if wanted and self.depth < self.limits.max_depth else ()
        services = {**spec.services, AgentPool: lambda: self}
        return replace(spec, extra_tools=(*spec.extra_tools, *tools), services=services)

    def reserve(self, count: int, budget: Budget) -> None:
        """Counts tasks against the turn's delegation limit. The shared `budget` identifies the turn."""
        limit, used = self.limits.max_per_turn, self._delegated.get(budget, 0)
        if used + count > limit:
            raise ToolError(
                f"Nothing was started: a turn may delegate {limit} tasks (subagents.maxPerTurn), and "
                f"{limit - used} are left. Delegate fewer, or do the work yourself."
            )
        self._delegated[budget] = used + count

    @asynccontextmanager
    async def spawn(self, spec: SubagentSpec, parent: Agent) -> AsyncIterator[Subagent]:
        """Spawns a subagent once a slot is free. However the block ends, its permitted edits are merged."""
        emit, origin = self.emitter(spec.name), parent.spec.workarea
        size = origin.parallel_forks(self.limits.max_parallel)
        async with self._slots.setdefault(self.depth, asyncio.Semaphore(size)):
            emit(AgentChanged("running", spec.detail))
            history = History(spec.transcript)
            fork = await Fork.create(origin, spec.role.writes, emit)
            try:
                subagent = Subagent(self._agent(spec, history, fork.workarea, parent.spec), spec.role)
                if not spec.role.model:  # The user may have switched models since the run began.
                    subagent.agent.switch_model(parent.client.model)
                yield subagent
            finally:
                history.sync()
                edits = await to_the_end(_end(fork, spec.role))
            subagent.edits = edits

    def emitter(self, name: str) -> Emit:
        def emit(event: Event) -> None:
            self.emit(replace(event, agent=name) if event.agent == MAIN_AGENT else event)

        return without_file_changes(emit)

    def _agent(self, spec: SubagentSpec, history: History, workarea: Workarea, parent: AgentSpec) -> Agent:
        role = spec.role
        own = AgentSpec(
            self.session.id,
            history,
            workarea,
            name=spec.name,
            role=role.prompt.strip(),
            model=role.model,
            tools=role.tools,
            extra_tools=(output_tool(role.output),) if spec.in_pipeline or role.output else (),
            output=spec.output,
            is_tentative=parent.is_tentative or not role.writes,
        )
        return self.build_agent(replace(self, depth=self.depth + 1).configure(own))


async def _end(fork: Fork, role: Role) -> ForkResult:
    try:
        await fork.finish()
    finally:  # A sandbox that cannot be removed must not keep the edits from the parent.
        result = await (fork.merge() if role.writes else fork.discard())
    return result
