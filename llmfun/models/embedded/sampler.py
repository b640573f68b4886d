"""Picks each next token: the likeliest one that the grammar allows."""

import ctypes
from collections.abc import Sequence

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from llmfun.errors import ModelError
from llmfun.models.embedded.native import Floats, Tokens, Weights, failure

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Sampler:
    """Holds the grammar's state for one reply. `banned` tokens are never picked."""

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
        # Checking the whole vocabulary is slow, and seldom needed. A model that would chatter on after a
        # complete call is stopped, not pushed into an optional parameter.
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
