"""One chat session's database: an episode for each turn, and the reasoning summaries."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from llmfun.chat import Entry, Utterance, dialogue_view
from llmfun.config.schema import Config
from llmfun.rag.database import Access, Database, column, rows
from llmfun.rag.embeddings import Embeddings
from llmfun.rag.index import Index
from llmfun.rag.indexer import Indexer
from llmfun.rag.records import Found, Query, Source, SourceText, digest_of
from llmfun.rag.search import search
from llmfun.text import storable

_MAX_UTTERANCE = 100_000  # Characters. A pasted log should not cost minutes of embedding.


@dataclass(frozen=True)
class DialogueCounts:
    episodes: int
    reasoning: int
    chunks: int
    first_turn: int
    last_turn: int


class Episodes:
    """Indexes and searches one chat session. Embedding is deferred until a vector search needs it."""

    def __init__(self, path: Path, config: Config, access: Access = "own") -> None:
        self._config = config
        self.database = Database(path, access)
        self._index = Index(self.database)

    def add_turns(self, entries: Sequence[Entry]) -> None:
        """Adds each entry to its turn's episode, unless it is there already."""
        said = dialogue_view(entries)
        if not said:
            return
        times = {entry.turn: entry.time for entry in entries}
        cutoff = max(self.summary().last_turn, *times) - self._config.rag_config.max_dialogue_turns
        for turn, utterances in groupby(said, lambda utterance: utterance.turn):
            if turn > cutoff:
                self._extend(turn, list(utterances), times[turn])
        self._prune(cutoff)

    def add_reasoning(self, first_turn: int, last_turn: int, text: str) -> None:
        text = storable(text)
        key = f"{first_turn}-{last_turn} {digest_of(text)[:16]}"
        if text.strip() and not self._index.find("reasoning", key):
            self._put(
                SourceText(Source("reasoning", key, "", "agent", first_turn, last_turn), text, time.time())
            )

    def search(self, query: Query, embeddings: Embeddings) -> Found:
        if query.meaning.strip() and query.scope and self._index.sources(query.scope.kind):
            indexer = Indexer(self._index, embeddings, self._config)
            indexer.embed_stored(indexer.unembedded())
        return search([self._index], embeddings, query)

    def summary(self) -> DialogueCounts:
        stored = self._index.sources()
        episodes = sum(each.source.kind == "dialogue" for each in stored)
        return DialogueCounts(
            episodes,
            len(stored) - episodes,
            sum(each.chunks for each in stored),
            min((each.source.first_turn for each in stored), default=0),
            max((each.source.last_turn for each in stored), default=0),
        )

    def _extend(self, turn: int, utterances: Sequence[Utterance], when: float) -> None:
        with self.database.writing() as connection:
            known = set(column(connection, "SELECT entry FROM utterances WHERE turn = ?", turn))
            new = [each for each in utterances if each.entry not in known]
            if not new:
                return
            connection.executemany(
                "INSERT OR IGNORE INTO utterances VALUES(?, ?, ?, ?)",
                [(each.entry, turn, each.role, storable(each.text[:_MAX_UTTERANCE])) for each in new],
            )
            said = rows(connection, "SELECT role, text FROM utterances WHERE turn = ? ORDER BY entry", turn)
            text = "\n\n".join(f"{role}: {words}" for role, words in said)
            self._put(SourceText(Source("dialogue", str(turn), "", "agent", turn, turn), text, when))

    def _put(self, document: SourceText) -> None:
        Indexer(self._index, None, self._config).put([document])

    def _prune(self, cutoff: int) -> None:
        if old := [stored.source for stored in self._index.sources() if stored.source.last_turn <= cutoff]:
            with self.database.writing() as connection:
                connection.execute("DELETE FROM utterances WHERE turn <= ?", (cutoff,))
                self._index.remove(old)
