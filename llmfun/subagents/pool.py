"""The bounded pool of agents below a chat session's main one, for pipelines and `delegate` alike."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from llmfun.agent.budget import Budget
from llmfun.agent.loop import Agent
from llmfun.agent.spec import AgentSpec
from llmfun.changes.changeset import ChangeSet
from llmfun.config.schema import Config
from llmfun.errors import ToolError
from llmfun.events import MAIN_AGENT, AgentChanged, Emit, Event, FilesChanged
from llmfun.pipeline.library import Library
from llmfun.sandbox.launcher import Launcher
from llmfun.sessions.history import History
from llmfun.sessions.store import ChatSession
from llmfun.subagents.fork import Fork
from llmfun.subagents.output import output_tool
from llmfun.subagents.roles import Role
from llmfun.subagents.subagent import Subagent
from llmfun.tools.registry import Tool
from llmfun.workarea.base import Workarea
from llmfun.workarea.sync import conflict_notice


@dataclass(frozen=True)
class SubagentSpec:
    """A job to fill. An agent whose transcript exists goes on with that conversation."""

    name: str
    role: Role
    transcript: Path
    detail: str  # For the progress display.
    in_pipeline: bool = False


@dataclass(frozen=True)
class AgentPool:
    """As the agents at one depth see it. Tools reach it as a service."""

    session: ChatSession
    config: Config
    library: Library
    launcher: Launcher
    build_agent: Callable[[AgentSpec], Agent]
    emit: Emit
    delegate: Tool
    depth: int = 0
    # Each depth has its own slots, so a parent that waits for its subagents can never starve them.
    _slots: dict[int, asyncio.Semaphore] = field(default_factory=dict)
    _delegated: WeakKeyDictionary[Budget, int] = field(default_factory=WeakKeyDictionary)

    def equip(self, spec: AgentSpec) -> AgentSpec:
        """Lets an agent at this depth delegate, if the limit and its role allow that."""
        wanted = spec.tools is None or self.delegate.name in spec.tools
        tools = (self.delegate,) if wanted and self.depth < self.config.subagents.max_depth else ()
        services = {**spec.services, AgentPool: lambda: self}
        return replace(spec, extra_tools=(*spec.extra_tools, *tools), services=services)

    def reserve(self, count: int, budget: Budget) -> None:
        """Counts delegated tasks against their turn, which all its agents know by their shared budget."""
        limit, used = self.config.subagents.max_per_turn, self._delegated.get(budget, 0)
        if used + count > limit:
            raise ToolError(
                f"Nothing was started: a turn may delegate {limit} tasks (subagents.maxPerTurn), and "
                f"{limit - used} are left. Delegate fewer, or do the work yourself."
            )
        self._delegated[budget] = used + count

    @asynccontextmanager
    async def hire(self, post: SubagentSpec, parent: Agent) -> AsyncIterator[Subagent]:
        """Waits for a free slot. The agent's edits are merged into the parent's however the block ends."""
        emit, origin = self.emitter(post.name), parent.spec.workarea
        fork = Fork(origin, post.role.writes, lambda changes: self._workarea(changes, origin, emit))
        async with self._slot():
            emit(AgentChanged("running", post.detail))
            history = History(post.transcript)
            try:
                async with fork:
                    agent = self._agent(post, history, fork.workarea)
                    if not post.role.model:  # The user may have switched models since the run began.
                        agent.window.switch_model(parent.window.model)
                    yield Subagent(agent, post.role, fork)
            finally:
                history.sync()
                if fork.merge.conflicts:
                    emit(conflict_notice(fork.merge.conflicts))

    def emitter(self, name: str) -> Emit:
        def emit(event: Event) -> None:
            if not isinstance(event, FilesChanged):  # A fork's edits are no changes until they are merged.
                self.emit(replace(event, agent=name) if event.agent == MAIN_AGENT else event)

        return emit

    def _slot(self) -> asyncio.Semaphore:
        # In place, all agents share the project's files, so they take turns.
        size = 1 if self.config.sandbox_config.in_place else self.config.subagents.max_parallel
        return self._slots.setdefault(self.depth, asyncio.Semaphore(size))

    def _workarea(self, changes: ChangeSet, parent: Workarea, emit: Emit) -> Workarea:
        name = f"fork-{changes.state_dir.name}"
        return Workarea(changes, self.launcher, parent.catalog, name, emit, throwaway=True)

    def _agent(self, post: SubagentSpec, history: History, workarea: Workarea) -> Agent:
        role = post.role
        spec = AgentSpec(
            self.session.id,
            history,
            workarea,
            name=post.name,
            role=role.prompt.strip(),
            model=role.model,
            tools=role.tools,
            extra_tools=(output_tool(role.output),) if post.in_pipeline or role.output else (),
        )
        return self.build_agent(replace(self, depth=self.depth + 1).equip(spec))
