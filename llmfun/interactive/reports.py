"""The diff and the context report: as lines in the chat, unless a front end has a screen for them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from llmfun.agent.context.tokens import ContextReport
from llmfun.changes.reviewing.render import Line, diff_lines, note_lines
from llmfun.changes.reviewing.render_series import series_lines
from llmfun.changes.reviewing.review import Diff
from llmfun.interactive.blocks import Note
from llmfun.interactive.navigator import Navigator
from llmfun.interactive.transcript import for_the_chat
from llmfun.interactive.view import MARKS, View

_BAR_CELLS = 24


class Reports(Protocol):
    keys: Sequence[tuple[str, str]]  # For /help: each key, and what it does.

    async def show_diff(self, paths: Sequence[str]) -> None: ...

    async def show_context(self) -> None: ...


class PrintedReports:
    keys: Sequence[tuple[str, str]] = (
        ("Alt+Enter", "A new line. So is a \\ before Enter."),
        ("Tab", "Complete a command or an @path."),
        ("Ctrl+C", "Stop the turn, or clear the line."),
        ("Ctrl+D", "Quit."),
    )

    def __init__(self, chats: Navigator, view: View) -> None:
        self._chats, self._view = chats, view

    async def show_diff(self, paths: Sequence[str]) -> None:
        lines = await self._chats.current.with_changes(lambda changes: _lines(changes.diff(paths)))
        self._view.transcript.add(Note(lines))
        await self._chats.count_unapplied()

    async def show_context(self) -> None:
        lines = await context_lines(self._chats, self._view)
        for agent in self._view.agents.values():
            mark, style = MARKS[agent.state]
            lines.append(Line(f"{mark} {agent.name}: {agent.doing}", style))
        self._view.transcript.add(Note(lines))


def diff_notes(diff: Diff) -> list[Line]:
    return [Line(for_the_chat(text), style) for text, style in note_lines(diff)]


async def context_lines(chats: Navigator, view: View) -> list[Line]:
    """Returns the context report's lines. Also refreshes the status line and memory agents' transcripts."""
    runner = await chats.runner()
    report = await runner.agent.window.report()
    view.status.context_tokens, view.status.window = report.total, report.window
    lines = list(_section_lines(report))
    if memory := chats.current.memory_agents:
        lines += _score_lines(memory.scores())
        for name, entries in memory.transcripts().items():
            view.recall_agent(name, entries)
    return lines


def _score_lines(scores: Mapping[str, float]) -> Iterator[Line]:
    yield Line("")
    title = "Memories in the window, by relevance" if scores else "No memory has been brought in."
    yield Line(title, "bold" if scores else "dim")
    yield from (Line(f"{score:.2f}  {topic}") for topic, score in scores.items())


def _lines(diff: Diff) -> list[Line]:
    changes = list(diff_lines(diff.files))[:-1]
    return [*series_lines(diff.series), *(changes or [Line("No changes.")]), *diff_notes(diff)]


def _section_lines(report: ContextReport) -> Iterator[Line]:
    yield Line(
        f"{report.total:,} of {report.window:,} tokens in use ({report.total / report.window:.0%})", "bold"
    )
    free = max(report.window - report.total - report.reply_tokens, 0)
    for name, tokens in {**report.sections, "for the reply": report.reply_tokens, "free": free}.items():
        filled = min(-(-tokens * _BAR_CELLS // report.window), _BAR_CELLS)
        bar = "■" * filled + "·" * (_BAR_CELLS - filled)
        yield Line(f"{name:<13}  {bar} {tokens:>9,}", "" if name in report.sections else "dim")
