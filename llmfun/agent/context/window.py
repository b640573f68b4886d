"""What the model sees: builds each request from the history, and keeps it inside the window."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from llmfun.agent.broker import Broker
from llmfun.agent.budget import Budget
from llmfun.agent.context.compaction import Compactor
from llmfun.agent.context.images import RefusedImages
from llmfun.agent.context.pairing import sendable
from llmfun.agent.context.prompt import Audience, PromptBuilder, SystemPrompt
from llmfun.agent.context.summarizer import Summarizer
from llmfun.agent.context.tokens import (
    BYTES_PER_TOKEN,
    ContextReport,
    TokenCounter,
    estimate_text,
    estimate_tools,
)
from llmfun.agent.spec import AgentSpec
from llmfun.chat import ToolSchema, Usage
from llmfun.errors import ContextOverflow, ModelError
from llmfun.events import AttemptDiscarded, Event, Notice, Replied, TextDelta
from llmfun.metrics.monitor import Monitor
from llmfun.models.base import Model, Reply, Request
from llmfun.tools.registry import ToolContext

_SMALL_WINDOW = 8192
_OVERFLOW_RETRIES = 4
_RESULT_SHARE = 0.2
_LEAST_RESULT_BYTES, _MOST_RESULT_BYTES = 1000, 60_000
_HISTORY_TAGS = ("dialogue", "reasoning")


class Window:
    def __init__(
        self,
        spec: AgentSpec,
        open_model: Callable[[], Model],
        summarizer: Callable[[Model], Summarizer],
        builder: PromptBuilder,
        broker: Broker,
        context: ToolContext,
    ) -> None:
        self.broker = broker
        self.context = context
        self.parameters: dict[str, Any] = {}  # Laid over each request.
        self.compactions = 0
        self.constrained = False  # Whether a grammar shapes the model's calls.
        self._open_model = open_model
        self._spec = spec
        self._history = spec.history
        self._summarizer = summarizer
        self._builder = builder
        self.counter = TokenCounter()
        self._images = RefusedImages()
        self._listed: tuple[object, list[ToolSchema], int] = (None, [], 0)
        self._warned_of_truncation = False

    @cached_property
    def model(self) -> Model:
        """Opened on first use, since `undo` and `!command` need none."""
        return self._open_model()

    @property
    def summarizer(self) -> Summarizer:
        return self._summarizer(self.model)

    @property
    def audience(self) -> Audience:
        environment = self._spec.workarea.current
        return Audience(
            self._spec.role, self.broker.small, self.counter.window, self.broker.tools, environment
        )

    def switch_model(self, model: Model) -> None:
        self.model, self.counter, self._images = model, TokenCounter(), RefusedImages()

    def rebuild_prompt(self) -> None:
        """Otherwise the system prompt stays the same until a compaction, so that caches hit."""
        vars(self).pop("_system", None)

    async def measure(self) -> None:
        """Learns the window's size, and fits the limits to it."""
        info = await self.model.info()
        self.constrained = info.can_constrain
        if not self.counter.resize(info.window, info.reply_tokens):
            return
        mode = self.context.config.agent.small_model
        self.broker.small = mode == "on" or (
            mode == "auto" and (info.embedded or info.window <= _SMALL_WINDOW)
        )
        size = int(self.counter.limit * _RESULT_SHARE * BYTES_PER_TOKEN)
        self.context = replace(
            self.context, result_bytes=min(max(size, _LEAST_RESULT_BYTES), _MOST_RESULT_BYTES)
        )
        self.rebuild_prompt()

    def result_bytes(self, later_calls: int) -> int:
        """The cap on the next result. A step's results share one allowance, so that all fit at once."""
        tokens = self._compactor.room_for_results(self._fixed_tokens)
        size = self.counter.bytes_in(tokens) - later_calls * _LEAST_RESULT_BYTES
        return min(max(size, _LEAST_RESULT_BYTES), self.context.result_bytes)

    async def ask(self, budget: Budget) -> Reply:
        """Makes one step's request, and records the reply."""
        await self.measure()
        if self._compactor.is_due(self._fixed_tokens):
            await self.compact(budget, thorough=False)
        for _ in range(_OVERFLOW_RETRIES):
            budget.check_tokens()  # A compaction may have spent the rest.
            counted = self._fixed_tokens + self.counter.count(self._history.context)
            try:
                reply = await self._complete()
            except ContextOverflow as overflow:
                cause = str(overflow)
                self._history.add_discarded(cause)
                await self.measure()
                self.counter.overflowed(counted)
                await self.compact(budget, thorough=True, must_shrink=True)
            else:
                self._record(reply, counted, budget)
                return reply
        raise ModelError(
            f"The request does not fit the model's window, even after compaction ({cause}). "
            "Shorten the task, or use a model with a larger window."
        )

    async def compact(self, budget: Budget, *, thorough: bool = True, must_shrink: bool = False) -> bool:
        await self.measure()
        if not await self._compactor.compact(
            self._fixed_tokens, budget.charge, thorough=thorough, must_shrink=must_shrink
        ):
            return False
        self.compactions += 1
        tags = self.broker.tags
        wanted = [tool for tag in _HISTORY_TAGS for tool in tags.get(tag, ())]
        if pruned := self.broker.prune(keep=wanted):
            self.context.service(Monitor).record_event("broker_prune", self._spec.name, pruned=pruned)
        self.broker.activate(wanted)
        self.rebuild_prompt()
        return True

    async def report(self) -> ContextReport:
        await self.measure()
        counter, system, entries = self.counter, self._system, self._history.context
        memories = counter.count(entry for entry in entries if entry.kind == "memory")
        skills = counter.count(entry for entry in entries if entry.notes.get("keep"))
        sections = {
            "system": counter.scaled(estimate_text(system.rules + system.project)),
            "tools": counter.scaled(self._tools()[1]),
            "skills": counter.scaled(estimate_text(system.skills)) + skills,
            "memory": counter.scaled(estimate_text(system.memory)) + memories,
            "conversation": counter.count(entries) - memories - skills,
        }
        return ContextReport(sections, counter.window, counter.reply_tokens)

    @cached_property
    def _system(self) -> SystemPrompt:
        return SystemPrompt(self._spec.system) if self._spec.system else self._builder.build(self.audience)

    @property
    def _compactor(self) -> Compactor:
        return Compactor(self._history, self.counter, lambda: self.summarizer, self.context.emit)

    @property
    def _fixed_tokens(self) -> int:
        return self.counter.scaled(estimate_text(self._system.text) + self._tools()[1])

    def _tools(self) -> tuple[list[ToolSchema], int]:
        visible = self.broker.visible
        key = ([tool.name for tool in visible], self._spec.workarea.current)
        if key != self._listed[0]:
            schemas = [tool.schema(self.context) for tool in visible]
            self._listed = (key, schemas, estimate_tools(schemas))
        return self._listed[1:]

    def record_savings(self) -> None:
        """Builds the schemas of the hidden tools too, so it waits until a turn's end."""
        shown, tokens = self._tools()
        everything = estimate_tools(tool.schema(self.context) for tool in self.broker.tools.values())
        self.context.service(Monitor).record_event(
            "tools_request",
            self._spec.name,
            toolsCount=len(shown),
            schemaTokens=tokens,
            savedTokens=everything - tokens,
        )

    async def _complete(self) -> Reply:
        while True:
            try:
                return await self._request()
            except ModelError as error:
                if not self._images.learn(error, self._history.context, self._history.turn):
                    raise
                self._history.add_discarded(str(error))
                self.context.emit(Notice(f"Going on without the images. {error}", "warning"))

    async def _request(self) -> Reply:
        streamed: list[str] = []

        def watch(event: Event) -> None:
            if isinstance(event, TextDelta):
                streamed.append(event.text)
            elif isinstance(event, AttemptDiscarded):
                self._history.add_discarded(event.reason, "".join(streamed))
                streamed.clear()
            self.context.emit(event)

        messages, tools = sendable(self._images.left_out_of(self._history.context)), self._tools()[0]
        request = Request(self._system.text, messages, tools, None, self.broker.small, self.parameters)
        return await self.model.complete(request, watch)

    def _record(self, reply: Reply, counted: int, budget: Budget) -> None:
        message, usage = reply.message, reply.usage
        if message.content or message.calls:
            entry = self._history.add("reply", message)
            size = self.counter.count([entry])
        else:
            self._history.add_discarded("The reply was empty.", message.reasoning)
            size = 0
        if not usage.total_tokens:
            usage = Usage(counted, size)
        elif counted > 2000 and usage.input_tokens < counted // 4:
            self._warn_of_truncation(counted, usage.input_tokens)
        else:
            self.counter.correct(counted, usage.input_tokens)
        budget.charge(usage)
        self.context.emit(
            Replied(message.content, message.reasoning, usage, usage.total_tokens, self.counter.window)
        )

    def _warn_of_truncation(self, counted: int, reported: int) -> None:
        if not self._warned_of_truncation:
            self._warned_of_truncation = True
            text = (
                f"The server read {reported:,} tokens of about {counted:,}, so it may be cutting the prompt. "
                "Raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH), or set contextSize to match."
            )
            self.context.emit(Notice(text, "warning"))
