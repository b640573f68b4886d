"""Query time at 100,000 chunks against plain FTS5 and a plain sqlite-vec float scan, and recall@10.

50,000 chunks are distinct lines of prose from this Python's standard library, with their real
all-MiniLM-L6-v2 embeddings. Recall against the exact scan is measured on those alone. The other 50,000 are
made: each joins eight random lines, and its vector is the normalised sum of theirs. Queries are 200 further
real lines, which are not in the index. Times are medians over the queries, with both databases on disk and
warm. Ours are whole searches that return ten hits with their text. Neither side pays for embedding the query.
"""

import random
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.measure import is_quick, report, report_ratio
from benchmarks.rag_parts import LIBRARY, CachedEmbedder, Plain, scratch_knowledge
from llmfun.rag.index import Prepared
from llmfun.rag.knowledge import Knowledge
from llmfun.rag.records import Chunk, Mode, Query, Source, SourceText

_PROSE = re.compile(r"(?m)^[ #\"]*((?:[A-Za-z][a-z']*[,.]? ){2,}[A-Za-z]+)")
_CHUNKS_PER_SOURCE = 20


def prose_lines() -> list[str]:
    paths = sorted(path for path in LIBRARY.rglob("*.py") if "site-packages" not in path.parts)
    lines = sorted({line for path in paths for line in _PROSE.findall(path.read_text(errors="replace"))})
    random.Random(0).shuffle(lines)
    return lines


def made_from(texts: Sequence[str], vectors: Sequence[bytes], count: int) -> tuple[list[str], list[bytes]]:
    matrix = np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1)
    picks = np.random.default_rng(0).integers(len(texts), size=(count, 8))
    sums = (matrix[pick].sum(axis=0) for pick in picks)
    joined = [" ".join(texts[number] for number in pick) for pick in picks]
    return joined, [(vector / np.linalg.norm(vector)).tobytes() for vector in sums]


def store(knowledge: Knowledge, name: str, texts: Sequence[str], vectors: Sequence[bytes]) -> None:
    batch = []
    for first in range(0, len(texts), _CHUNKS_PER_SOURCE):
        part, chunks, start = slice(first, first + _CHUNKS_PER_SOURCE), [], 0
        for line, text in enumerate(texts[part], 1):
            chunks.append(Chunk(start, start + len(text), line, line, str(line), text))
            start += len(text) + 1
        document = SourceText(Source("topic", f"{name}{first}", ""), "\n".join(texts[part]))
        batch.append(Prepared(document, chunks, vectors[part], knowledge.embeddings.identity()))
    knowledge.primary.put(batch)


def recall(
    knowledge: Knowledge, texts: Sequence[str], vectors: Sequence[bytes], asked: dict[str, bytes]
) -> float:
    matrix = np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1)
    shares = []
    for query, vector in asked.items():
        exact = {texts[number] for number in np.argsort(-matrix @ np.frombuffer(vector, np.float32))[:10]}
        hits = knowledge.search(Query.of(query, Mode.VECTOR, 10)).hits
        shares.append(len(exact & {hit.chunk.text for hit in hits}) / 10)
    return statistics.mean(shares)


def query_seconds(queries: Sequence[str], *ways: Callable[[str], object]) -> list[float]:
    """The ways take turns, so that a busy moment costs them all alike."""
    times: list[list[float]] = [[] for _ in ways]
    for query in queries:
        for way, taken in zip(ways, times, strict=True):
            start = time.perf_counter()
            way(query)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def main() -> None:
    real, total, questions = (500, 12_000, 20) if is_quick() else (50_000, 100_000, 200)
    embedder, lines = CachedEmbedder(), prose_lines()
    asked = dict(zip(lines[:questions], embedder.packed(lines[:questions]), strict=True))
    texts = lines[questions : questions + real]
    vectors = embedder.packed(texts)
    made_texts, made_vectors = made_from(texts, vectors, total - len(texts))
    with scratch_knowledge(embedder) as knowledge:
        store(knowledge, "real", texts, vectors)
        share = recall(knowledge, texts, vectors, asked)
        report(f"Recall@10, {len(texts):,} real embeddings", f"{share:.3f}", "at least 0.95", share >= 0.95)
        store(knowledge, "made", made_texts, made_vectors)
        texts, vectors = texts + made_texts, vectors + made_vectors
        report(
            f"Recall@10, with {len(made_texts):,} made ones",
            f"{recall(knowledge, texts, vectors, asked):.3f}",
        )
        plain = Plain(texts, vectors, str(Path(knowledge.project.root, "plain.sqlite3")))
        near, scan, hybrid, both = query_seconds(
            list(asked),
            lambda query: knowledge.search(Query.of(query, Mode.VECTOR, 10)),
            lambda query: plain.vector(asked[query], 10),
            lambda query: knowledge.search(Query.of(query, Mode.HYBRID, 10)),
            lambda query: (plain.text(query, 10), plain.vector(asked[query], 10)),
        )
    report_ratio(f"Vector query, {total:,} chunks, against a float scan", near, scan, 0.5)
    report_ratio(f"Hybrid query, {total:,} chunks, against FTS5 OR plus the scan", hybrid, both, 1)


if __name__ == "__main__":
    main()
