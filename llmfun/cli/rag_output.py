"""What the `rag` commands print. Results go to standard output; progress and warnings to standard error."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from llmfun.cli.common import print_json
from llmfun.cli.render import ProgressPrinter, say
from llmfun.errors import StoreError, UsageError
from llmfun.events import Emit, Event, Progress
from llmfun.rag.dialogue import Dialogue
from llmfun.rag.knowledge import Knowledge
from llmfun.rag.records import Found, Stored
from llmfun.text import printable

if TYPE_CHECKING:
    import rich.progress

    from llmfun.rag.sync import Report


class _Bar:
    """Shows the latest `Progress` event as a bar, for as long as its task lasts."""

    def __init__(self) -> None:
        self._others = ProgressPrinter()
        self._bar: rich.progress.Progress | None = None
        self._task = ""

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Progress):
            self._others(event)
            return
        if event.finished or event.task != self._task:
            self.stop()
        if not event.finished:
            bar = self._bar = self._bar or self._start(event.task)
            bar.update(
                bar.task_ids[0], completed=event.done, total=event.total, detail=printable(event.detail)[-40:]
            )

    def stop(self) -> None:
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


@contextmanager
def progress_display() -> Iterator[Emit]:
    """A bar on a terminal, and elsewhere a line now and then."""
    bar = _Bar()
    try:
        yield bar if sys.stderr.isatty() else ProgressPrinter()
    finally:
        bar.stop()


def print_report(report: "Report", *, dry_run: bool) -> None:
    changes = {"add": report.added, "update": report.updated, "remove": report.removed}
    if dry_run:
        for verb, names in changes.items():
            for name in names:
                print(printable(f"would {verb} {name}"))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in report.skipped.most_common())
    print(
        f"{'Dry run: ' if dry_run else ''}{len(report.added):,} added, {len(report.updated):,} updated, "
        f"{len(report.removed):,} removed, {report.unchanged:,} unchanged, {report.skipped.total():,} skipped"
        f"{f' ({reasons})' if reasons else ''}. {report.embedded_chunks:,} chunks embedded."
    )
    if report.problem:
        say(f"warning: Indexed for text search only, because there is no embedder: {report.problem}")
    if report.unembedded_sources:
        say(f"Sources without vectors: {report.unembedded_sources:,}. `llmfun rag sync` embeds them.")


def print_removed(names: Sequence[str], *, dry_run: bool) -> None:
    for name in names:
        print(printable(f"{'would remove' if dry_run else 'removed'} {name}"))


def print_sources(sources: Sequence[tuple[str, Stored]], knowledge: Knowledge, *, as_json: bool) -> None:
    table = [
        {
            "source": stored.source.name(knowledge.project.root),
            "kind": stored.source.kind,
            "database": database,
            "chunks": stored.chunks,
            "embedded": bool(stored.embedder),
            "addedBy": stored.source.owner,
        }
        for database, stored in sources
    ]
    if as_json:
        print_json(table)
        return
    for row in table:
        topic = " (topic)" if row["kind"] == "topic" else ""
        print(printable(f"{row['database']}  {row['chunks']:>5} chunks  {row['source']}{topic}"))
    if not table:
        say("No sources. Index some with `llmfun rag add PATH`.")


def print_hits(found: Found, knowledge: Knowledge, *, as_json: bool) -> None:
    stale = {hit.stored for hit in found.hits if knowledge.differs_on_disk(hit.stored, hit.database)}
    names = {hit.stored: hit.stored.source.name(knowledge.project.root) for hit in found.hits}
    for note in found.notes:
        say(f"warning: {note}")
    if stale:
        changed = ", ".join(sorted(names[stored] for stored in stale))
        say(f"warning: These hits are stale, as their files have changed: {changed}. Run `llmfun rag sync`.")
    if as_json:
        print_json(
            [
                {
                    "source": names[hit.stored],
                    "startLine": hit.chunk.start_line,
                    "endLine": hit.chunk.end_line,
                    "score": hit.score,
                    "text": hit.chunk.text,
                }
                for hit in found.hits
            ]
        )
        return
    for hit in found.hits:
        place = f"{names[hit.stored]}:{hit.chunk.start_line}-{hit.chunk.end_line}"
        heading = f"{place} ({hit.database}, score {hit.score:.3g}{', stale' if hit.stored in stale else ''})"
        print(printable(f"{heading}\n{textwrap.indent(hit.chunk.text, '    ')}\n"))
    if not found.hits:
        say("Nothing matches. `llmfun rag list` shows what is indexed, and `llmfun rag add` adds to it.")


def print_dialogue(dialogue: Dialogue, *, as_json: bool) -> None:
    table = []
    for session in dialogue.sessions():
        try:
            summary = dialogue.summary(session)
        except (StoreError, UsageError) as error:
            say(f"warning: {error}")
            continue
        counts = {"episodes": summary.episodes, "reasoning": summary.reasoning, "chunks": summary.chunks}
        table.append(
            {"sessionId": session, "firstTurn": summary.first_turn, "lastTurn": summary.last_turn, **counts}
        )
    line = "{sessionId}  turns {firstTurn}-{lastTurn}: {episodes} episodes, {reasoning} reasoning summaries"
    if as_json:
        print_json(table)
    else:
        print("\n".join(map(line.format_map, table)) or "No chat session has searchable history yet.")
