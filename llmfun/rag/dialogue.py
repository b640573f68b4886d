"""Searchable history: what compaction evicts is indexed in the background, one database per chat session.

Importing this module and making a `Dialogue` are cheap. SQLite and numpy are imported on first use.
"""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun import logs
from llmfun.chat import Entry, SessionId
from llmfun.config.schema import Config
from llmfun.errors import LlmfunError, UsageError
from llmfun.events import Emit, Notice
from llmfun.project.root import Project
from llmfun.rag.embeddings import Embeddings
from llmfun.rag.records import Found, Query

if TYPE_CHECKING:
    from llmfun.rag.database import Access
    from llmfun.rag.episodes import DialogueCounts, Episodes

_CLOSE_SECONDS = 2  # Work still queued after this is redone at the next start.
_FLUSH_SECONDS = 30
_Pending = tuple[SessionId, Callable[["Episodes"], None]]


class Dialogue:
    """A project's searchable histories. `index_later` and `add_reasoning` never block; failures only warn."""

    def __init__(
        self, config: Config, project: Project, emit: Emit, embeddings: Embeddings | None = None
    ) -> None:
        self._config = config
        self._project = project
        self._emit = emit
        self._embeddings = embeddings or Embeddings(config.embed_config, emit)
        self._owns_embeddings = embeddings is None
        self._queue: deque[_Pending] = deque()  # The first is being worked on.
        self._changed = threading.Condition()

    def index_later(self, session_id: SessionId, entries: Sequence[Entry]) -> None:
        if evicted := tuple(entries):
            self._submit((session_id, lambda episodes: episodes.add_turns(evicted)))

    def add_reasoning(self, session_id: SessionId, first_turn: int, last_turn: int, text: str) -> None:
        self._submit((session_id, lambda episodes: episodes.add_reasoning(first_turn, last_turn, text)))

    def flush(self, seconds: float = _FLUSH_SECONDS) -> None:
        """Waits for the background work, but no longer than `seconds`."""
        with self._changed:
            self._changed.wait_for(lambda: not self._queue, seconds)

    def search(self, session_id: SessionId, query: Query) -> Found:
        self.flush()
        with self._opened(session_id) as episodes:
            return episodes.search(query, self._embeddings)

    def sessions(self) -> list[SessionId]:
        """Returns the chat sessions that have a database, oldest first."""
        return sorted(SessionId(path.stem) for path in self._folder.glob("*.db"))

    def summary(self, session_id: SessionId) -> "DialogueCounts":
        """Counts what a chat session's database holds. It writes nothing, and needs no embedder."""
        with self._opened(session_id, "read-only") as episodes:
            return episodes.summary()

    def delete(self, session_id: SessionId) -> None:
        self.flush()
        if self._path(session_id).exists():
            with self._opened(session_id) as episodes:
                episodes.database.delete()
        for damaged in self._folder.glob(f"{session_id}.db.*"):
            damaged.unlink()

    def close(self) -> None:
        self.flush(_CLOSE_SECONDS)
        if self._owns_embeddings:
            self._embeddings.close()

    @property
    def _folder(self) -> Path:
        return self._project.store_dir / "dialogue"

    def _path(self, session_id: SessionId) -> Path:
        if not re.fullmatch(r"[\w-]{1,100}", session_id, re.ASCII):
            raise UsageError(
                f"{session_id!r} is not a chat session id, which looks like 20260301-120000-0a1f."
            )
        return self._folder / f"{session_id}.db"

    @contextmanager
    def _opened(self, session_id: SessionId, access: "Access" = "own") -> Iterator["Episodes"]:
        from llmfun.rag.episodes import Episodes

        episodes = Episodes(self._path(session_id), self._config, access)
        with closing(episodes.database):
            yield episodes

    def _submit(self, pending: _Pending) -> None:
        with self._changed:
            self._queue.append(pending)
            if len(self._queue) == 1:
                threading.Thread(target=self._work, name="dialogue", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._run(*self._queue[0])
            with self._changed:
                self._queue.popleft()
                self._changed.notify_all()
                if not self._queue:
                    return

    def _run(self, session_id: SessionId, work: Callable[["Episodes"], None]) -> None:
        try:
            with self._opened(session_id) as episodes:
                work(episodes)
        except LlmfunError as error:
            self._emit(Notice(f"Earlier turns could not be made searchable. {error}", "warning"))
        except Exception:
            logs.exception("Earlier turns could not be made searchable.")
