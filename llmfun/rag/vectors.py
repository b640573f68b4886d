"""Finds the nearest vectors. sqlite-vec ranks them; if there are many, sign bits first pick a shortlist."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import apsw
import numpy as np
import sqlite_vec
from numpy.typing import NDArray

from llmfun.errors import StoreError
from llmfun.rag.database import CHUNKS_IN_SCOPE, column, rows
from llmfun.rag.records import SearchScope

EXACT_LIMIT = 8192  # Up to this many vectors, every one is compared.
_BLOCK = 256
_SHORTLIST = 2000


class VectorsUnavailable(StoreError):
    """sqlite-vec cannot be loaded, so vectors cannot be compared."""


@dataclass(frozen=True, slots=True)
class Space:
    id: int
    dimensions: int
    centre: bytes | None


def find_space(connection: apsw.Connection, embedder: str) -> Space | None:
    found = rows(connection, "SELECT id, dimensions, centre FROM spaces WHERE embedder = ?", embedder)
    return Space(*found[0]) if found else None


def claim_space(connection: apsw.Connection, embedder: str, dimensions: int) -> int:
    space = find_space(connection, embedder)
    if space and space.dimensions == dimensions:
        return space.id
    retire_space(connection, embedder)
    connection.execute("INSERT INTO spaces(embedder, dimensions) VALUES(?, ?)", (embedder, dimensions))
    return connection.last_insert_rowid()


def retire_space(connection: apsw.Connection, embedder: str) -> None:
    """Marks an embedder's vectors as outdated. Used when the same name now refers to another model."""
    connection.execute("UPDATE spaces SET embedder = embedder || ' #' || id WHERE embedder = ?", (embedder,))


def refresh_signs(connection: apsw.Connection, changed_chunks: Iterable[int]) -> None:
    """Updates the sign bits of changed chunks. Call it in the transaction that changed their vectors."""
    blocks = {chunk // _BLOCK for chunk in changed_chunks}
    for row in rows(connection, "SELECT id, dimensions, centre FROM spaces"):
        space = Space(*row)
        if space.centre:
            _write_blocks(connection, space, blocks)
        elif _size(connection, space) > EXACT_LIMIT:
            every = column(connection, "SELECT DISTINCT id / ? FROM chunks", _BLOCK)
            _write_blocks(connection, _centred(connection, space), every)


def nearest(
    connection: apsw.Connection, space: Space, vector: bytes, limit: int, scope: SearchScope | None
) -> list[tuple[int, float]]:
    """Returns the nearest chunks' ids with their cosine similarity, best first."""
    _load_extension(connection)
    among: str = "1"
    values: Sequence[object] = ()
    if scope:
        among = f"chunk IN ({CHUNKS_IN_SCOPE})"
        values = (scope.kind, scope.since_turn)
    elif space.centre:
        among = "chunk IN (SELECT value FROM json_each(?))"
        values = (json.dumps(_shortlist(connection, space, vector, max(_SHORTLIST, limit * 10))),)
    sql = f"""SELECT chunk, coalesce(1 - vec_distance_cosine(vector, ?), -1) AS similarity FROM vectors
              WHERE space = ? AND {among} ORDER BY similarity DESC, chunk LIMIT ?"""
    return rows(connection, sql, vector, space.id, *values, limit)


def _shortlist(connection: apsw.Connection, space: Space, vector: bytes, size: int) -> list[int]:
    """Returns the `size` chunks nearest by Hamming distance. sqlite-vec's vec0 slows as `size` grows."""
    blocks = rows(connection, "SELECT chunks, bits FROM signs WHERE space = ?", space.id)
    chunks = np.frombuffer(b"".join(block[0] for block in blocks), "<i8")
    if len(chunks) > size:
        wanted = _signs(space, [vector])[0]
        bits = np.frombuffer(b"".join(block[1] for block in blocks), np.uint64).reshape(-1, len(wanted))
        distances = np.zeros(len(chunks), np.uint16)
        for index, word in enumerate(wanted):
            distances += np.bitwise_count(bits[:, index] ^ word)
        chunks = np.sort(chunks[np.argpartition(distances, size)[:size]])
    shortlist: list[int] = chunks.tolist()
    return shortlist


def _write_blocks(connection: apsw.Connection, space: Space, blocks: Iterable[int]) -> None:
    for block in blocks:
        sql = "SELECT chunk, vector FROM vectors WHERE chunk BETWEEN ? AND ? AND space = ?"
        members = rows(connection, sql, block * _BLOCK, (block + 1) * _BLOCK - 1, space.id)
        connection.execute("DELETE FROM signs WHERE block = ? AND space = ?", (block, space.id))
        if members:
            chunks, vectors = zip(*members, strict=True)
            packed = np.array(chunks, "<i8").tobytes(), _signs(space, vectors).tobytes()
            connection.execute("INSERT INTO signs VALUES(?, ?, ?, ?)", (space.id, block, *packed))


def _signs(space: Space, vectors: Sequence[bytes]) -> NDArray[np.uint64]:
    above = _matrix(space, vectors) > np.frombuffer(space.centre or b"", "<f4")
    return np.packbits(np.pad(above, ((0, 0), (0, -space.dimensions % 64))), axis=1).view(np.uint64)


def _centred(connection: apsw.Connection, space: Space) -> Space:
    """Stores the mean vector as the threshold for sign bits, as many embedders are not centred on zero."""
    sample = column(
        connection, "SELECT vector FROM vectors WHERE space = ? AND chunk % 8 = 0 LIMIT 4096", space.id
    )
    centre = (_matrix(space, sample).sum(axis=0) / max(len(sample), 1)).astype("<f4").tobytes()
    connection.execute("UPDATE spaces SET centre = ? WHERE id = ?", (centre, space.id))
    return Space(space.id, space.dimensions, centre)


def _matrix(space: Space, vectors: Sequence[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(vectors), "<f4").reshape(-1, space.dimensions)


def _size(connection: apsw.Connection, space: Space) -> int:
    return int(column(connection, "SELECT total(chunks) FROM sources WHERE space = ?", space.id)[0])


def _load_extension(connection: apsw.Connection) -> None:
    if column(connection, "SELECT 1 FROM pragma_function_list WHERE name = 'vec_distance_cosine'"):
        return
    try:
        connection.enable_load_extension(True)
        connection.load_extension(sqlite_vec.loadable_path())
        connection.enable_load_extension(False)
    except (AttributeError, apsw.ExtensionLoadingError) as error:
        raise VectorsUnavailable(
            f"SQLite cannot load sqlite-vec ({error}). Run `pip install --force-reinstall apsw sqlite-vec`."
        ) from error
