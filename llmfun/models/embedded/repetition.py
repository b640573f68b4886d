"""Uses repetition in the tokens to guess the next ones, and to notice a model that is stuck."""

from collections.abc import Sequence

_SHORTEST_MATCH = 4
_LONGEST_GUESS = 7
_LOOP_TOKENS = 192
_LONGEST_PERIOD = 48


def guess_next(tokens: Sequence[int]) -> Sequence[int]:
    """Predicts the next tokens from what followed the longest earlier match. A longer match predicts more."""
    last = len(tokens) - 1
    matches = ((_match_length(tokens, at), at) for at in range(last) if tokens[at] == tokens[last])
    length, at = max(matches, default=(0, 0))
    return tokens[at + 1 : at + min(length, _LONGEST_GUESS + 1)] if length >= _SHORTEST_MATCH else ()


def is_looping(reply: Sequence[int]) -> bool:
    tail = reply[-_LOOP_TOKENS:]
    periods = range(1, _LONGEST_PERIOD + 1)
    return len(tail) == _LOOP_TOKENS and any(tail[period:] == tail[:-period] for period in periods)


def _match_length(tokens: Sequence[int], at: int) -> int:
    limit = min(at + 1, 2 * _LONGEST_GUESS)
    return next((back for back in range(limit) if tokens[at - back] != tokens[-1 - back]), limit)
