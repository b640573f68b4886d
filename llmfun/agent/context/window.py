"""Keeps an agent's requests inside its model's window, by counting tokens and compacting when it fills."""

from llmfun.agent.budget import Budget
from llmfun.agent.context.client import ModelClient
from llmfun.agent.context.compaction import Compactor
from llmfun.agent.context.preamble import Preamble
from llmfun.agent.context.tokens import BYTES_PER_TOKEN, ContextReport, TokenCounter, estimate_text
from llmfun.chat import Usage
from llmfun.config.sections.agent import AgentConfig
from llmfun.errors import ContextOverflow, ModelError
from llmfun.events import Emit, Notice, Replied
from llmfun.models.base import ModelInfo, Reply
from llmfun.sessions.history import History
from llmfun.tools.registry import DEFAULT_RESULT_BYTES

_SMALL_WINDOW = 8192
_OVERFLOW_RETRIES = 4
_RESULT_SHARE = 0.2
_COUNT_MARGIN = 1.1  # Some servers refuse a request whose longest reply would not fit.
_LEAST_RESULT_BYTES, _MOST_RESULT_BYTES = 1000, 60_000


def is_small(settings: AgentConfig, info: ModelInfo) -> bool:
    """Returns True if the model runs in small-model mode."""
    mode = settings.small_model
    return mode == "on" or (mode == "auto" and (info.embedded or info.window <= _SMALL_WINDOW))


class ContextWindow:
    def __init__(
        self, history: History, client: ModelClient, preamble: Preamble, settings: AgentConfig, emit: Emit
    ) -> None:
        self.counter = TokenCounter()
        self.max_result_bytes = DEFAULT_RESULT_BYTES
        self.compactions = 0
        self.constrained = False  # Whether a grammar shapes the model's calls.
        self._history, self._client, self._preamble = history, client, preamble
        self._settings, self._emit = settings, emit
        self._warned_of_truncation = False

    async def measure(self) -> None:
        """Gets the window's size from the model, and adjusts the prompt and the limits to it."""
        info = await self._client.model.info()
        self.constrained = info.can_constrain
        if self.counter.resize(info.window, info.reply_tokens):
            self._preamble.fit(
                info.window, small=is_small(self._settings, info), fixed_tools=info.fixed_tools
            )
            size = int(self.counter.limit * _RESULT_SHARE * BYTES_PER_TOKEN)
            self.max_result_bytes = min(max(size, _LEAST_RESULT_BYTES), _MOST_RESULT_BYTES)
        await self._preamble.prepare()

    def result_bytes(self, later_calls: int) -> int:
        """Returns the next result's byte limit. A step's results share one allowance, so that all fit."""
        tokens = self._compactor.room_for_results(self._fixed_tokens)
        size = self.counter.bytes_in(tokens) - later_calls * _LEAST_RESULT_BYTES
        return min(max(size, _LEAST_RESULT_BYTES), self.max_result_bytes)

    async def input_bytes(self) -> int:
        """Returns the bytes that a task's inputs may take, and still be kept through a compaction."""
        await self.measure()
        return self.counter.bytes_in(self._compactor.room_for_kept(self._fixed_tokens))

    async def ask(self, budget: Budget) -> Reply:
        """Makes one step's request, and records the reply."""
        await self.measure()
        if self._compactor.is_due(self._fixed_tokens):
            await self.compact(budget, thorough=False)
        for _ in range(_OVERFLOW_RETRIES):
            budget.check_tokens()  # A compaction may have spent the rest.
            counted = self._fixed_tokens + self.counter.count_context(self._history.context)
            system, tools = self._preamble.system.text, self._preamble.tools()[0]
            room = self.counter.window - round(counted * _COUNT_MARGIN)
            try:
                reply = await self._client.complete(
                    system, tools, small=self._preamble.audience.small, room=room
                )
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
        """Makes room in the window. Returns True if anything was evicted."""
        await self.measure()
        if not await self._compactor.compact(
            self._fixed_tokens, budget.charge, thorough=thorough, must_shrink=must_shrink
        ):
            return False
        self.compactions += 1
        self._preamble.after_compaction()
        await self._preamble.prepare()
        return True

    async def report(self) -> ContextReport:
        await self.measure()
        counter, system, entries = self.counter, self._preamble.system, self._history.context
        memories = counter.count(entry for entry in entries if entry.kind == "memory")
        skills = counter.count(
            entry for entry in entries if entry.kind == "result" and entry.notes.get("keep")
        )
        sections = {
            "system": counter.scaled(estimate_text(system.rules + system.project)),
            "tools": counter.scaled(self._preamble.tools()[1]),
            "skills": counter.scaled(estimate_text(system.skills)) + skills,
            "memory": counter.scaled(estimate_text(system.memory)) + memories,
            "conversation": counter.count(entries) - memories - skills,
        }
        return ContextReport(sections, counter.window, counter.reply_tokens)

    @property
    def _compactor(self) -> Compactor:
        return Compactor(self._history, self.counter, lambda: self._client.summarizer, self._emit)

    @property
    def _fixed_tokens(self) -> int:
        return self.counter.scaled(estimate_text(self._preamble.system.text) + self._preamble.tools()[1])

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
        budget.charge(usage, self._client.model.name)
        self._emit(
            Replied(message.content, message.reasoning, usage, usage.total_tokens, self.counter.window)
        )

    def _warn_of_truncation(self, counted: int, reported: int) -> None:
        if not self._warned_of_truncation:
            self._warned_of_truncation = True
            text = (
                f"The server read {reported:,} tokens of about {counted:,}, so it may be cutting the prompt. "
                "Raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH), or set contextSize to match."
            )
            self._emit(Notice(text, "warning"))
