"""What the RAG benchmarks share: cached real embeddings, a scratch project, and the plain baseline."""

import hashlib
import re
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
import numpy as np
import sqlite_vec

from llmfun.config.resources import user_cache_dir
from llmfun.config.schema import Config
from llmfun.events import Event
from llmfun.models.base import Embedder
from llmfun.models.embedded.embedder import LlamaEmbedder
from llmfun.project.root import Project
from llmfun.rag.embeddings import Embeddings
from llmfun.rag.knowledge import Knowledge

LIBRARY = Path(sysconfig.get_path("stdlib"))


def ignore(event: Event) -> None:
    pass


class CachedEmbedder(LlamaEmbedder):
    """all-MiniLM-L6-v2, which embeds no text twice, even across runs."""

    def __init__(self) -> None:
        super().__init__(None, ignore, threads=1)
        user_cache_dir().mkdir(parents=True, exist_ok=True)
        self._cache = apsw.Connection(str(user_cache_dir() / "benchmark-embeddings.sqlite3"))
        self._cache.set_busy_timeout(60_000)
        self._cache.execute("CREATE TABLE IF NOT EXISTS vectors(key BLOB PRIMARY KEY, vector BLOB)")

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        return [np.frombuffer(vector, np.float32).tolist() for vector in self.packed(texts)]

    def packed(self, texts: Sequence[str]) -> list[bytes]:
        keys = [hashlib.sha256(f"{self.identity}\n{text}".encode()).digest() for text in texts]
        missing = [(key, text) for key, text in zip(keys, texts, strict=True) if not self._cached(key)]
        for start in range(0, len(missing), 128):
            batch = dict(missing[start : start + 128])
            vectors = map(sqlite_vec.serialize_float32, super().embed(list(batch.values())))
            with self._cache:
                self._cache.executemany("REPLACE INTO vectors VALUES(?, ?)", zip(batch, vectors, strict=True))
        return [self._cached(key) for key in keys]

    def _cached(self, key: bytes) -> bytes:
        return self._cache.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).get or b""


@contextmanager
def scratch_knowledge(embedder: Embedder) -> Iterator[Knowledge]:
    """With default settings, over an empty project."""
    with tempfile.TemporaryDirectory() as folder:
        config = Config(data_dir=Path(folder, "data"))
        Path(folder, "project").mkdir()
        project = Project(Path(folder, "project"), config.data_dir)
        embeddings = Embeddings(config.embed_config, ignore, embedder)
        with closing(Knowledge(config, project, ignore, embeddings)) as knowledge:
            yield knowledge


class Plain:
    """FTS5 with the Porter stemmer and every word joined by OR, a sqlite-vec float scan, and rank fusion."""

    def __init__(self, texts: Sequence[str], vectors: Sequence[bytes], path: str = ":memory:") -> None:
        self._connection = connection = apsw.Connection(path)
        connection.enable_load_extension(True)
        connection.load_extension(sqlite_vec.loadable_path())
        with connection:
            connection.execute("CREATE VIRTUAL TABLE words USING fts5(text, tokenize='porter unicode61')")
            connection.execute(f"CREATE VIRTUAL TABLE near USING vec0(vector float[{len(vectors[0]) // 4}])")
            connection.executemany("INSERT INTO words(rowid, text) VALUES(?, ?)", enumerate(texts))
            connection.executemany("INSERT INTO near(rowid, vector) VALUES(?, ?)", enumerate(vectors))

    def text(self, query: str, limit: int) -> list[int]:
        expression = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        return self._ids(
            "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?", expression, limit
        )

    def vector(self, vector: bytes, limit: int) -> list[int]:
        return self._ids("SELECT rowid FROM near WHERE vector MATCH ? AND k = ?", vector, limit)

    def hybrid(self, query: str, vector: bytes, limit: int) -> list[int]:
        scores: Counter[int] = Counter()
        for ranking in (self.text(query, 100), self.vector(vector, 100)):
            scores.update({number: 1 / (60 + rank) for rank, number in enumerate(ranking, 1)})
        return [number for number, _ in scores.most_common(limit)]

    def _ids(self, sql: str, query: str | bytes, limit: int) -> list[int]:
        return [row[0] for row in self._connection.execute(sql, (query, limit))]
