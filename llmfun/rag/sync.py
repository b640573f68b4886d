"""Brings the files of a database in line with the disk, and remembers which paths the user asked for."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from llmfun.events import Progress
from llmfun.rag import vectors
from llmfun.rag.database import rows
from llmfun.rag.documents.formats import Unavailable, Unreadable
from llmfun.rag.files import Root, Selector
from llmfun.rag.indexer import Indexer
from llmfun.rag.knowledge import Knowledge
from llmfun.rag.reading import Content, Reader, document_digest, is_indexed_as
from llmfun.rag.records import Skip, Source, SourceText, Stored, is_document

_HARMLESS = ("empty", "lock file")  # These hold nothing to index, and a shell's wildcard often names them.


@dataclass
class Report:
    """What a command changed. `failed` has the named files in `skips`; `problem` explains no vectors."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: int = 0
    skips: dict[str, Skip] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    embedded_chunks: int = 0
    unembedded_sources: int = 0
    problem: str = ""

    @property
    def skipped(self) -> Counter[str]:
        return Counter(skip.reason for skip in self.skips.values())


class Sync:
    """Adds, syncs or removes sources. A dry run only reports: it writes nothing and loads no model."""

    def __init__(self, knowledge: Knowledge, *, dry_run: bool = False) -> None:
        self._knowledge = knowledge
        self._index = knowledge.primary
        self._dry_run = dry_run
        self._indexer = Indexer(self._index, knowledge.embeddings, knowledge.config)
        self._selector = Selector(knowledge.project, knowledge.config)
        self._report = Report()
        self._kept: set[str] = set()
        self._read: set[str] = set()

    def add(self, roots: Sequence[Root]) -> Report:
        self._remember(roots, replace_inner=False)
        self._store([path for root in roots for path in self._selector.files(root)], roots)
        return self._finish(roots)

    def sync(self, roots: Sequence[Root], *, reembed: bool = False) -> Report:
        """Adds `roots`, or else the remembered ones, and drops the files that are gone or filtered out."""
        self._remember(roots, replace_inner=True)
        named, roots = roots, roots or self.remembered()
        self._store(self._wanted(roots), named)
        self._drop(
            stored.source
            for stored in self._index.sources("file")
            if stored.source.key not in self._kept and any(root.holds(stored.source.key) for root in roots)
        )
        if reembed and not self._dry_run:
            with self._index.database.writing() as connection:
                vectors.retire_space(connection, self._knowledge.embeddings.identity())
        return self._finish(None)

    def remove(self, roots: Sequence[Root], topics: Sequence[str]) -> Report:
        def is_named(source: Source) -> bool:
            if source.kind == "topic":
                return source.key in topics
            return any(root.holds(source.key) and root.admits(self._name(source)) for root in roots)

        sources = [stored.source for stored in self._index.sources() if is_named(stored.source)]
        if sources:
            paths = [root.path for root in roots if not root.include and not root.exclude]
            files = [Path(source.key) for source in sources if source.kind == "file"]
            paths += [file for file in files if not any(map(file.is_relative_to, paths))]
            self._remember([Root(path, removed=True) for path in paths], replace_inner=True)
        self._drop(sources)
        return self._report

    def remembered(self) -> list[Root]:
        if not self._index.database.exists():
            return []
        with self._index.database.reading() as connection:
            return [
                Root(Path(path), tuple(json.loads(include)), tuple(json.loads(exclude)), bool(removed))
                for path, include, exclude, removed in rows(connection, "SELECT * FROM roots ORDER BY path")
            ]

    def _remember(self, roots: Sequence[Root], *, replace_inner: bool) -> None:
        if self._dry_run or not roots:
            return
        forget = """DELETE FROM roots WHERE (path = ?1 OR substr(path, 1, length(?1) + 1) = ?1 || '/')
                    AND (removed OR ?2)"""
        with self._index.database.writing() as connection:
            connection.executemany(forget, [(str(root.path), replace_inner) for root in roots])
            connection.executemany(
                "INSERT OR IGNORE INTO roots VALUES(?, ?, ?, ?)",
                [(str(r.path), json.dumps(r.include), json.dumps(r.exclude), r.removed) for r in roots],
            )

    def _wanted(self, roots: Sequence[Root]) -> list[str]:
        """Lists the files under `roots`, except those that were removed after their folder was added."""
        paths = []
        for root in roots:
            gaps = [gap for gap in roots if gap.removed and root.holds(str(gap.path))]
            if not root.removed:
                paths += [path for path in self._selector.files(root) if not any(g.holds(path) for g in gaps)]
        return paths

    def _store(self, paths: Sequence[str], named: Sequence[Root]) -> None:
        knowledge, files = self._knowledge, {str(root.path) for root in named}
        with closing(Reader(knowledge.config.rag_config, knowledge.project, dry_run=self._dry_run)) as reader:
            documents = self._changed(list(dict.fromkeys(paths)), reader, files)
            if self._dry_run:
                for _ in documents:
                    pass
            else:
                self._indexer.put(documents)
        for path, skip in self._selector.skips.items():
            name = self._name(Source("file", path, ""))
            if path not in self._read:  # Another root may have brought it in.
                self._report.skips[name] = skip
                self._report.failed += [name] if path in files and skip.reason not in _HARMLESS else []
        knowledge.emit(Progress("Indexing", finished=True))

    def _changed(self, paths: Sequence[str], reader: Reader, named: set[str]) -> Iterator[SourceText]:
        indexed = {stored.source.key: stored for stored in self._index.sources("file")}
        for done, path in enumerate(paths):
            source, stored, data = Source("file", path, self._title(path)), indexed.get(path), b""
            # A file that an agent added is stored again as the user's, so that it is no longer pruned.
            known = stored.digest if stored and stored.source.owner == "user" else ""
            self._knowledge.emit(Progress("Indexing", source.title, done, len(paths)))
            try:
                data = reader.load(Path(path))
                is_same = is_document(known) and known == document_digest(data)
                content = Content("", known) if is_same else reader.content(path, data, retry=path in named)
            except Unreadable as error:
                self._selector.skips[path] = Skip(error.reason, error.advice)
                # What an earlier release made of the same bytes is better than nothing.
                if isinstance(error, Unavailable) or (stored and data and is_indexed_as(stored, data)):
                    self._kept.add(path)
                continue
            self._kept.add(path)
            self._read.add(path)
            if content.digest == known:
                self._report.unchanged += 1
                continue
            (self._report.updated if stored else self._report.added).append(self._name(source))
            if content.warning:
                self._report.warnings[self._name(source)] = content.warning
            yield SourceText(source, content.text, time.time(), content.digest)

    def _drop(self, sources: Iterable[Source]) -> None:
        doomed = list(sources)
        self._report.removed += map(self._name, doomed)
        if not self._dry_run:
            self._index.remove(doomed)

    def _finish(self, roots: Sequence[Root] | None) -> Report:
        """Embeds the sources under `roots` (all, if None) that lack vectors, and completes the report."""
        pending = [
            stored
            for stored in self._indexer.unembedded()
            if roots is None or any(root.holds(stored.source.key) for root in roots)
        ]
        if pending and not self._dry_run:
            self._indexer.embed_stored(self._announced(pending))
            self._knowledge.emit(Progress("Embedding", finished=True))
        self._report.unembedded_sources = len(self._indexer.unembedded())
        self._report.embedded_chunks = self._indexer.embedded_chunks
        self._report.problem = self._indexer.problem
        return self._report

    def _announced(self, pending: Sequence[Stored]) -> Iterator[Stored]:
        for done, stored in enumerate(pending):
            self._knowledge.emit(Progress("Embedding", stored.source.title, done, len(pending)))
            yield stored

    def _name(self, source: Source) -> str:
        return source.name(self._knowledge.project.root)

    def _title(self, path: str) -> str:
        """Returns a file's searchable title: its path in the project, or else the last two parts of it."""
        name = path.removeprefix(f"{self._knowledge.project.root}/")
        return "/".join(name.split("/")[-2:]) if name == path else name
