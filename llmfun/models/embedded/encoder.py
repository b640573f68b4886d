"""A loaded embedding model: packs texts into batches, and turns each into one unit vector."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import llama_cpp as lib
import numpy as np

from llmfun.errors import ModelError
from llmfun.models.embedded.native import Context, Floats, Tokens, Weights

_MAX_TOKENS = 2048  # Attention's memory grows with the square of this.
_MAX_SEQUENCES = 32
# Attention is computed over the whole batch and then masked, so only short texts are worth packing.
_PACKED_TOKENS = 128
_POOLINGS = (lib.LLAMA_POOLING_TYPE_MEAN, lib.LLAMA_POOLING_TYPE_CLS, lib.LLAMA_POOLING_TYPE_LAST)


class Encoder:
    def __init__(self, path: Path, gpu_layers: int, threads: int) -> None:
        with ExitStack() as stack:
            self._weights = stack.enter_context(closing(Weights(path, gpu_layers)))
            self.max_tokens = min(self._weights.trained_window, _MAX_TOKENS)
            # An encoder sees a text all at once: llama.cpp aborts unless these three sizes agree.
            sizes = dict.fromkeys(("n_ctx", "n_batch", "n_ubatch"), max(self.max_tokens, _PACKED_TOKENS))
            options = {"embeddings": True, "kv_unified": True, "n_seq_max": _MAX_SEQUENCES, **sizes}
            self._context = stack.enter_context(closing(Context(self._weights, threads, **options)))
            if lib.llama_pooling_type(self._context.handle) not in _POOLINGS:
                raise ModelError(f"{path} is not an embedding model. Name one, such as all-MiniLM-L6-v2.")
            self.close = stack.pop_all().close
        self._width: int = lib.llama_model_n_embd_out(self._weights.handle)
        self._marks = self._weights.tokenize("", framed=True)
        self._opening = int(lib.llama_vocab_get_add_bos(self._weights.vocabulary))

    def count_tokens(self, text: str) -> int:
        return len(self._weights.tokenize(text, framed=True))

    def embed(self, texts: Sequence[str]) -> Floats:
        """Embeds each text. A long one gets the mean of its windows' vectors, weighted by their lengths."""
        windows = [(row, window) for row, text in enumerate(texts) for window in self._windows(text)]
        vectors = self._vectors([window for _, window in windows])
        sums = np.zeros((len(texts), self._width), np.float32)
        for (row, window), vector in zip(windows, vectors, strict=True):
            sums[row] += len(window) * _unit(vector)
        return _unit(sums)

    def _windows(self, text: str) -> Iterator[Tokens]:
        tokens, room = self._weights.tokenize(text), self.max_tokens - len(self._marks)
        opening, ending = self._marks[: self._opening], self._marks[self._opening :]
        for start in range(0, len(tokens) or 1, room):
            yield [*opening, *tokens[start : start + room], *ending] or self._weights.tokenize(" ")

    def _vectors(self, windows: Sequence[Tokens]) -> Iterator[Floats]:
        for batch in _packed(windows):
            self._context.clear()
            self._context.evaluate(batch)
            for number in range(len(batch)):
                vector = lib.llama_get_embeddings_seq(self._context.handle, number)
                yield np.ctypeslib.as_array(vector, (self._width,)).copy()


def _packed(windows: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    batch: list[Tokens] = []
    for window in windows:
        if batch and (len(batch) == _MAX_SEQUENCES or sum(map(len, batch)) + len(window) > _PACKED_TOKENS):
            yield batch
            batch = []
        batch.append(window)
    if batch:
        yield batch


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return units
