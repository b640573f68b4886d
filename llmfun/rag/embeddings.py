"""Wraps the embedder that `embedConfig` names: loads it on first use, and backs off after a failure."""

import math
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llmfun.config.sections.knowledge import EmbedConfig
from llmfun.errors import ContextOverflow, LlmfunError, ModelError
from llmfun.events import Emit
from llmfun.models.base import Embedder

_RETRY_SECONDS = 120
_FEWEST_TOKENS = 64
# The query and document prefixes that these model families were trained with.
_KNOWN_PREFIXES = {"nomic-embed": ("search_query: ", "search_document: "), "e5-": ("query: ", "passage: ")}


class NoEmbedder(ModelError):
    """The embedder cannot be used for now. Text search still works."""


class TooLong(Exception):
    """A passage exceeded the server's token limit. `chunk_tokens` has been lowered, so split it again."""


class Embeddings:
    """A thread-safe embedder. After a failure, every method but `close` raises `NoEmbedder` for a while."""

    def __init__(self, config: EmbedConfig, emit: Emit, embedder: Embedder | None = None) -> None:
        self._config = config
        self._emit = emit
        self._embedder = embedder
        self._lock = threading.Lock()
        self._failure = ""
        self._retry_at = 0.0
        self._most_tokens = config.chunk_tokens
        self._query_prefix, self._document_prefix = _prefixes(config)

    def identity(self) -> str:
        """Returns the name under which these vectors are stored. It loads no model."""
        with self._using() as embedder:
            return f"{embedder.identity} {self._document_prefix}".strip()

    def chunk_tokens(self) -> int:
        with self._using() as embedder:
            prefix = embedder.count_tokens(self._document_prefix) if self._document_prefix else 0
            return max(min(self._most_tokens, embedder.max_tokens) - prefix, 8)

    def count_tokens(self, text: str) -> int:
        with self._using() as embedder:
            return embedder.count_tokens(text)

    def of_passages(self, passages: Sequence[str]) -> list[bytes]:
        with self._using() as embedder:
            try:
                return self._embed(embedder, [self._document_prefix + passage for passage in passages])
            except ContextOverflow as error:
                if self._most_tokens <= _FEWEST_TOKENS:
                    raise
                self._most_tokens //= 2
                raise TooLong from error

    def of_query(self, query: str) -> bytes:
        with self._using() as embedder:
            text = (self._query_prefix + query)[: embedder.max_tokens * 8]
            while embedder.count_tokens(text) > embedder.max_tokens and len(text) > 1:
                text = text[: len(text) * 3 // 4]
            return self._embed(embedder, [text])[0]

    def close(self) -> None:
        # An embedder still at work in an abandoned thread is left to the process's exit.
        if self._lock.acquire(timeout=1):
            try:
                if self._embedder:
                    self._embedder.close()
            finally:
                self._lock.release()

    @contextmanager
    def _using(self) -> Iterator[Embedder]:
        with self._lock:
            if time.monotonic() < self._retry_at:
                raise NoEmbedder(self._failure)
            try:
                self._embedder = self._embedder or _choose(self._config, self._emit)
                yield self._embedder
            except LlmfunError as error:
                self._failure, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
                raise NoEmbedder(self._failure) from error

    def _embed(self, embedder: Embedder, texts: Sequence[str]) -> list[bytes]:
        vectors = embedder.embed(texts) if texts else []
        sizes = {len(vector) for vector in vectors}
        if len(vectors) != len(texts) or len(sizes) > 1 or 0 in sizes:
            raise ModelError("The embedder did not give one whole vector for each text. Check embedConfig.")
        if self._config.dimensions and (others := sizes - {self._config.dimensions}):
            raise ModelError(
                f"The embedder gives {others.pop()} dimensions, but embedConfig.dimensions is "
                f"{self._config.dimensions}. Correct that setting, or remove it."
            )
        return [_packed(vector) for vector in vectors]


def _packed(vector: Sequence[float]) -> bytes:
    length = math.hypot(*vector) or 1.0
    if not math.isfinite(length):
        raise ModelError("The embedder gave a vector that is not made of numbers. Check embedConfig.")
    return struct.pack(f"<{len(vector)}f", *[value / length for value in vector])


def _prefixes(config: EmbedConfig) -> tuple[str, str]:
    model = config.model.lower().rpartition("/")[2]
    query, document = next((pair for family, pair in _KNOWN_PREFIXES.items() if family in model), ("", ""))
    return (
        query if config.query_prefix is None else config.query_prefix,
        document if config.document_prefix is None else config.document_prefix,
    )


def _choose(config: EmbedConfig, emit: Emit) -> Embedder:
    if config.type == "none":
        raise NoEmbedder("embedConfig.type is none. Remove that setting to search by meaning too.")
    if config.server and config.is_remote:
        from llmfun.models.remote.embedder import RemoteEmbedder

        return RemoteEmbedder(config.server, config.model, config.chunk_tokens)
    from llmfun.models.embedded import extra
    from llmfun.models.embedded.embedder import LlamaEmbedder

    if not extra.is_installed():  # Said now, or a search would advise a `sync` that cannot help.
        raise NoEmbedder(
            "The `local` extra is not installed. Choose one of these, and then run `llmfun rag sync`:\n"
            f"  Install it (needs a C++ compiler):  {extra.install_command()}\n"
            "  Name a server in your settings:     embedConfig: {server: {url: URL}, modelName: NAME}"
        )
    return LlamaEmbedder(config.model or None, emit, gpu_layers=0 if config.only_cpu else -1)
