"""llama.cpp's weights and contexts, through its C interface. Blocking, and not thread-safe.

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


@cache
def start() -> object:
    """Starts llama.cpp, once. Returns the log callback, so that the cache keeps it alive."""

    def keep_errors(level: int, text: bytes, _data: object) -> None:
        if level == _LOG_LEVEL_ERROR:
            _errors.append(text.decode(errors="replace").strip())

    callback = lib.llama_log_callback(keep_errors)
    lib.llama_log_set(callback, None)
    lib.llama_backend_init()
    return callback


class LlamaError(ModelError):
    """A failure inside llama.cpp, with the reason that it logged."""

    def __init__(self, what: str, advice: str) -> None:
        self.reason = "; ".join(_errors) or "it gave no reason"
        _errors.clear()
        super().__init__(f"llama.cpp could not {what} ({self.reason}). {advice}")


def default_threads() -> int:
    """Returns half the CPUs, to skip hyperthreads and efficiency cores. A small machine uses up to four."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, max(4, count // 2), _MAX_THREADS)


class Weights:
    def __init__(self, path: Path, gpu_layers: int) -> None:
        start()
        self.gpu_advice = "If the GPU's memory is full, lower embedded.gpuLayers. " if gpu_layers else ""
        options = lib.llama_model_default_params()
        options.n_gpu_layers = gpu_layers
        self.handle = lib.llama_model_load_from_file(os.fsencode(path), options)
        if not self.handle:
            raise LlamaError(
                f"load {path}", f"{self.gpu_advice}If the file is damaged, delete it and fetch it again."
            )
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
        self._advice = f"{weights.gpu_advice}Free some memory"
        settings = lib.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = threads or default_threads()
        for name, value in options.items():
            setattr(settings, name, value)
        self.handle = lib.llama_init_from_model(weights.handle, settings)
        if not self.handle:
            raise LlamaError("make room for the model's window", f"{self._advice}, or use a smaller window.")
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
            raise LlamaError("evaluate the text", f"{self._advice}, or try another model.")

    def clear(self) -> None:
        if self.memory:
            lib.llama_memory_clear(self.memory, False)

    def close(self) -> None:
        lib.llama_batch_free(self._batch)
        lib.llama_free(self.handle)
