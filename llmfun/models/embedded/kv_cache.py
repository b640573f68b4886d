"""The tokens that the model has evaluated, and their reuse between steps, agents and runs."""

import ctypes
from collections.abc import Callable

import llama_cpp as lib
import numpy as np

from llmfun.models.embedded.native import Context, Floats, Tokens, Weights
from llmfun.models.embedded.prefixes import Evaluated, PrefixStore, shared_length

_WORTH_KEEPING = 48  # Fewer tokens than this are evaluated again, not copied.


class KvCache:
    def __init__(self, weights: Weights, context: Context, store: PrefixStore, batch_size: int) -> None:
        self._context, self._store, self._batch_size = context, store, batch_size
        self._vocabulary_size = weights.vocabulary_size
        self.can_rewind = not (
            lib.llama_model_is_recurrent(weights.handle) or lib.llama_model_is_hybrid(weights.handle)
        )
        self.tokens: list[int] = []
        self._parked: Evaluated | None = None
        self._last_prompt = 0  # How many of `tokens` were not generated.

    def load(self, prompt: Tokens, fixed: int, progress: Callable[[int, int], None]) -> int:
        """Evaluates all of `prompt` but its last token, and returns how many tokens were reused.

        The first `fixed` tokens are stored on disk. `progress` is called before each batch, and may raise.
        """
        wanted = prompt[:-1]
        self._restore_best(wanted, fixed)
        reused, self._last_prompt = len(self.tokens), len(wanted)
        for end in (min(fixed, len(wanted)), len(wanted)):
            while (start := len(self.tokens)) < end:
                progress(start - reused, len(wanted) - reused)
                self.extend(wanted[start : min(end, start + self._batch_size)], outputs=0)
            if len(self.tokens) == fixed and fixed - reused >= _WORTH_KEEPING:
                self._store.keep(self._snapshot())
        return reused

    def extend(self, tokens: Tokens, outputs: int | None = None) -> None:
        self._context.evaluate([tokens], len(self.tokens), outputs)
        self.tokens += tokens

    def logits(self, index: int) -> Floats:
        """Returns the logits after token `index` of the last `extend`. They are valid until the next one."""
        pointer = lib.llama_get_logits_ith(self._context.handle, index)
        return np.ctypeslib.as_array(pointer, (self._vocabulary_size,))

    def rewind(self, length: int) -> None:
        """Truncates the cache to `length` tokens. A recurrent model's may have to be emptied instead."""
        if not lib.llama_memory_seq_rm(self._context.memory, 0, length, -1):
            self._context.clear()
            length = 0
        del self.tokens[length:]

    def _restore_best(self, prompt: Tokens, fixed: int) -> None:
        held = shared_length(self.tokens, prompt)
        better = self._parked
        if not better or shared_length(better.tokens, prompt) < held + _WORTH_KEEPING:
            better = (
                self._store.best(prompt, held + _WORTH_KEEPING) if held + _WORTH_KEEPING <= fixed else None
            )
        if min(self._last_prompt, len(self.tokens)) - held >= _WORTH_KEEPING:
            # A summary or another agent is replacing this conversation. Save it, as it will likely resume.
            self._parked = self._snapshot()
        if better:
            self._restore(better)
        self.rewind(shared_length(self.tokens, prompt))

    def _snapshot(self) -> Evaluated:
        size = lib.llama_state_seq_get_size(self._context.handle, 0)
        buffer = (ctypes.c_uint8 * size)()
        lib.llama_state_seq_get_data(self._context.handle, buffer, size, 0)
        return Evaluated(tuple(self.tokens), bytes(buffer))

    def _restore(self, evaluated: Evaluated) -> None:
        self._context.clear()
        source = ctypes.cast(ctypes.c_char_p(evaluated.state), ctypes.POINTER(ctypes.c_uint8))
        restored = lib.llama_state_seq_set_data(self._context.handle, source, len(evaluated.state), 0)
        self.tokens = list(evaluated.tokens) if restored else []
