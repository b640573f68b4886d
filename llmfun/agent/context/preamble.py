"""Holds one agent's system prompt and tool schemas, and decides when they are built again."""

import asyncio
from collections.abc import Awaitable, Callable

from llmfun.agent.broker import HISTORY_TAGS, Broker
from llmfun.agent.context.nested_guides import NestedGuides
from llmfun.agent.context.overview import Overview
from llmfun.agent.context.prompt import Audience, Facts, PromptBuilder, SystemPrompt
from llmfun.agent.context.tokens import estimate_tools
from llmfun.agent.spec import AgentSpec
from llmfun.aio import in_stoppable_thread
from llmfun.chat import ToolSchema
from llmfun.metrics.monitor import Monitor
from llmfun.project.guides import Guides
from llmfun.tools.registry import ToolContext


class Preamble:
    """What each request of one agent begins with: the system prompt, and the schemas of the visible tools.

    The system prompt stays the same until `rebuild`, so that the provider's cache hits.
    """

    def __init__(self, spec: AgentSpec, builder: PromptBuilder, broker: Broker, context: ToolContext) -> None:
        self._spec, self._builder, self._broker, self._context = spec, builder, broker, context
        self._window = 0
        self._listed: tuple[object, list[ToolSchema], int] = (None, [], 0)
        self._facts: Facts | None = None
        self._kept: Overview | None = None
        self._reading = asyncio.Lock()
        self._system: SystemPrompt | None = None
        self.nested = NestedGuides(spec.history, spec.workarea, builder.prompts, lambda: self._guides)

    @property
    def audience(self) -> Audience:
        return Audience(self._spec, self._broker.small, self._window, self._broker.tools)

    @property
    def system(self) -> SystemPrompt:
        self._system = self._system or self._build()
        return self._system

    async def prepare(self) -> None:
        """Reads what the system prompt needs on a thread, as listing the project can take long."""
        async with self._reading:
            if not (self._facts or self._spec.system):
                self._facts = await in_stoppable_thread(self._read)

    def for_new_turn(self) -> Callable[[], Awaitable[None]]:
        """Returns a `prepare` that passes its listing on, so that the turn need not list the project too.

        Call it as the turn begins. An earlier listing would miss the user's edits since.
        """
        workarea = self._spec.workarea
        is_current = not (self._facts or self._kept or self._reading.locked())

        async def prepare() -> None:
            await self.prepare()
            listing = self._facts and self._facts.overview and self._facts.overview.take_listing()
            # A fork reads no project as its turn begins. In place, a later checkpoint would use the listing.
            if is_current and listing and workarea.changes is workarea.origin:
                workarea.changes.offered = listing

        return prepare

    def _read(self) -> Facts:
        self.nested.told()  # This reads the guides, so that building the prompt will not.
        return self._builder.facts(self.audience, self._context, self._kept)

    @property
    def _guides(self) -> Guides:
        return self._builder.instructions.guides

    def _build(self) -> SystemPrompt:
        if self._spec.system:
            return SystemPrompt(self._spec.system)
        audience = self.audience
        facts = self._facts = self._facts or self._read()
        return self._builder.build(
            audience, facts, self.nested.for_system_prompt(audience.instruction_tokens)
        )

    def tools(self) -> tuple[list[ToolSchema], int]:
        """Returns the visible tools' schemas, and an estimate of their tokens."""
        visible = self._broker.visible
        key = ([tool.name for tool in visible], self._spec.workarea.current, len(self._broker.tools))
        if key != self._listed[0]:
            schemas = [tool.schema(self._context) for tool in visible]
            self._listed = (key, schemas, estimate_tools(schemas))
        return self._listed[1:]

    def rebuild(self, *, afresh: bool = False) -> None:
        """Drops the system prompt. With `afresh`, the next one also takes a new look at the project."""
        self._system = None
        if afresh:
            self._facts = self._kept = None

    def fit(self, window: int, *, small: bool, fixed_tools: bool = False) -> None:
        self._window, self._broker.small, self._broker.fixed = window, small, fixed_tools
        self.rebuild()

    def after_compaction(self) -> None:
        """Hides the tools that were never called, and shows those that search what was evicted."""
        tags = self._broker.tags
        wanted = [tool for tag in HISTORY_TAGS for tool in tags.get(tag, ())]
        if pruned := self._broker.prune(keep=wanted):
            self._context.service(Monitor).record_event("broker_prune", self._spec.name, pruned=pruned)
        self._broker.activate(wanted)
        # In place, a new look would pass the agent's own changes off as what was there before its work.
        kept = self._facts.overview if self._facts and self._spec.workarea.is_mounted else None
        self.rebuild(afresh=True)
        self._kept = kept

    def record_savings(self) -> None:
        """Logs the tokens that hiding tools saves. It builds every schema, so call it at a turn's end."""
        shown, tokens = self.tools()
        everything = estimate_tools(tool.schema(self._context) for tool in self._broker.tools.values())
        self._context.service(Monitor).record_event(
            "tools_request",
            self._spec.name,
            toolsCount=len(shown),
            schemaTokens=tokens,
            savedTokens=everything - tokens,
        )
