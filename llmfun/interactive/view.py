"""The state that the status line shows, kept up to date from events."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from llmfun import events
from llmfun.changes.render import Style, counted
from llmfun.chat import Entry, Usage
from llmfun.config.sections.sandbox import SandboxConfig
from llmfun.environments.environment import Environment
from llmfun.interactive.blocks import Card
from llmfun.interactive.transcript import Transcript
from llmfun.tui.rows import Row, one_line, span

_CROWDED = 0.8
_LEAST_NAME_CELLS = 8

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
                if is_main:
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
    def activity(self) -> str:
        """What the user is waiting for, if anything."""
        if self.progress:
            return describe_progress(next(reversed(self.progress.values())))
        return (
            "" if self.working_since is None else f"Working · {time.monotonic() - self.working_since:.0f} s"
        )

    def row(self, width: int) -> Row:
        """The names give way where the terminal is narrow, so that the figures stay."""
        figures = [self._network(), self._context(), self._tokens(), self._files()]
        room = width - sum(len(text) + 3 for text, _ in figures) - 3
        tag = one_line(self.environment.tag, max(room // 2, _LEAST_NAME_CELLS))
        parts = [(one_line(self.model, max(room - len(tag), _LEAST_NAME_CELLS)), "bold"), (tag, ""), *figures]
        return [part for text, style in parts for part in (span(" · ", "dim"), span(text, style))][1:]

    def _network(self) -> tuple[str, str]:
        if self.environment.type == "host":
            return "no sandbox", "red"
        if self.environment.parameters.get("network_mode", "none") != "none":
            return "net open", "red"
        granted = (*self.settings.allow_net, *self.settings.forward, *self.environment.allow_net)
        count = len({*granted, *self.allowed_hosts})
        return (f"net {counted(count, 'rule')}", "yellow") if count else ("net off", "green")

    def _context(self) -> tuple[str, str]:
        if not self.window:
            return "ctx ?", "dim"
        share = self.context_tokens / self.window
        return f"ctx {share:.0%}", "yellow" if share >= _CROWDED else ""

    def _tokens(self) -> tuple[str, str]:
        cost = "" if self.usage.cost is None else f" ${self.usage.cost:.2f}"
        return f"↑{_short(self.usage.input_tokens)} ↓{_short(self.usage.output_tokens)}{cost}", ""

    def _files(self) -> tuple[str, str]:
        if self.settings.in_place:
            return "in place", "red"
        return f"{len(self.unapplied):,} unapplied", "bold yellow" if self.unapplied else "dim"


def describe_progress(progress: events.Progress) -> str:
    share = f" {progress.done / progress.total:.0%}" if progress.done and progress.total else ""
    return f"{progress.task}{share} {progress.detail}".strip()


def _short(number: int) -> str:
    if number < 1000:
        return str(number)
    return f"{number / 1000:.1f}k" if number < 1_000_000 else f"{number / 1_000_000:.1f}M"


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
