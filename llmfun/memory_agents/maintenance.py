"""Agents that tidy the memory store every few launches. If one fails, its writes are rolled back."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pydantic import Field

from llmfun.agent.guards import argument_of
from llmfun.aio import in_thread_to_the_end
from llmfun.memory.ranking import rank
from llmfun.memory.store import Memory
from llmfun.memory.topic import Topic
from llmfun.memory_agents.runner import MemoryAgentRunner
from llmfun.safefs import try_lock
from llmfun.sessions.history import History
from llmfun.sessions.jsonfile import Fields, JsonFile
from llmfun.tools import memory as memory_tools
from llmfun.tools.registry import tools_in
from llmfun.tools.variants.resolve import calls_in

KINDS = ("merge", "link", "distil")
_PER_LAUNCH = 2
_SECONDS_BETWEEN_RUNS = 60
_LONG_TOPIC_BYTES = 4000
_ALIKE = 0.5  # Topics are alike at this fraction of the score that one gets against its own text.
_COMPARED = 50


class Schedule(Fields):
    launches: int = 0
    last_runs: dict[str, float] = Field({})
    unfinished: dict[str, str] = Field({})  # Each running kind's backup.


class Maintenance:
    def __init__(self, memory: Memory, folder: Path, interval: int) -> None:
        self._memory = memory
        self._folder = folder
        self._interval = interval
        self._schedule = JsonFile(folder / "schedule.json", Schedule)

    def transcript(self, kind: str) -> Path:
        return self._folder / f"{kind}.jsonl"

    async def on_launch(self, agents: MemoryAgentRunner) -> None:
        schedule = await in_thread_to_the_end(
            self._schedule.change, lambda old: old.model_copy(update={"launches": old.launches + 1})
        )
        with ExitStack() as stack:
            if not try_lock(stack, self._folder / "running.lock"):
                return
            for kind in self._schedule.read().unfinished:  # Its process was killed.
                await in_thread_to_the_end(self._settle, kind, False)
            if self._interval and schedule.launches % self._interval == 0:
                # One at a time, so that rolling back a failed agent cannot undo another's writes.
                for kind in await asyncio.to_thread(self._due, schedule):
                    await self._run(agents, kind)

    def _due(self, schedule: Schedule) -> list[str]:
        need = needs(self._memory.topics())
        rested = [k for k in KINDS if time.time() - schedule.last_runs.get(k, 0) >= _SECONDS_BETWEEN_RUNS]
        return sorted((kind for kind in rested if need[kind]), key=lambda kind: -need[kind])[:_PER_LAUNCH]

    async def _run(self, agents: MemoryAgentRunner, kind: str) -> None:
        await in_thread_to_the_end(self._back_up, kind)
        listing = "\n".join(f"{t.name} ({t.size:,} bytes): {t.summary}" for t in self._memory.topics())
        finished = False
        try:
            finished = await agents.run(kind, listing, tools_in(memory_tools), self.transcript(kind))
        finally:
            await in_thread_to_the_end(self._settle, kind, finished)

    def _back_up(self, kind: str) -> None:
        self.transcript(kind).unlink(missing_ok=True)
        backup, old = str(self._memory.backup()), self._schedule.read()
        self._schedule.update(
            last_runs={**old.last_runs, kind: time.time()}, unfinished={**old.unfinished, kind: backup}
        )

    def _settle(self, kind: str, finished: bool) -> None:
        unfinished = dict(self._schedule.read().unfinished)
        backup = Path(unfinished.pop(kind))
        if not finished and backup.is_dir():
            entries = History(self.transcript(kind), read_only=True).entries
            calls = calls_in(entries, tools_in(memory_tools))
            touched = {argument_of(c, "topic") for c in calls if c.name in ("writeMemory", "removeMemory")}
            self._memory.restore(backup, only=touched)
        self._schedule.update(unfinished=unfinished)


def needs(topics: Sequence[Topic]) -> dict[str, float]:
    """Scores each kind of maintenance by the fraction of the topics that it could improve."""
    if not topics:
        return dict.fromkeys(KINDS, 0)
    newest = topics[:_COMPARED]
    return {
        "merge": sum(_has_twin(topic, newest) for topic in newest) / len(newest),
        "link": sum("[[" not in topic.text for topic in topics) / len(topics) / 2 if len(topics) > 3 else 0,
        "distil": sum(topic.size > _LONG_TOPIC_BYTES for topic in topics) / len(topics),
    }


def _has_twin(topic: Topic, topics: Sequence[Topic]) -> bool:
    scores = [score for _, score in rank(topics, topic.text)]
    return len(scores) > 1 and scores[1] >= _ALIKE * scores[0]
