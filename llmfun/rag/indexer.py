"""Chunks, embeds and stores documents in batches, which bounds memory use and the work lost to a kill."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from llmfun.config.schema import Config
from llmfun.errors import StoreError
from llmfun.rag.chunking import ChunkSize, estimate_tokens, split
from llmfun.rag.embeddings import Embeddings, NoEmbedder, TooLong
from llmfun.rag.index import Index, Prepared
from llmfun.rag.records import SourceText, Stored, is_document

_BATCH_CHUNKS = 64


class Indexer:
    """Writes documents to an index. If the embedder fails they get no vectors, and `problem` says why."""

    def __init__(self, index: Index, embeddings: Embeddings | None, config: Config) -> None:
        self._index = index
        self._embeddings = embeddings
        self._config = config
        self.problem = ""
        self.embedded_chunks = 0

    def put(self, documents: Iterable[SourceText]) -> None:
        """Stores each document, replacing any earlier version of its source."""
        room = self._config.rag_config.max_chunks - self._index.chunk_count()
        for batch in self._batches(documents):
            room -= sum(map(self._growth, batch))
            if room < 0:
                raise StoreError(
                    f"{self._index.database.path} is full at {self._config.rag_config.max_chunks:,} chunks. "
                    "Remove sources with `llmfun rag rm`, or raise ragConfig.maxChunks."
                )
            self._index.put(self._with_vectors(batch))

    def unembedded(self) -> list[Stored]:
        """Returns the sources that have no vectors from this embedder. It loads no model."""
        try:
            return self._index.unembedded(self._embeddings.identity()) if self._embeddings else []
        except NoEmbedder as error:
            self._give_up_vectors(error)
            return []

    def embed_stored(self, sources: Iterable[Stored]) -> None:
        """Cuts and embeds `sources` again from their stored text. If that fails, they stay as they are."""
        documents = (
            SourceText(each.source, self._index.text(each.source), each.time, each.digest) for each in sources
        )
        for batch in self._batches(documents):
            embedded = self._with_vectors(batch)
            if not self._embeddings:
                return
            with self._index.database.writing():
                self._index.put([prepared for prepared in embedded if self._is_current(prepared.document)])

    def _is_current(self, document: SourceText) -> bool:
        """Returns True unless another thread or process has replaced or removed the document meanwhile."""
        stored = self._index.find(document.source.kind, document.source.key)
        # The text is read after the digest, so it may be that of a version in between.
        is_same = stored is not None and stored.digest == document.digest
        return is_same and self._index.text(document.source) == document.text

    def _growth(self, prepared: Prepared) -> int:
        stored = self._index.find(prepared.document.source.kind, prepared.document.source.key)
        return len(prepared.chunks) - (stored.chunks if stored else 0)

    def _batches(self, documents: Iterable[SourceText]) -> Iterator[list[Prepared]]:
        batch, size = [], 0
        for document in documents:
            batch.append(self._chunked(document))
            size += len(batch[-1].chunks)
            if size >= _BATCH_CHUNKS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _chunked(self, document: SourceText) -> Prepared:
        overlap = self._config.rag_config.window_overlap_percent
        cut = partial(split, document.text, document.source.title, document=is_document(document.digest))
        if self._embeddings:
            try:
                limit = ChunkSize(self._embeddings.chunk_tokens(), self._embeddings.count_tokens, overlap)
                return Prepared(document, cut(limit))
            except NoEmbedder as error:
                self._give_up_vectors(error)
        limit = ChunkSize(self._config.embed_config.chunk_tokens, estimate_tokens, overlap)
        return Prepared(document, cut(limit))

    def _with_vectors(self, batch: list[Prepared]) -> list[Prepared]:
        try:
            return self._embed(batch, self._embeddings) if self._embeddings else batch
        except TooLong:
            return self._with_vectors([self._chunked(prepared.document) for prepared in batch])
        except NoEmbedder as error:
            self._give_up_vectors(error)
            return batch

    def _embed(self, batch: list[Prepared], embeddings: Embeddings) -> list[Prepared]:
        embedder = embeddings.identity()
        known: dict[str, bytes] = {}
        for prepared in batch:
            known |= self._index.known_vectors(prepared.document.source, embedder)
        passages = dict.fromkeys(chunk.passage for prepared in batch for chunk in prepared.chunks)
        missing = [passage for passage in passages if passage not in known]
        fresh = embeddings.of_passages(missing)
        if fresh and any(len(vector) != len(fresh[0]) for vector in known.values()):
            missing = list(passages)  # The vector size changed, so this is a new model with the old name.
            fresh = embeddings.of_passages(missing)
        known.update(zip(missing, fresh, strict=True))
        self.embedded_chunks += len(missing)
        return [
            replace(prepared, vectors=[known[chunk.passage] for chunk in prepared.chunks], embedder=embedder)
            for prepared in batch
        ]

    def _give_up_vectors(self, error: NoEmbedder) -> None:
        self._embeddings, self.problem = None, str(error)
