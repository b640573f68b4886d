"""llama.cpp's weights, contexts and grammars, through its C interface. Blocking, and not thread-safe.

The `Llama` class is not used: while loading, it points the whole process's output at /dev/null.
"""

import ctypes
import os
from collections import deque
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from llmfun.errors import ModelError

Tokens = Sequence[int]
Floats = NDArray[np.float32]

_LOG_LEVEL_ERROR = 4
_MAX_THREADS = 16  # Memory bandwidth is the limit well before this.
_errors: deque[str] = deque(maxlen=2)

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


@cache
def _start() -> object:
    """Starts llama.cpp, once. Returns the log callback, so that the cache keeps it alive."""

    def keep_errors(level: int, text: bytes, _data: object) -> None:
        if level == _LOG_LEVEL_ERROR:
            _errors.append(text.decode(errors="replace").strip())

    callback = lib.llama_log_callback(keep_errors)
    lib.llama_log_set(callback, None)
    lib.llama_backend_init()
    return callback


def failure(what: str, advice: str) -> ModelError:
    reason = "; ".join(_errors) or "it gave no reason"
    _errors.clear()
    return ModelError(f"llama.cpp could not {what} ({reason}). {advice}")


def can_offload() -> bool:
    _start()
    return bool(lib.llama_supports_gpu_offload())


def default_threads() -> int:
    """Returns half the CPUs, to skip hyperthreads and efficiency cores. A small machine uses up to four."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, max(4, count // 2), _MAX_THREADS)


class Weights:
    def __init__(self, path: Path, gpu_layers: int) -> None:
        _start()
        options = lib.llama_model_default_params()
        options.n_gpu_layers = gpu_layers
        self.handle = lib.llama_model_load_from_file(os.fsencode(path), options)
        if not self.handle:
            raise failure(f"load {path}", "If the file is damaged, delete it and fetch it again.")
        self.vocabulary = lib.llama_model_get_vocab(self.handle)
        self.vocabulary_size: int = lib.llama_vocab_n_tokens(self.vocabulary)
        self.trained_window: int = lib.llama_model_n_ctx_train(self.handle)

    def tokenize(self, text: str, *, framed: bool = False, special: bool = False) -> list[int]:
        """Tokenizes `text`. `framed` adds the start and end tokens; `special` parses control tokens."""
        data = text.encode(errors="replace")
        found = (lib.llama_token * (len(data) + 8))()
        count = lib.llama_tokenize(self.vocabulary, data, len(data), found, len(found), framed, special)
        if count < 0:
            found = (lib.llama_token * -count)()
            count = lib.llama_tokenize(self.vocabulary, data, len(data), found, len(found), framed, special)
        return list(found[:count])

    def piece(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(1024)
        size = lib.llama_token_to_piece(self.vocabulary, token, buffer, len(buffer), 0, True)
        return buffer.raw[:size]

    def ends_reply(self, token: int) -> bool:
        return bool(lib.llama_vocab_is_eog(self.vocabulary, token))

    def close(self) -> None:
        lib.llama_model_free(self.handle)


class Context:
    """A llama.cpp context, which holds the state of evaluation. `options` set `llama_context_params`."""

    def __init__(self, weights: Weights, threads: int, **options: Any) -> None:
        settings = lib.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = threads or default_threads()
        for name, value in options.items():
            setattr(settings, name, value)
        self.handle = lib.llama_init_from_model(weights.handle, settings)
        if not self.handle:
            raise failure("make room for the model's window", "Free some memory, or use a smaller window.")
        self.memory = lib.llama_get_memory(self.handle)
        self._batch = lib.llama_batch_init(settings.n_batch, 0, 1)

    def evaluate(self, sequences: Sequence[Tokens], start: int = 0, outputs: int | None = None) -> None:
        """Evaluates sequences from position `start`. The last `outputs` tokens (default all) get logits."""
        batch, row = self._batch, 0
        for number, tokens in enumerate(sequences):
            for index, token in enumerate(tokens):
                batch.token[row], batch.pos[row] = token, start + index
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, number
                batch.logits[row] = outputs is None or index >= len(tokens) - outputs
                row += 1
        batch.n_tokens = row
        if lib.llama_decode(self.handle, batch) != 0:
            raise failure("evaluate the text", "Free some memory, or try another model.")

    def clear(self) -> None:
        if self.memory:
            lib.llama_memory_clear(self.memory, False)

    def close(self) -> None:
        lib.llama_batch_free(self._batch)
        lib.llama_free(self.handle)


class Sampler:
    """Picks each token of one reply: the likeliest that the grammar allows and that is not `banned`."""

    def __init__(self, weights: Weights, grammar: str | None, banned: Tokens, temperature: float) -> None:
        self._banned, self._temperature = list(banned), temperature
        self._end: int = lib.llama_vocab_eos(weights.vocabulary)
        self._random = np.random.default_rng()
        self._grammar = grammar and lib.llama_sampler_init_grammar(
            weights.vocabulary, grammar.encode(), b"root"
        )
        if grammar and not self._grammar:
            raise failure("read the grammar made from the tools' schemas", "Simplify the schemas.")

    def pick(self, logits: Floats) -> int:
        scores = logits.copy()
        if self._temperature > 0:
            # The highest score after Gumbel noise is a sample from the softmax.
            scores += self._temperature * self._random.gumbel(size=len(scores))
        scores[self._banned] = -np.inf
        token = int(scores.argmax())
        if self._grammar:
            token = self._within_grammar(token, scores)
            lib.llama_sampler_accept(self._grammar, token)
        return token

    def close(self) -> None:
        if self._grammar:
            lib.llama_sampler_free(self._grammar)

    def _within_grammar(self, wanted: int, scores: Floats) -> int:
        # Checking the whole vocabulary is slow, and seldom needed. The end token is tried second, so that a
        # model that keeps writing after a complete call stops, instead of starting an optional parameter.
        for token in (wanted, self._end):
            if self._allowed([token])[0]:
                return token
        scores[~self._allowed(range(len(scores)))] = -np.inf
        if scores.max() == -np.inf:
            raise ModelError("The model has no token that continues a valid call. Try another model.")
        return int(scores.argmax())

    def _allowed(self, tokens: Sequence[int]) -> NDArray[np.bool_]:
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"] = tokens
        array = lib.llama_token_data_array(candidates.ctypes.data_as(lib.llama_token_data_p), len(tokens), -1)
        lib.llama_sampler_apply(self._grammar, ctypes.byref(array))
        allowed: NDArray[np.bool_] = np.isfinite(candidates["logit"])
        return allowed
