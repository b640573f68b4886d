"""Case-blind subsequence matching, for the chat session filter."""

from typing import NamedTuple

_RUN_BONUS, _WORD_BONUS = 2, 1
BEST_LETTER_SCORE = 1 + _RUN_BONUS + _WORD_BONUS


class FuzzyMatch(NamedTuple):
    score: int
    positions: tuple[int, ...]


def fold(text: str) -> str:
    """Lower case of the same length, so that a position means the same in both."""
    lower = text.lower()
    return lower if len(lower) == len(text) else "".join(letter.lower()[0] for letter in text)


def match(query: str, text: str) -> FuzzyMatch | None:
    """Both are folded. Letters that follow each other, or begin a word, score higher."""
    positions, score, previous = [], 0, -2
    at = max(text.find(query), 0)
    for letter in query:
        if (found := text.find(letter, at)) < 0:
            return None
        begins_word = not found or not text[found - 1].isalnum()
        score += 1 + _RUN_BONUS * (found == previous + 1) + _WORD_BONUS * begins_word
        positions.append(found)
        previous, at = found, found + 1
    return FuzzyMatch(score, tuple(positions))
