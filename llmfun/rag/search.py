"""Searches several databases by words and by meaning, and fuses the rankings into one."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from llmfun.errors import StoreError
from llmfun.rag import vectors
from llmfun.rag.embeddings import Embeddings, NoEmbedder
from llmfun.rag.index import Index
from llmfun.rag.records import Found, Query
from llmfun.rag.terms import match_expression
from llmfun.text import storable

_CANDIDATES = 100
_RANK_OFFSET = 10  # Low, so that hits ranked midway in both lists do not outscore the top hit of one.


class ChunkRef(NamedTuple):
    database: str
    chunk: int


Ranking = Sequence[ChunkRef]


def search(indexes: Sequence[Index], embeddings: Embeddings, query: Query) -> Found:
    """Searches `indexes`. A broken database is left out, with a note, unless it is the only one."""
    return _Search(indexes, query).run(embeddings)


class _Search:
    def __init__(self, indexes: Sequence[Index], query: Query) -> None:
        self._indexes = {index.name: index for index in indexes}
        self._query = query
        self._depth = max(_CANDIDATES, query.limit)
        self._notes: list[str] = []
        self._embedder = ""
        self._vector = b""
        # Similarities compare across databases. BM25 scores do not, so each database ranks its own.
        self._by_words: list[Ranking] = []
        self._similarities: dict[ChunkRef, float] = {}
        self._sections: dict[ChunkRef, Hashable] = {}

    def run(self, embeddings: Embeddings) -> Found:
        filled = []
        for index in self._indexes.values():
            with self._noting_failure():
                filled += [index] if index.chunk_count() else []
        if filled and self._query.meaning.strip():
            self._embed(embeddings, filled)
        with ExitStack() as snapshots:
            for index in filled:
                with self._noting_failure(), ExitStack() as snapshot:
                    snapshot.enter_context(index.database.reading())
                    self._visit(index)
                    snapshots.push(snapshot.pop_all())
            best = self._ranked()[: self._query.limit]
            hits = [self._indexes[ref.database].hit(ref.chunk, score) for ref, score in best]
        return Found(tuple(hits), tuple(dict.fromkeys(self._notes)))

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if len(self._indexes) == 1:
                raise
            self._notes.append(str(error))

    def _embed(self, embeddings: Embeddings, indexes: Sequence[Index]) -> None:
        """Embeds the query. It loads the embedder only if some database has its vectors."""
        try:
            embedder = embeddings.identity()
            if any(index.chunk_count(embedder) for index in indexes):
                self._vector = embeddings.of_query(storable(self._query.meaning))
            self._embedder = embedder
        except NoEmbedder as error:
            self._notes.append(f"Only text search was used, because there is no embedder: {error}")

    def _visit(self, index: Index) -> None:
        near = self._nearest(index) if self._embedder else {}
        # Without vectors, the text that was to be searched by meaning is searched by its words.
        words = self._query.words if near else f"{self._query.words} {self._query.meaning}"
        expression = match_expression(words)
        matches = index.matching(expression, self._depth, self._query.scope) if expression else []
        sections = index.sections([*matches, *near])
        self._sections |= {ChunkRef(index.name, chunk): section for chunk, section in sections.items()}
        self._similarities |= {ChunkRef(index.name, chunk): score for chunk, score in near.items()}
        self._by_words += [[ChunkRef(index.name, chunk) for chunk in matches]] if matches else []

    def _ranked(self) -> list[tuple[ChunkRef, float]]:
        scored = sorted(self._similarities.items(), key=lambda pair: -pair[1])[: self._depth]
        if not self._by_words:
            return scored
        near = [ref for ref, _ in scored]
        # One or two words are likely an identifier, so text search wins ties. Otherwise vectors do.
        is_name = len(self._query.words.split()) <= 2
        return fuse([*self._by_words, near] if is_name else [near, *self._by_words], self._sections)

    def _nearest(self, index: Index) -> dict[int, float]:
        if lacking := index.chunk_count() - index.chunk_count(self._embedder):
            self._notes.append(
                f"Only text search reached {lacking:,} chunks of {index.name}, which have no vectors "
                "from the configured embedder. Run `llmfun rag sync` to embed them."
            )
        with index.database.reading() as connection:
            space = vectors.find_space(connection, self._embedder)
            if not space or not self._vector:
                return {}
            if space.dimensions * 4 != len(self._vector):
                self._notes.append(
                    f"Only text search reached {index.name}: its vectors have {space.dimensions} dimensions, "
                    f"and the embedder now gives {len(self._vector) // 4}. Run `llmfun rag sync --reembed`."
                )
                return {}
            try:
                return dict(vectors.nearest(connection, space, self._vector, self._depth, self._query.scope))
            except vectors.VectorsUnavailable as error:
                self._notes.append(f"Only text search was used. {error}")
                return {}


def fuse(rankings: Sequence[Ranking], sections: Mapping[ChunkRef, Hashable]) -> list[tuple[ChunkRef, float]]:
    """Joins rankings into one by rank alone, since their scores do not compare.

    Adjacent chunks of a section count as one hit: the best takes their ranks, and the others go last.
    """
    leaders: dict[ChunkRef, ChunkRef] = {}
    for ref, _ in _reciprocal(rankings):
        neighbours = (ref._replace(chunk=ref.chunk + step) for step in (-1, 1))
        ahead = (each for each in neighbours if leaders.get(each) == each and sections[each] == sections[ref])
        leaders[ref] = next(ahead, ref)
    led = _reciprocal([list(dict.fromkeys(leaders[ref] for ref in ranking)) for ranking in rankings])
    rest = [ref for ref, leader in leaders.items() if ref != leader]
    return led + [(ref, 1 / (_RANK_OFFSET + rank)) for rank, ref in enumerate(rest, len(led) + 1)]


def _reciprocal(rankings: Sequence[Ranking]) -> list[tuple[ChunkRef, float]]:
    """Scores chunks by reciprocal rank fusion, best first. A tie goes to the earlier ranking."""
    scores: defaultdict[ChunkRef, float] = defaultdict(float)
    for ranking in rankings:
        for rank, ref in enumerate(ranking, 1):
            scores[ref] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores.items(), key=lambda pair: -pair[1])
