"""What is on screen, kept up to date from events: the chat, the status line and the other agents."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from llmfun import events
from llmfun.changes.reviewing.render import Style
from llmfun.chat import Entry, Usage
from llmfun.config.sections.sandbox import SandboxConfig
from llmfun.environments.environment import Environment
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
class Status:
    model: str
    environment: Environment
    settings: SandboxConfig
    allowed_hosts: list[str] = field(default_factory=list)  # Those allowed since the start.
    context_tokens: int = 0
    window: int = 0  # Unknown until the model has been asked.
    usage: Usage = field(default_factory=Usage)
    unapplied: tuple[str, ...] = ()
    working_since: float | None = None
    progress: dict[str, events.Progress] = field(default_factory=dict)

    def feed(self, event: events.Event) -> None:
        is_main = event.agent == events.MAIN_AGENT
        match event:
            case events.Replied():
                self.usage += event.usage
                if is_main or event.agent.startswith(f"{events.ATTEMPT}-"):
                    self.context_tokens, self.window = event.context_tokens, event.window
            case events.Compacted() if is_main:
                self.context_tokens = event.tokens_after
            case events.FilesChanged(paths) if is_main:
                self.unapplied = paths
            case events.Progress(task, finished=True):
                self.progress.pop(task, None)
            case events.Progress(task):
                self.progress[task] = event
            case events.Result() if is_main:
                self.unapplied, self.progress = event.changed_files, {}

    @property
    def working(self) -> bool:
        return self.working_since is not None

    @property
    def activity(self) -> str:
        """Describes what the user is waiting for. It is empty if nothing runs."""
        if self.progress:
            return describe_progress(next(reversed(self.progress.values())))
        since = self.working_since
        return "" if since is None else f"Working · {time.monotonic() - since:.0f} s"


def describe_progress(progress: events.Progress) -> str:
    share = f" {progress.done / progress.total:.0%}" if progress.done and progress.total else ""
    return f"{progress.task}{share} {progress.detail}".strip()


@dataclass
class Watched:
    """A pipeline node, subagent or memory agent."""

    name: str
    state: str = "running"
    detail: str = ""
    background: bool = False
    is_current: bool = True  # True if it belongs to the turn that is running.
    transcript: Transcript = field(default_factory=Transcript)

    @property
    def doing(self) -> str:
        last = self.transcript.blocks[-1] if self.transcript.blocks else None
        if self.state == "running" and isinstance(last, Card):
            return f"{'$' if last.is_command else last.tool} {last.subject}"
        return self.state if self.detail in ("", self.name) else self.detail


class View:
    """The state that a front end paints. `changed` is set whenever it needs repainting."""

    def __init__(self, status: Status) -> None:
        self.changed = asyncio.Event()
        self.transcript = Transcript(lambda _: self.changed.set())
        self.status = status
        self.agents: dict[str, Watched] = {}
        self.debug = False

    @property
    def agents_at_work(self) -> list[Watched]:
        """Lists this turn's nodes and subagents, until all of them have ended."""
        team = [agent for agent in self.agents.values() if agent.is_current and not agent.background]
        return team if any(agent.state in ("waiting", "running") for agent in team) else []

    def feed(self, event: events.Event) -> None:
        self.status.feed(event)
        if event.agent != events.MAIN_AGENT:
            self._feed_other(event)
        elif isinstance(event, events.Nudged) and self.debug:
            self.transcript.note(f"Told the model: {event.text}", "dim")
        else:
            self.transcript.feed(event)
        self.changed.set()

    def recall_agent(self, name: str, entries: Sequence[Entry]) -> None:
        """Adds a memory agent's stored transcript, unless that agent is already listed."""
        if name not in self.agents:
            self.agents[name] = Watched(name, "finished", "its latest run", background=True)
            self.agents[name].transcript.replay(entries)

    def end_turn(self) -> None:
        self.status.working_since = None
        for agent in self.agents.values():
            agent.is_current = False
        self.transcript.settle()

    def _feed_other(self, event: events.Event) -> None:
        name = event.agent
        match event:
            case events.AgentChanged(state, detail, background):
                agent = self.agents.setdefault(name, Watched(name))
                agent.state, agent.detail, agent.background = state, detail, background
                agent.is_current = True
                if state != "running":
                    agent.transcript.settle()
                if state != "waiting" and not background:
                    mark, style = MARKS[state]
                    text = f"{mark} {name} {state}{f': {detail}' if detail not in ('', name) else ''}"
                    self.transcript.note(text, "dim" if state == "running" else style)
            case events.Notice(text, "warning"):
                self.transcript.note(f"warning: [{name}] {text}", "yellow")
            case events.HostBlocked():
                self.transcript.feed(event)
        if name in self.agents:
            self.agents[name].transcript.feed(event)
