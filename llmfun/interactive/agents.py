"""Pipeline nodes, subagents and memory agents: the state and the transcript of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from llmfun import events
from llmfun.changes.render import Style
from llmfun.chat import Entry
from llmfun.interactive.blocks import Card
from llmfun.interactive.transcript import Transcript

MARKS: dict[str, tuple[str, Style]] = {
    "waiting": ("○", "dim"),
    "running": ("●", "yellow"),
    "finished": ("✓", "green"),
    "failed": ("✗", "red"),
    "skipped": ("-", "dim"),
}


@dataclass
class Watched:
    name: str
    state: str = "running"
    detail: str = ""
    background: bool = False
    is_current: bool = True  # Whether it belongs to the turn that is running.
    transcript: Transcript = field(default_factory=Transcript)

    @property
    def doing(self) -> str:
        last = self.transcript.blocks[-1] if self.transcript.blocks else None
        if self.state == "running" and isinstance(last, Card):
            return f"{'$' if last.is_command else last.tool} {last.subject}"
        return self.state if self.detail in ("", self.name) else self.detail


class Agents:
    def __init__(self) -> None:
        self.by_name: dict[str, Watched] = {}

    @property
    def at_work(self) -> list[Watched]:
        """This turn's nodes and subagents, for as long as one of them has yet to end."""
        team = [agent for agent in self.by_name.values() if agent.is_current and not agent.background]
        return team if any(agent.state in ("waiting", "running") for agent in team) else []

    def feed(self, event: events.Event) -> None:
        if isinstance(event, events.AgentChanged):
            agent = self.by_name.setdefault(event.agent, Watched(event.agent))
            agent.state, agent.detail, agent.background = event.state, event.detail, event.background
            agent.is_current = True
            if event.state != "running":
                agent.transcript.settle()
        elif event.agent in self.by_name:
            self.by_name[event.agent].transcript.feed(event)

    def recall(self, name: str, entries: Sequence[Entry]) -> None:
        """Adds a memory agent's stored transcript, unless it has been watched since."""
        if name not in self.by_name:
            self.by_name[name] = Watched(name, "finished", "its latest run", background=True)
            self.by_name[name].transcript.replay(entries)

    def end_turn(self) -> None:
        for agent in self.by_name.values():
            agent.is_current = False
