"""Background work for the summary model: the title, and summaries of AGENTS.md and evicted reasoning."""

import asyncio
from collections.abc import Callable

from llmfun import logs
from llmfun.agent.context.prompt import PromptBuilder
from llmfun.agent.context.summarizer import Charge
from llmfun.agent.loop import Agent
from llmfun.aio import Background
from llmfun.chat import reasoning_view
from llmfun.errors import ModelError
from llmfun.events import ATTEMPT, MAIN_AGENT, Compacted, Event, Replied, TitleChanged, TurnStarted
from llmfun.rag.dialogue import Dialogue
from llmfun.sessions.store import ChatSession, Meta

_REASONING_TOKENS = 512
_GRACE_SECONDS = 1.0


class BackgroundSummaries:
    """Starts summaries in response to the main agent's events. No turn waits for one."""

    def __init__(
        self,
        session: ChatSession,
        agent: Agent,
        builder: PromptBuilder,
        dialogue: Callable[[], Dialogue],
        charge: Charge,
    ) -> None:
        self._session = session
        self._client, self._preamble = agent.client, agent.preamble
        self._titles, self._emit = agent.tool_context.config.agent.titles, agent.tool_context.emit
        self._builder = builder
        self._dialogue = dialogue
        self._charge = charge
        self._background = Background()
        self._task = ""

    def __call__(self, event: Event) -> None:
        is_attempts_reply = isinstance(event, Replied) and event.agent.startswith(f"{ATTEMPT}-")
        if event.agent != MAIN_AGENT and not is_attempts_reply:
            return
        match event:
            case TurnStarted(task=task):
                self._task = task
            case Replied() if self._task:
                self._background.spawn(self._after_first_reply(self._task))
                self._task = ""
            case Compacted(summary=summary) if summary:
                self._dialogue().index_later(self._session.id, event.evicted)
                self._background.spawn(self._note_reasoning(event))

    async def close(self) -> None:
        await self._background.close(_GRACE_SECONDS)

    async def _is_spare(self) -> bool:
        """Returns False for the embedded model, where a summary would delay the turn's own requests."""
        return not (await self._client.summarizer.model.info()).embedded

    async def _after_first_reply(self, task: str) -> None:
        if not await self._is_spare():
            return
        instructions, tokens = self._builder.instructions, self._preamble.audience.instruction_tokens
        if instructions.needs_summary(tokens):
            self._background.spawn(instructions.summarize(self._client.summarizer, tokens, self._charge))
        if self._titles and not self._session.meta.read().titled:
            await self._name_session(task)

    async def _name_session(self, task: str) -> None:
        try:
            title = await self._client.summarizer.title(task, self._charge)
        except ModelError as error:
            logs.debug(f"The title stays the task's first words: {error}")
            title = None

        def named(old: Meta) -> Meta:
            # The user may have renamed the chat session meanwhile.
            return old if old.titled else old.model_copy(update={"title": title or old.title, "titled": True})

        meta = await asyncio.to_thread(self._session.meta.change, named)
        self._emit(TitleChanged(self._session.id, meta.title))

    async def _note_reasoning(self, event: Compacted) -> None:
        thoughts = "\n\n".join(thought.text for thought in reasoning_view(event.evicted))
        if thoughts and await self._is_spare():
            summarizer = self._client.summarizer
            notes = await summarizer.summarize(
                "REASONING_SUMMARY.md", thoughts, _REASONING_TOKENS, self._charge
            )
            self._dialogue().add_reasoning(self._session.id, event.first_turn, event.last_turn, notes)
