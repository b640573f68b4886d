"""A project's RAG: one writable database, the read-only ones beside it, and the embedder.

Importing this module and making a `Knowledge` are cheap. SQLite and numpy are imported on first use.
"""

import threading
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.config.schema import Config
from llmfun.errors import StoreError, UnsafeFile, UsageError
from llmfun.events import Emit, Notice
from llmfun.project.root import Project
from llmfun.rag.embeddings import Embeddings
from llmfun.rag.records import Found, Owner, Query, Source, SourceText, Stored, digest_of
from llmfun.safefs import locate, read_regular
from llmfun.text import storable

if TYPE_CHECKING:
    from llmfun.rag.index import Index

EVERY_DATABASE = "*"


@dataclass(frozen=True)
class LoadResult:
    """The outcome of indexing a text. `problem` says why it has no vectors; `pruned` lists evictions."""

    chunks: int
    problem: str = ""
    pruned: tuple[str, ...] = ()
    warning: str = ""


class Knowledge:
    """A project's RAG databases. Calls block, and are safe across threads and processes."""

    def __init__(
        self, config: Config, project: Project, emit: Emit, embeddings: Embeddings | None = None
    ) -> None:
        self.config = config
        self.project = project
        self.emit = emit
        self.embeddings = embeddings or Embeddings(config.embed_config, emit)
        self._lock = threading.Lock()
        self._indexes: list[Index] = []
        self.warn_once = cache(lambda text: emit(Notice(text, "warning")))

    @property
    def primary(self) -> "Index":
        return self.indexes()[0]

    def indexes(self, database: str = EVERY_DATABASE) -> list["Index"]:
        """Returns the databases of that name, or all of them with the writable one first."""
        with self._lock:
            self._indexes = self._indexes or self._configured()
        chosen = [index for index in self._indexes if database in (EVERY_DATABASE, "", index.name)]
        if not chosen:
            names = ", ".join(index.name for index in self._indexes)
            raise UsageError(
                f"There is no RAG database named {database!r}. Use * for all, or one of: {names}."
            )
        return chosen

    def is_empty(self) -> bool:
        """Returns True if nothing is indexed. It imports no numpy, and counts a broken database as full."""
        secondary = (entry.path for group in self.config.rag_secondary.values() for entry in group)
        for path in filter(Path.is_file, (self._primary_path, *secondary)):
            from llmfun.rag.database import Database, column

            try:
                with closing(Database(path, "read-only")) as database, database.reading() as connection:
                    if column(connection, "SELECT 1 FROM sources LIMIT 1"):
                        return False
            except StoreError:  # A search will report it.
                return False
        return True

    def search(self, query: Query, database: str = EVERY_DATABASE) -> Found:
        from llmfun.rag.search import search

        return search(self.indexes(database), self.embeddings, query)

    def sources(self, database: str = EVERY_DATABASE) -> list[tuple["Index", Stored]]:
        """Lists what is indexed. A broken database is left out with a warning, unless it is the only one."""
        indexes = self.indexes(database)
        found = []
        for index in indexes:
            try:
                found += [(index, stored) for stored in index.sources()]
            except StoreError as error:
                if len(indexes) == 1:
                    raise
                self.warn_once(str(error))
        return found

    def put_topic(self, topic: str, text: str, owner: Owner = "user") -> LoadResult:
        return self._put(Source("topic", topic, topic, owner), text)

    def put_file(self, name: str, data: bytes) -> LoadResult:
        """Indexes the agent's version of a project file. Raises `Unreadable` if it gives no text."""
        from llmfun.rag.reading import Reader

        with closing(Reader(self.config.rag_config, self.project)) as reader:
            content = reader.content(name, data)
        source = Source("file", storable(f"{self.project.root}/{name}"), storable(name), "agent")
        return replace(self._put(source, content.text, content.digest), warning=content.warning)

    def remove_topic(self, topic: str) -> bool:
        stored = self.primary.find("topic", topic)
        self.primary.remove([stored.source] if stored else [])
        return stored is not None

    def differs_on_disk(self, stored: Stored, database: str) -> bool:
        """Returns True if the source is a host file that has changed or gone since it was indexed."""
        from llmfun.rag.reading import is_indexed_as, size_limit

        if stored.source.kind != "file":
            return False
        path = Path(stored.source.key)
        try:
            data = read_regular(path, size_limit(path.name, self.config.rag_config))
        except FileNotFoundError:
            return database == self.primary.name  # A read-only one may have been built on another machine.
        except (OSError, UnsafeFile):
            return True
        return not is_indexed_as(stored, data)

    def close(self) -> None:
        for index in self._indexes:
            index.database.close()
        self.embeddings.close()

    def _put(self, source: Source, text: str, digest: str = "") -> LoadResult:
        from llmfun.rag.indexer import Indexer

        text = storable(text).replace("\r\n", "\n")
        indexer = Indexer(self.primary, self.embeddings, self.config)
        stored = self.primary.find(source.kind, source.key)
        if not stored or stored.digest != (digest or digest_of(text)):
            # A source that the user added keeps its owner, so it is never pruned.
            owner = stored.source.owner if stored else source.owner
            indexer.put([SourceText(replace(source, owner=owner), text, time.time(), digest)])
        return LoadResult(len(self.primary.chunks(source)), indexer.problem, self._prune())

    def _prune(self) -> tuple[str, ...]:
        """Removes the oldest agent-added sources until they fit `max_agent_chunks`. Returns their names."""
        loaded = [stored for stored in self.primary.sources() if stored.source.owner == "agent"]
        loaded.sort(key=lambda stored: (stored.time, stored.id))
        excess = sum(stored.chunks for stored in loaded) - self.config.rag_config.max_agent_chunks
        doomed = []
        for stored in loaded[:-1]:
            if excess > 0:
                doomed.append(stored.source)
                excess -= stored.chunks
        self.primary.remove(doomed)
        return tuple(source.name(self.project.root) for source in doomed)

    @property
    def _primary_path(self) -> Path:
        return self.config.rag_primary.path or self.project.store_dir / "rag.sqlite3"

    def _configured(self) -> list["Index"]:
        from llmfun.rag.database import Database
        from llmfun.rag.index import Index

        primary = self.config.rag_primary
        if primary.path:
            locate(primary.path, self.project.root)  # Refuses project links that would redirect writes.
        path = self._primary_path
        indexes = [Index(Database(path, "named" if primary.path else "own"), description=primary.description)]
        for entry in (entry for group in self.config.rag_secondary.values() for entry in group):
            if not entry.path.is_file():
                self.warn_once(f"The RAG database {entry.path} does not exist. Correct ragSecondary.")
            elif all(index.database.path != entry.path for index in indexes):
                taken = any(index.name == entry.path.stem for index in indexes)
                name = f"{entry.path.stem}_{len(indexes)}" if taken else entry.path.stem
                indexes.append(Index(Database(entry.path, "read-only"), name, entry.description))
        return indexes
