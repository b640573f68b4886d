"""Reads and writes the sources of one database. A source is stored whole, with its chunks, or not at all."""

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import apsw

from llmfun.rag import vectors
from llmfun.rag.database import CHUNKS_IN_SCOPE, Database, column, rows
from llmfun.rag.documents.layout import location
from llmfun.rag.records import Chunk, Hit, Kind, SearchScope, Source, SourceText, Stored, is_document
from llmfun.rag.terms import indexable

_STORED = """SELECT s.id, kind, key, title, owner, first_turn, last_turn, digest, time, chunks,
             coalesce(embedder, '') FROM sources s LEFT JOIN spaces ON spaces.id = space"""


@dataclass(frozen=True, slots=True)
class Prepared:
    """A document that is ready to store. It has a vector for each chunk, or none at all."""

    document: SourceText
    chunks: Sequence[Chunk]
    vectors: Sequence[bytes] = ()
    embedder: str = ""


class Index:
    """The sources in one database. If it does not exist, reading finds nothing and does not create it."""

    def __init__(self, database: Database, name: str = "", description: str = "") -> None:
        self.database = database
        self.name = name or database.path.stem
        self.description = description

    def sources(self, kind: Kind | None = None) -> list[Stored]:
        return self._select("WHERE kind = coalesce(?, kind) ORDER BY kind, key", kind)

    def find(self, kind: Kind, key: str) -> Stored | None:
        return next(iter(self._select("WHERE kind = ? AND key = ?", kind, key)), None)

    def unembedded(self, embedder: str) -> list[Stored]:
        return self._select("WHERE embedder IS NOT ? AND chunks > 0 ORDER BY s.id", embedder)

    def chunk_count(self, embedder: str | None = None) -> int:
        """Counts all chunks, or those with vectors from `embedder`."""
        if not self.database.exists():
            return 0
        where = "?1 IS NULL" if embedder is None else "space = (SELECT id FROM spaces WHERE embedder = ?1)"
        with self.database.reading() as connection:
            return int(column(connection, f"SELECT total(chunks) FROM sources WHERE {where}", embedder)[0])

    def text(self, source: Source) -> str:
        sql = "SELECT text FROM texts JOIN sources ON id = source WHERE kind = ? AND key = ?"
        with self.database.reading() as connection:
            return "".join(column(connection, sql, source.kind, source.key))

    def chunks(self, source: Source) -> list[Chunk]:
        sql = """SELECT start, stop, start_line, end_line, label FROM chunks c
                 JOIN sources s ON s.id = source WHERE kind = ? AND key = ? ORDER BY c.id"""
        with self.database.reading() as connection:
            text = self.text(source)
            return [_chunk(row, text) for row in rows(connection, sql, source.kind, source.key)]

    def known_vectors(self, source: Source, embedder: str) -> dict[str, bytes]:
        """Returns a source's stored vectors by passage, so that an edit embeds only the parts it changed."""
        sql = "SELECT vector FROM vectors JOIN chunks ON id = chunk WHERE source = ? ORDER BY id"
        with self.database.reading() as connection:
            stored = self.find(source.kind, source.key)
            if not stored or stored.embedder != embedder:
                return {}
            passages = [chunk.passage for chunk in self.chunks(source)]
            return dict(zip(passages, column(connection, sql, stored.id), strict=False))

    def matching(self, expression: str, limit: int, scope: SearchScope | None) -> list[int]:
        """Returns the ids of the chunks that match, best first by BM25."""
        narrowed = f"AND +rowid IN ({CHUNKS_IN_SCOPE})" if scope else ""
        sql = f"SELECT rowid FROM terms WHERE terms MATCH ? {narrowed} ORDER BY bm25(terms), rowid LIMIT ?"
        with self.database.reading() as connection:
            return column(connection, sql, expression, *(astuple(scope) if scope else ()), limit)

    def sections(self, chunks: Sequence[int]) -> dict[int, Hashable]:
        """Returns a section key for each chunk. Chunks of the same section have equal keys."""
        sql = """SELECT c.id, source, label FROM chunks c JOIN sources s ON s.id = source
                 WHERE c.id IN (SELECT value FROM json_each(?))"""
        with self.database.reading() as connection:
            found = rows(connection, sql, json.dumps(chunks))
            if len(found) != len(set(chunks)):
                raise apsw.CorruptError("its search index names a chunk that is missing")
        return {chunk: (source, label) for chunk, source, label in found}

    def hit(self, chunk: int, score: float) -> Hit:
        sql = "SELECT source, start, stop, start_line, end_line, label FROM chunks WHERE id = ?"
        with self.database.reading() as connection:
            source, *span = rows(connection, sql, chunk)[0]
            stored = self._select("WHERE s.id = ?", source)[0]
            text = self.text(stored.source)
            return self._hit(stored, _chunk(span, text), text, score)

    def hits_of(self, stored: Stored, chunks: Iterable[Chunk]) -> list[Hit]:
        text = self.text(stored.source)
        return [self._hit(stored, chunk, text) for chunk in chunks]

    def put(self, batch: Iterable[Prepared]) -> None:
        with self.database.writing() as connection:
            changed = []
            for prepared in batch:
                changed += _delete(connection, prepared.document.source)
                changed += _insert(connection, prepared)
            vectors.refresh_signs(connection, changed)

    def remove(self, sources: Sequence[Source]) -> None:
        if sources:
            with self.database.writing() as connection:
                changed = [chunk for source in sources for chunk in _delete(connection, source)]
                vectors.refresh_signs(connection, changed)

    def _hit(self, stored: Stored, chunk: Chunk, text: str, score: float = 0.0) -> Hit:
        place = location(text, chunk.start, chunk.end, chunk.label) if is_document(stored.digest) else ""
        return Hit(self.name, stored, chunk, score, place)

    def _select(self, clauses: str, *values: object) -> list[Stored]:
        if not self.database.exists():
            return []
        with self.database.reading() as connection:
            found = rows(connection, f"{_STORED} {clauses}", *values)
        return [Stored(row[0], Source(*row[1:7]), *row[7:]) for row in found]


def _chunk(row: Sequence[Any], text: str) -> Chunk:
    start, end, start_line, end_line, label = row
    return Chunk(start, end, start_line, end_line, label, text[start:end])


def _delete(connection: apsw.Connection, source: Source) -> list[int]:
    sql = "SELECT c.id FROM chunks c JOIN sources s ON s.id = source WHERE kind = ? AND key = ?"
    chunks = column(connection, sql, source.kind, source.key)
    connection.executemany("DELETE FROM terms WHERE rowid = ?", [(chunk,) for chunk in chunks])
    connection.execute("DELETE FROM sources WHERE kind = ? AND key = ?", (source.kind, source.key))
    return chunks


def _insert(connection: apsw.Connection, prepared: Prepared) -> list[int]:
    document, space = prepared.document, None
    if prepared.vectors:
        space = vectors.claim_space(connection, prepared.embedder, len(prepared.vectors[0]) // 4)
    facts = (document.stored_digest, document.time, len(prepared.chunks), space)
    sql = "INSERT INTO sources VALUES(NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    connection.execute(sql, (*astuple(document.source), *facts))
    source = connection.last_insert_rowid()
    connection.execute("INSERT INTO texts VALUES(?, ?)", (source, document.text))
    chunks = [_insert_chunk(connection, source, chunk) for chunk in prepared.chunks]
    embedded = [(chunk, space, vector) for chunk, vector in zip(chunks, prepared.vectors, strict=False)]
    connection.executemany("INSERT INTO vectors VALUES(?, ?, ?)", embedded)
    return chunks


def _insert_chunk(connection: apsw.Connection, source: int, chunk: Chunk) -> int:
    span = (source, chunk.start, chunk.end, chunk.start_line, chunk.end_line, chunk.label)
    connection.execute("INSERT INTO chunks VALUES(NULL, ?, ?, ?, ?, ?, ?)", span)
    number = connection.last_insert_rowid()
    words = (number, indexable(chunk.label), indexable(chunk.text))
    connection.execute("INSERT INTO terms(rowid, label, body) VALUES(?, ?, ?)", words)
    return number
