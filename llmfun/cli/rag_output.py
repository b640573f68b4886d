"""Prints what `llmfun rag` does and finds: its progress, its report and its hits."""

import sys
import textwrap
from collections import defaultdict
from typing import TYPE_CHECKING

from llmfun.cli import common
from llmfun.cli.progress import ProgressPrinter
from llmfun.cli.render import say
from llmfun.errors import LlmfunError
from llmfun.events import Event, Progress
from llmfun.rag.records import Found, Skip
from llmfun.text import printable

if TYPE_CHECKING:
    import rich.progress

    from llmfun.rag.knowledge import Knowledge
    from llmfun.rag.sync import Report

# Any project has many such files, and nobody expects them to be indexed.
_ROUTINE = ("binary", "generated", "empty", "lock file", "link", "hidden", "secret")
_NAMES_SHOWN = 5


class ProgressBar:
    """On a terminal, shows the latest `Progress` event as a bar. Everything else is printed as lines."""

    def __init__(self) -> None:
        self._others = ProgressPrinter()
        self._bar: rich.progress.Progress | None = None
        self._task = ""

    def __call__(self, event: Event) -> None:
        if not (isinstance(event, Progress) and sys.stderr.isatty()):
            self._others(event)
            return
        if event.finished or event.task != self._task:
            self.close()
        if not event.finished:
            bar = self._bar = self._bar or self._start(event.task)
            bar.update(
                bar.task_ids[0], completed=event.done, total=event.total, detail=printable(event.detail)[-40:]
            )

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def _start(self, task: str) -> "rich.progress.Progress":
        from rich.console import Console
        from rich.progress import Progress as Bar
        from rich.progress import TextColumn

        columns = (*Bar.get_default_columns(), TextColumn("{task.fields[detail]}", markup=False))
        bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(task, total=None, detail="")
        bar.start()
        self._task = task
        return bar


def print_report(report: "Report", *, dry_run: bool) -> None:
    """Prints the report. Then raises an error if a file that the user named was skipped."""
    changes = {"add": report.added, "update": report.updated, "remove": report.removed}
    if dry_run:
        for verb, names in changes.items():
            for name in names:
                print(printable(f"would {verb} {name}"))
    _print_skips(report, every_name=dry_run)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in report.skipped.most_common())
    print(
        f"{'Dry run: ' if dry_run else ''}{len(report.added):,} added, {len(report.updated):,} updated, "
        f"{len(report.removed):,} removed, {report.unchanged:,} unchanged, {report.skipped.total():,} skipped"
        f"{f' ({reasons})' if reasons else ''}. {report.embedded_chunks:,} chunks embedded."
    )
    if report.problem:
        say(f"warning: Indexed for text search only, because there is no embedder: {report.problem}")
    if report.unembedded_sources:
        when = "Once there is an embedder, " if report.problem else ""
        say(f"Sources without vectors: {report.unembedded_sources:,}. {when}`llmfun rag sync` embeds them.")
    if report.failed:
        lines = (f"{_shown(name)} was not indexed: {_why(report.skips[name])}" for name in report.failed)
        raise LlmfunError("\n".join(lines))


def _print_skips(report: "Report", *, every_name: bool) -> None:
    routine = defaultdict(list)
    for name, skip in sorted(report.skips.items()):
        if name in report.failed:
            continue
        if skip.reason in _ROUTINE and not every_name:
            routine[skip.reason].append(_shown(name))
        else:
            say(f"skipped {_shown(name)}: {_why(skip)}")
    for reason, names in routine.items():
        rest = len(names) - _NAMES_SHOWN
        more = f" and {rest:,} more, which --dry-run names" if rest > 0 else ""
        say(f"skipped ({reason}): {', '.join(names[:_NAMES_SHOWN])}{more}")
    for name, warning in report.warnings.items():
        say(f"warning: {_shown(name)}: {warning}")


def _why(skip: Skip) -> str:
    return f"{skip.reason}. {skip.advice}".rstrip()


def _shown(name: str) -> str:
    """Keeps a file's name from passing for a line of its own."""
    return name.replace("\n", "\\n")


def print_hits(found: Found, knowledge: "Knowledge", *, as_json: bool) -> None:
    stale = {hit.stored for hit in found.hits if knowledge.differs_on_disk(hit.stored, hit.database)}
    names = {hit.stored: hit.stored.source.name(knowledge.project.root) for hit in found.hits}
    for note in found.notes:
        say(f"warning: {note}")
    if stale:
        changed = ", ".join(sorted(names[stored] for stored in stale))
        say(f"warning: These hits are stale, as their files have changed: {changed}. Run `llmfun rag sync`.")
    if as_json:
        common.print_json(
            [
                {
                    "source": names[hit.stored],
                    "startLine": hit.chunk.start_line,
                    "endLine": hit.chunk.end_line,
                    "score": hit.score,
                    "text": hit.chunk.text,
                    **({"location": hit.location} if hit.location else {}),
                }
                for hit in found.hits
            ]
        )
        return
    for hit in found.hits:
        location = hit.where(knowledge.project.root)
        heading = (
            f"{location} ({hit.database}, score {hit.score:.3g}{', stale' if hit.stored in stale else ''})"
        )
        print(printable(f"{heading}\n{textwrap.indent(hit.chunk.text, '    ')}\n"))
    if not found.hits:
        say("Nothing matches. `llmfun rag list` shows what is indexed, and `llmfun rag add` adds to it.")
