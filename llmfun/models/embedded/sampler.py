"""Picks a reply's tokens from the model's logits, within a grammar."""

import ctypes

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from llmfun.errors import ModelError
from llmfun.models.embedded.native import Floats, LlamaError, Tokens, Weights

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
# How many of the likeliest tokens the grammar checks in each round. Checking them all is slow.
_ROUNDS = (64, 2048)
_BLOCK = 512
_COLD = 1e-6  # A lower temperature counts as 0, since dividing by it could overflow.


class Sampler:
    """Picks each token of one reply, from those that the grammar allows and that are not `banned`."""

    def __init__(
        self,
        weights: Weights,
        grammar: str | None,
        banned: Tokens,
        temperature: float,
        seed: int | None = None,
    ) -> None:
        self._banned, self._temperature = np.array(banned, np.intp), temperature
        self._end: int = lib.llama_vocab_eos(weights.vocabulary)
        self._random = np.random.default_rng(seed)
        self._grammar = grammar and lib.llama_sampler_init_grammar(
            weights.vocabulary, grammar.encode(), b"root"
        )
        if grammar and not self._grammar:
            raise LlamaError("read the grammar made from the tools' schemas", "Simplify the schemas.")

    def pick(self, logits: Floats) -> int:
        scores = logits.copy()
        scores[self._banned] = -np.inf
        token = self._draw(scores)
        if self._grammar:
            token = self._within_grammar(token, scores)
            lib.llama_sampler_accept(self._grammar, token)
        return token

    def close(self) -> None:
        if self._grammar:
            lib.llama_sampler_free(self._grammar)

    def _draw(self, scores: Floats) -> int:
        """Returns a sample from the softmax, or at temperature 0 the likeliest token."""
        best = int(scores.argmax())
        if scores[best] == -np.inf:
            raise ModelError("The model has no token that continues a valid call. Try another model.")
        if self._temperature < _COLD:
            return best
        odds = np.exp((scores - scores[best]) / self._temperature)
        # A running total over the whole vocabulary is slow, so draw a block of tokens first.
        start = _BLOCK * self._index(np.add.reduceat(odds, np.arange(0, len(odds), _BLOCK)))
        return start + self._index(odds[start : start + _BLOCK])

    def _index(self, odds: Floats) -> int:
        totals = odds.cumsum(dtype=np.float64)
        return int(totals.searchsorted(self._random.random() * totals[-1], side="right"))

    def _within_grammar(self, wanted: int, scores: Floats) -> int:
        """Returns `wanted` if the grammar allows it, and otherwise draws again until it does.

        Each round rules out only forbidden tokens, so the odds are those of checking the whole vocabulary.
        """
        # The end token is tried second, so that a model that keeps writing after a complete call stops,
        # instead of starting an optional parameter.
        for token in (wanted, self._end):
            if self._allowed(np.array([token]))[0]:
                return token
        for count in _ROUNDS:
            likeliest = scores.argpartition(-count)[-count:] if count < len(scores) else np.arange(0)
            scores[likeliest[~self._allowed(likeliest)]] = -np.inf
            if self._allowed(np.array([token := self._draw(scores)]))[0]:
                return token
        scores[~self._allowed(np.arange(len(scores)))] = -np.inf
        return self._draw(scores)

    def _allowed(self, tokens: NDArray[np.intp]) -> NDArray[np.bool_]:
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"] = tokens
        array = lib.llama_token_data_array(candidates.ctypes.data_as(lib.llama_token_data_p), len(tokens), -1)
        lib.llama_sampler_apply(self._grammar, ctypes.byref(array))
        allowed: NDArray[np.bool_] = np.isfinite(candidates["logit"])
        return allowed
