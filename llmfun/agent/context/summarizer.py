"""Everything that the summary model writes: summaries of conversations and documents, and titles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from llmfun import logs
from llmfun.agent.context.tokens import estimate_text
from llmfun.chat import Entry, Message, Usage
from llmfun.config.prompts import Prompts
from llmfun.errors import ContextOverflow, ModelError
from llmfun.events import AttemptDiscarded, Emit, Event
from llmfun.models.base import Model, Request
from llmfun.text import cut_middle

Charge = Callable[[Usage], None]

_DENSEST_BYTES_PER_TOKEN = 2
_SMALLEST_CHUNK = 500
_RESULT_BYTES = 1500
_MESSAGE_BYTES = 40_000  # Caps an oversized task, whose summary would take many requests.
_TITLE_WORDS = 6


@dataclass(frozen=True)
class Summarizer:
    model: Model
    prompts: Prompts
    conversation_prompt: str = "SUMMARY.md"
    chunk_tokens: int | None = None

    async def summarize(self, prompt: str, text: str, max_tokens: int, charge: Charge) -> str:
        """Summarises a text of any length chunk by chunk, with a running summary. Raises `ModelError`."""
        info = await self.model.info()
        system = self.prompts.render(prompt, words=max_tokens // 2)
        max_tokens = min(max_tokens, info.window // 4)
        room = min(self.chunk_tokens or info.window, info.window - info.reply_tokens - max_tokens)
        size = max((room - estimate_text(system)) * _DENSEST_BYTES_PER_TOKEN, _SMALLEST_CHUNK)
        summary = ""
        while text:
            earlier = f"The summary so far:\n{summary}\n\nWhat follows:\n" if summary else ""
            try:
                written = await self._ask(system, earlier + text[:size], charge, _log_retry)
            except ContextOverflow:
                size = min(size, len(text)) // 2
                if size < _SMALLEST_CHUNK:
                    raise
            else:
                summary, text = cut_middle(written, max_tokens * 3), text[size:]
        return summary

    async def title(self, task: str, charge: Charge) -> str | None:
        """Asks the model for a title for the task. Returns None if the reply is empty or too long."""
        reply = await self._ask(self.prompts.render("TITLE.md"), task[:2000], charge, lambda _: None)
        words = reply.splitlines()[0].strip("\"'`*#. ").split()
        return " ".join(words[:_TITLE_WORDS])[:80] if 0 < len(words) <= 2 * _TITLE_WORDS else None

    async def _ask(self, system: str, text: str, charge: Charge, emit: Emit) -> str:
        reply = await self.model.complete(Request(system, [Message("user", text)]), emit)
        charge(reply.usage)
        if reply.cut_off or not reply.message.content.strip():
            raise ModelError(
                f"The reply from {self.model.name} was {'cut off' if reply.cut_off else 'empty'}."
            )
        return reply.message.content.strip()


def _log_retry(event: Event) -> None:
    """A turn may be waiting for this summary, and a rate limit can hold it up for minutes."""
    if isinstance(event, AttemptDiscarded):
        logs.warning(f"A summary is delayed. {event.reason}")


def first_words(task: str) -> str:
    return " ".join(task.split()[:_TITLE_WORDS])[:80]


def transcript(entries: Iterable[Entry], result_bytes: int = _RESULT_BYTES) -> str:
    """Returns a conversation as plain text, with long calls and results shortened."""
    lines = []
    for entry in entries:
        message = entry.message
        if entry.kind == "result" or entry.notes.get("shown"):
            lines.append(f"Result: {cut_middle(message.content, result_bytes)}")
        elif entry.kind in ("task", "reply", "summary") and message.content:
            speaker = {"task": "User", "reply": "Agent", "summary": "Earlier"}[entry.kind]
            lines.append(f"{speaker}: {cut_middle(message.content, _MESSAGE_BYTES)}")
        lines += (
            f"Agent called {call.name} {cut_middle(call.arguments, result_bytes)}" for call in message.calls
        )
    return "\n".join(lines)
