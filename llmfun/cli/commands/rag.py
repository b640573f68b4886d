"""`llmfun rag`: index files and search them. Upstream's `--add`, `--sync` and so on work too."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions, SettingOptions
from llmfun.cli.progress import ProgressPrinter
from llmfun.cli.rag_output import ProgressBar, print_hits, print_report
from llmfun.cli.render import say
from llmfun.errors import LlmfunError, StoreError, UsageError
from llmfun.rag.records import Mode, Query
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.rag.files import Root
    from llmfun.rag.knowledge import Knowledge

_VALUE_FLAGS = {"--db", "--path", "--topic", "--mode", "-k", "-i", "--include", "-e", "--exclude", "-w", "-c"}
_VALUE_FLAGS |= {"--top-k", "--workarea", "--config"}


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Moves the subcommand to the front, from any position, and accepts `--add` for `add`."""
        for index, word in enumerate(args):
            is_value = index > 0 and args[index - 1] in _VALUE_FLAGS
            if word.removeprefix("--") in self.commands and not is_value:
                args = [word.removeprefix("--"), *args[:index], *args[index + 1 :]]
                break
        return super().parse_args(ctx, args)


app = typer.Typer(cls=_Commands, help="Index code and documents, and search them.", no_args_is_help=True)
DryRun = Annotated[bool, Option("--dry-run", help="Show what would change, and change nothing.")]


@dataclass(frozen=True)
class DatabaseOptions(SettingOptions):
    db: Annotated[Path | None, Option(metavar="FILE", help="The database. Default: the project's.")] = field(
        default=None, metadata={"key": "ragPrimary.path"}
    )


@dataclass(frozen=True)
class PathOptions:
    paths: Annotated[list[Path] | None, Argument(metavar="[PATH]...", help="Files or folders.")] = None
    path: Annotated[list[Path] | None, Option("--path", metavar="PATH", help="The same as a PATH.")] = None
    include: Annotated[
        list[str] | None, Option("-i", "--include", metavar="REGEX", help="Only paths that match.")
    ] = None
    exclude: Annotated[
        list[str] | None, Option("-e", "--exclude", metavar="REGEX", help="Leave out paths that match.")
    ] = None

    @property
    def given(self) -> list[Path]:
        return [*(self.paths or ()), *(self.path or ())]

    @property
    def is_empty(self) -> bool:
        return not (self.given or self.include or self.exclude)

    def roots(self, knowledge: "Knowledge", default: Path) -> list["Root"]:
        from llmfun.rag.files import Root
        from llmfun.safefs import locate

        paths = [locate(path, knowledge.project.root) for path in self.given] or [default]
        return [Root(path, tuple(self.include or ()), tuple(self.exclude or ())) for path in paths]


@app.command()
@common.command
def add(
    where: PathOptions, database: DatabaseOptions, project: ProjectOptions, dry_run: DryRun = False
) -> None:
    """Index new and changed files. With no PATH, the whole project."""
    from llmfun.rag.sync import Sync

    with _opened(project, database) as knowledge:
        roots = where.roots(knowledge, knowledge.project.root)
        _require([root.path for root in roots if not root.path.exists()])
        report = Sync(knowledge, dry_run=dry_run).add(roots)
    print_report(report, dry_run=dry_run)


@app.command()
@common.command
def sync(
    where: PathOptions,
    database: DatabaseOptions,
    project: ProjectOptions,
    dry_run: DryRun = False,
    reembed: Annotated[bool, Option("--reembed", help="Embed everything again.")] = False,
) -> None:
    """Add and update files, drop those that are gone, and embed what has no vectors.

    With no PATH, all that was added before; for an empty database, the whole project.
    """
    from llmfun.rag.sync import Sync

    with _opened(project, database) as knowledge:
        work = Sync(knowledge, dry_run=dry_run)
        known = [stored.source.key for stored in knowledge.primary.sources()]
        as_before = where.is_empty and (known or work.remembered())
        roots = [] if as_before else where.roots(knowledge, knowledge.project.root)
        _require([root.path for root in roots if not root.path.exists() and not any(map(root.holds, known))])
        report = work.sync(roots, reembed=reembed)
    print_report(report, dry_run=dry_run)


@app.command()
@common.command
def rm(
    where: PathOptions,
    database: DatabaseOptions,
    project: ProjectOptions,
    topic: Annotated[list[str] | None, Option(metavar="NAME", help="A topic that an agent loaded.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Remove sources from the database. The files themselves stay."""
    from llmfun.rag.sync import Sync

    names_files = bool(where.given or where.include)
    if not (names_files or topic):
        raise UsageError("Nothing was named. Give a PATH, -i REGEX or --topic NAME.")
    with _opened(project, database, existing=True) as knowledge:
        roots = where.roots(knowledge, Path("/")) if names_files else []
        removed = Sync(knowledge, dry_run=dry_run).remove(roots, topic or ()).removed
    if not removed:
        raise LlmfunError("No indexed source matches, so nothing was removed. See `llmfun rag list`.")
    for name in removed:
        print(printable(f"{'would remove' if dry_run else 'removed'} {name}"))


@app.command("list")
@common.command
def list_sources(
    where: PathOptions, database: DatabaseOptions, project: ProjectOptions, json: AsJson = False
) -> None:
    """List the indexed sources."""
    with _opened(project, database, existing=True) as knowledge:
        roots = where.roots(knowledge, Path("/"))
        sources = [
            (index.name, stored)
            for index, stored in knowledge.sources()
            if any(
                (root.holds(stored.source.key) or not where.given)
                and root.admits(stored.source.name(knowledge.project.root))
                for root in roots
            )
        ]
    table = [
        {
            "source": stored.source.name(knowledge.project.root),
            "kind": stored.source.kind,
            "database": name,
            "chunks": stored.chunks,
            "embedded": bool(stored.embedder),
            "addedBy": stored.source.owner,
        }
        for name, stored in sources
    ]
    if json:
        common.print_json(table)
        return
    for row in table:
        topic = " (topic)" if row["kind"] == "topic" else ""
        print(printable(f"{row['database']}  {row['chunks']:>5} chunks  {row['source']}{topic}"))
    if not table:
        say("No sources. Index some with `llmfun rag add PATH`.")


@app.command()
@common.command
def query(
    text: Annotated[list[str], Argument(metavar="TEXT...", help="Any words. Put -- before a leading dash.")],
    database: DatabaseOptions,
    project: ProjectOptions,
    mode: Annotated[Mode, Option(case_sensitive=False, help="Rank by words, meaning or both.")] = Mode.HYBRID,
    k: Annotated[int, Option("-k", "--top-k", min=1, max=10_000, metavar="N", help="How many hits.")] = 5,
    json: AsJson = False,
) -> None:
    """Search every database."""
    with _opened(project, database, existing=True) as knowledge:
        found = knowledge.search(Query.of(" ".join(text), mode, k))
        print_hits(found, knowledge, as_json=json)


@app.command()
@common.command
def dialogue(project: ProjectOptions, json: AsJson = False) -> None:
    """Report on each chat session's searchable history, without changing it."""
    from llmfun.rag.dialogue import Dialogue

    invocation = common.load(project)
    histories = Dialogue(invocation.config, invocation.project, ProgressPrinter())
    table = []
    for session in histories.sessions():
        try:
            summary = histories.summary(session)
        except (StoreError, UsageError) as error:
            say(f"warning: {error}")
            continue
        counts = {"episodes": summary.episodes, "reasoning": summary.reasoning, "chunks": summary.chunks}
        table.append(
            {"sessionId": session, "firstTurn": summary.first_turn, "lastTurn": summary.last_turn, **counts}
        )
    line = "{sessionId}  turns {firstTurn}-{lastTurn}: {episodes} episodes, {reasoning} reasoning summaries"
    if json:
        common.print_json(table)
    else:
        print("\n".join(map(line.format_map, table)) or "No chat session has searchable history yet.")


@contextmanager
def _opened(
    project: ProjectOptions, database: DatabaseOptions, *, existing: bool = False
) -> Iterator["Knowledge"]:
    from llmfun.rag.knowledge import Knowledge

    invocation = common.load(project, database)
    with (
        closing(ProgressBar()) as bar,
        closing(Knowledge(invocation.config, invocation.project, bar)) as knowledge,
    ):
        if existing and database.db and not knowledge.primary.database.exists():
            _require([database.db])
        yield knowledge


def _require(missing: Sequence[Path]) -> None:
    if missing:
        raise UsageError(f"{missing[0]} does not exist. Check the path.")
