"""Searches several databases by words and by meaning, and fuses the rankings into one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from llmfun.errors import StoreError
from llmfun.rag import vectors
from llmfun.rag.embeddings import Embeddings, NoEmbedder
from llmfun.rag.index import Index
from llmfun.rag.records import Found, Query, storable
from llmfun.rag.terms import match_expression

_RANK_OFFSET = 60  # The usual constant of reciprocal rank fusion.
_CANDIDATES = 100
_CATCH_UP = "Run `llmfun rag sync` to embed them."

_Place = tuple[Index, int]  # A database and a chunk in it.


@dataclass
class _Search:
    query: Query
    notes: list[str] = field(default_factory=list)
    by_words: list[list[tuple[_Place, float]]] = field(default_factory=list)
    by_meaning: list[tuple[_Place, float]] = field(default_factory=list)
    embedder: str = ""
    vector: bytes = b""

    def embed(self, embeddings: Embeddings, indexes: Sequence[Index]) -> None:
        """Loads the embedder only if some database has its vectors."""
        try:
            self.embedder = embeddings.identity()
            if any(index.chunk_count(self.embedder) for index in indexes):
                self.vector = embeddings.of_query(storable(self.query.meaning))
        except NoEmbedder as error:
            self.embedder = ""
            self.notes.append(f"Only text search was used, because there is no embedder: {error}")

    def visit(self, index: Index) -> None:
        depth = max(_CANDIDATES, self.query.limit)
        near = self._nearest(index, depth) if self.embedder else []
        self.by_meaning += [((index, chunk), score) for chunk, score in near]
        # Where meaning cannot be searched, its words stand in for it.
        words = self.query.words if near else f"{self.query.words} {self.query.meaning}"
        if expression := match_expression(words):
            matches = index.matching(expression, depth, self.query.scope)
            self.by_words.append([((index, chunk), score) for chunk, score in matches])

    def ranked(self) -> list[tuple[_Place, float]]:
        """Similarities compare across databases. BM25 scores do not, so each database ranks its own."""
        near = sorted(self.by_meaning, key=lambda pair: -pair[1])[: max(_CANDIDATES, self.query.limit)]
        rankings = [ranking for ranking in (*self.by_words, near) if ranking]
        if len(rankings) == 1:
            return rankings[0]
        fused: defaultdict[_Place, float] = defaultdict(float)
        for ranking in rankings:
            for rank, (place, _) in enumerate(ranking, 1):
                fused[place] += 1 / (_RANK_OFFSET + rank)
        return sorted(fused.items(), key=lambda pair: -pair[1])

    def _nearest(self, index: Index, depth: int) -> list[tuple[int, float]]:
        if lacking := index.chunk_count() - index.chunk_count(self.embedder):
            self.notes.append(
                f"Only text search reached {lacking:,} chunks of {index.name}, "
                f"which have no vectors from the configured embedder. {_CATCH_UP}"
            )
        with index.database.reading() as connection:
            space = vectors.find_space(connection, self.embedder)
            if not space or not self.vector:
                return []
            if space.dimensions * 4 != len(self.vector):
                self.notes.append(
                    f"Only text search reached {index.name}: its vectors have {space.dimensions} dimensions, "
                    f"and the embedder now gives {len(self.vector) // 4}. Run `llmfun rag sync --reembed`."
                )
                return []
            try:
                return vectors.nearest(connection, space, self.vector, depth, self.query.scope)
            except vectors.VectorsUnavailable as error:
                self.notes.append(f"Only text search was used. {error}")
                return []


def search(indexes: Sequence[Index], embeddings: Embeddings, query: Query) -> Found:
    """A broken database is left out, with a note, unless it is the only one."""
    state = _Search(query)
    usable = [index for index in indexes if _has_chunks(index, state, alone=len(indexes) == 1)]
    if query.meaning.strip() and usable:
        state.embed(embeddings, usable)
    with ExitStack() as snapshots:
        for index in usable:
            try:
                with ExitStack() as snapshot:
                    snapshot.enter_context(index.database.reading())
                    state.visit(index)
                    snapshots.push(snapshot.pop_all())
            except StoreError as error:
                if len(indexes) == 1:
                    raise
                state.notes.append(str(error))
        hits = [index.hit(chunk, score) for (index, chunk), score in state.ranked()[: query.limit]]
    return Found(tuple(hits), tuple(dict.fromkeys(state.notes)))


def _has_chunks(index: Index, state: _Search, *, alone: bool) -> bool:
    try:
        return index.chunk_count() > 0
    except StoreError as error:
        if alone:
            raise
        state.notes.append(str(error))
        return False
