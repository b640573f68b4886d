"""Ranks a few hundred short topics by the words that they share with a query, with no index to keep."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from llmfun.memory.topic import Topic

# This is compiled on first use, as its ranges make that slow.
_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[\u3040-\ud7af]|[^\W\d_\u3040-\ud7af]+"
_ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|e|s)$")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual constants.


def rank(topics: Sequence[Topic], query: str) -> list[tuple[Topic, float]]:
    """Returns the topics that share a word with the query, with their BM25 scores, best first."""
    counts = [Counter(_words(f"{topic.name} {topic.name} {topic.text}")) for topic in topics]
    mean_length = sum(count.total() for count in counts) / max(len(counts), 1) or 1
    scores = [0.0] * len(topics)
    for word in set(_words(query)):
        holders = [index for index, count in enumerate(counts) if word in count]
        rarity = math.log(1 + (len(topics) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index in holders:
            length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * counts[index].total() / mean_length
            scores[index] += rarity * counts[index][word] / (counts[index][word] + _SATURATION * length)
    return sorted((pair for pair in zip(topics, scores, strict=True) if pair[1]), key=lambda pair: -pair[1])


def _words(text: str) -> list[str]:
    return [_ENDING.sub("", word.lower()) for word in re.findall(_WORD, text)]
