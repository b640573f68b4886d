"""Which memories are in the conversation, how relevant each one is, and which come in next."""

from pydantic import Field

from llmfun import logs
from llmfun.agent.guards import argument_of
from llmfun.agent.session import SessionRunner
from llmfun.chat import Entry, Message
from llmfun.errors import LlmfunError, ToolError
from llmfun.memory.store import Memory
from llmfun.sessions.jsonfile import Fields, JsonFile
from llmfun.tools import memory as memory_tools
from llmfun.tools.registry import Parameters, Tool, ToolContext, tools_in
from llmfun.tools.variants.resolve import calls_in

_SHARE_OF_WINDOW = 0.5


class Relevance(Fields):
    scores: dict[str, float] = Field({})
    waiting: tuple[str, ...] = ()


class Surface(Parameters):
    topic: str
    relevance: float = Field(ge=0, le=1, description="From 0 (no use) to 1 (essential).")


class Recall:
    def __init__(self, runner: SessionRunner, memory: Memory) -> None:
        self._runner = runner
        self._memory = memory
        # Only the process that holds the chat session writes it, so no lock is needed.
        self._file = JsonFile(runner.session.folder / "memory" / "relevance.json", Relevance)
        self.tool = Tool(
            "surfaceMemory",
            "Bring a topic into the next turn, or give a new score to one that is there already.",
            Surface,
            self._surface,
            side="host",
        )

    def scores(self) -> dict[str, float]:
        """Returns the relevance of the memories that were brought in and are still there, highest first."""
        known = self._file.read().scores
        present = {name: known.get(name, 0) for name in self._brought_in()}
        return dict(sorted(present.items(), key=lambda pair: -pair[1]))

    def present(self) -> set[str]:
        """Returns the topics in the conversation, including those that the main agent read or wrote."""
        calls = calls_in(self._runner.history.context, tools_in(memory_tools))
        own = {argument_of(call, "topic") for call in calls if call.name in ("readMemory", "writeMemory")}
        return own | self._brought_in().keys()

    def bring_in(self) -> None:
        """Adds the queued memories to the turn that is starting."""
        waiting, present = self._file.read().waiting, self.present()
        if not waiting:
            return
        for name in waiting:
            if name not in present:
                self._add(name)
        self._file.write(self._file.read().model_copy(update={"waiting": ()}))
        self._drop_least_relevant()

    def _add(self, name: str) -> None:
        try:
            topic = self._memory.read(name)
        except LlmfunError as error:
            logs.warning(f"The memory topic {name} was left out. {error}")
            return
        if topic:
            text = self._runner.agent.prompts.render("memory/surfaced.md", topic=name, text=topic.text)
            self._runner.history.add("memory", Message("user", text), {"topic": name})

    def _drop_least_relevant(self) -> None:
        counter, entries = self._runner.agent.window.counter, self._brought_in()
        kept, dropped = [entries[name] for name in self.scores()], []
        while kept and counter.window and counter.count(kept) > _SHARE_OF_WINDOW * counter.limit:
            dropped.append(kept.pop())
        if dropped:
            self._runner.history.compact(dropped)

    def _brought_in(self) -> dict[str, Entry]:
        return {e.notes["topic"]: e for e in self._runner.history.context if e.kind == "memory"}

    async def _surface(self, params: Surface, context: ToolContext) -> str:
        if not self._memory.read(params.topic):
            raise ToolError(f"There is no memory topic {params.topic}. getMemoryTopics lists them.")
        is_new = params.topic not in self.present()

        old = self._file.read()
        waiting = tuple(dict.fromkeys([*old.waiting, *[params.topic] * is_new]))
        scores = {**old.scores, params.topic: params.relevance}
        self._file.write(old.model_copy(update={"scores": scores, "waiting": waiting}))
        return "It will join the next turn." if is_new else "It is there already, and has the new score."
