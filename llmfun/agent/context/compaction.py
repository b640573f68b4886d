"""Makes room in the window: first by dropping old tool output, then by summarising old steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from llmfun.agent.context.pairing import Group, groups
from llmfun.agent.context.summarizer import Charge, Summarizer, transcript
from llmfun.agent.context.tokens import BYTES_PER_TOKEN, TokenCounter
from llmfun.chat import Entry
from llmfun.errors import ModelError
from llmfun.events import Compacted, Emit, Notice
from llmfun.sessions.history import TRIMMED, History, without_output
from llmfun.text import cut_middle

# Fractions of the tokens available for the conversation, not counting the task.
_TRIGGER = 0.9
_TARGET = 0.55
_RECENT = 0.25
_LAST_STEP = 0.5
_RESULTS = 0.4
_KEPT = 0.25
_INPUTS = 0.4  # They start within _KEPT, but may prove to have more tokens than was estimated.
_SUMMARY = 0.12
_MOST_SUMMARY_TOKENS = 2000


@dataclass(frozen=True)
class Compactor:
    history: History
    counter: TokenCounter
    summarizer: Callable[[], Summarizer]
    emit: Emit

    def is_due(self, fixed: int) -> bool:
        """Returns True if the window is nearly full. `fixed` counts the system prompt and the tools."""
        return self._used() > _TRIGGER * self._room(fixed)

    def room_for_results(self, fixed: int) -> float:
        """Returns how many more tokens this step's results can use and still survive a compaction intact."""
        made = takewhile(lambda entry: entry.kind == "result", reversed(self.history.context))
        return _RESULTS * self._room(fixed) - self.counter.count(made)

    def room_for_kept(self, fixed: int) -> float:
        """Returns how many tokens of entries marked `keep` a compaction leaves alone, less a margin."""
        return 0.9 * _KEPT * self._room(fixed)

    async def compact(self, fixed: int, charge: Charge, *, thorough: bool, must_shrink: bool) -> bool:
        """Evicts old entries from the prompt, never from the history. Returns True if there were any.

        `thorough` summarises even if dropping output would do. If the summary fails, the prompt is left as
        it is, unless it `must_shrink`: then an excerpt stands in for the summary.
        """
        used, room = self._used(), self._room(fixed)
        old = self._old_entries(min(room, used) if thorough else room, room)
        output = [entry for entry in old if entry.kind == "result" and _is_bulky(entry)]
        saved = self.counter.count(output) - self.counter.count(map(without_output, output))
        if output and not thorough and used - saved <= _TARGET * room:
            return self._evict(output, "", fixed)
        if all(entry.kind == "summary" for entry in old):
            return False
        tokens = max(min(int(room * _SUMMARY), _MOST_SUMMARY_TOKENS), 50)
        summary = await self._summary(old, tokens, charge, must_shrink=must_shrink or used > room)
        return bool(summary) and self._evict(old, summary, fixed)

    @property
    def _task(self) -> list[Entry]:
        return [task] if (task := self.history.task) else []

    def _room(self, fixed: int) -> int:
        """Returns the tokens left for the conversation. It has a minimum, as estimates tend to be high."""
        room = self.counter.limit - fixed - self.counter.count(self._task)
        return max(room, self.counter.limit // 10)

    def _used(self) -> int:
        return self.counter.count_context(self.history.context) - self.counter.count(self._task)

    def _old_entries(self, size: int, room: int) -> list[Entry]:
        """Returns the entries to evict: all except the latest task, the latest steps, inputs and skills."""
        task = self.history.task
        rest = groups(entry for entry in self.history.context if entry is not task)
        recent = self._newest(rest, size * _RECENT) or self._newest(rest[-1:], room * _LAST_STEP)
        rest = rest[: len(rest) - len(recent)]
        spare = room * (_TRIGGER - _SUMMARY) - sum(map(self.counter.count, recent))
        kept = self._kept(rest, room, spare)
        staying = {entry.id for group in kept for entry in group}
        old = [entry for group in rest for entry in group if entry.id not in staying]
        # An earlier summary is folded into the next one, so that there is never more than one.
        return [entry for group in recent for entry in group if entry.kind == "summary"] + old

    def _kept(self, candidates: Sequence[Group], room: int, spare: float) -> list[Group]:
        """Chooses among the groups marked `keep`. The task's inputs come first: a skill can be reloaded."""
        marked = [group for group in candidates if any(entry.notes.get("keep") for entry in group)]
        turns = [task.turn for task in self._task]
        latest = [group for group in marked if group[0].kind == "nudge" and group[0].turn in turns]
        inputs = self._newest(latest, min(room * _INPUTS, spare))
        left = room * _KEPT - sum(map(self.counter.count, inputs))
        return inputs + self._newest([group for group in marked if group not in latest], left)

    def _newest(self, candidates: Sequence[Group], tokens: float) -> list[Group]:
        chosen: list[Group] = []
        for group in reversed(candidates):
            tokens -= self.counter.count(group)
            if tokens < 0:
                break
            chosen.append(group)
        return chosen

    async def _summary(self, old: Sequence[Entry], tokens: int, charge: Charge, *, must_shrink: bool) -> str:
        summarizer = self.summarizer()
        try:
            text = await summarizer.summarize(summarizer.conversation_prompt, transcript(old), tokens, charge)
        except ModelError as error:
            outcome = "An excerpt stands in for it." if must_shrink else "The conversation is unchanged."
            self.emit(Notice(f"No summary could be made: {error} {outcome}", "warning"))
            if not must_shrink:
                return ""
            text = cut_middle(transcript(old, result_bytes=120), tokens * BYTES_PER_TOKEN)
        return summarizer.prompts.render("COMPACTED.md", summary=text)

    def _evict(self, entries: Sequence[Entry], summary: str, fixed: int) -> bool:
        """Replaces the entries with the summary. With no summary, they stay and only lose their text."""
        before = self.counter.count_context(self.history.context)
        self.history.compact(entries if summary else (), () if summary else entries, summary)
        turns = [entry.turn for entry in entries if entry.kind != "summary"]
        after = self.counter.count_context(self.history.context)
        self.emit(Compacted(tuple(entries), min(turns), max(turns), summary, fixed + before, fixed + after))
        return True


def _is_bulky(entry: Entry) -> bool:
    return bool(entry.message.images) or len(entry.message.content) > 2 * len(TRIMMED)
