"""Joins rankings by words and by meaning into one. Only ranks count, since their scores do not compare."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

_RANK_OFFSET = 60  # The usual constant of reciprocal rank fusion.
_FEEDBACK_HITS = 3
_FEEDBACK_WEIGHT = 0.5


class Place(NamedTuple):
    database: str
    chunk: int


Ranking = Sequence[Place]


def fuse(rankings: Sequence[Ranking], sections: Mapping[Place, Hashable]) -> list[tuple[Place, float]]:
    """Neighbouring parts of one section lead to the same spot, so the best of them speaks for the others."""
    leaders: dict[Place, Place] = {}
    for place, _ in _reciprocal(rankings):
        neighbours = (place._replace(chunk=place.chunk + step) for step in (-1, 1))
        ahead = (
            each for each in neighbours if leaders.get(each) == each and sections[each] == sections[place]
        )
        leaders[place] = next(ahead, place)
    led = _reciprocal([list(dict.fromkeys(leaders[place] for place in ranking)) for ranking in rankings])
    rest = [place for place, leader in leaders.items() if place != leader]
    return led + [(place, 1 / (_RANK_OFFSET + rank)) for rank, place in enumerate(rest, len(led) + 1)]


def with_feedback(query: bytes, ranking: Ranking, vectors: Mapping[Place, bytes]) -> Ranking:
    """Ranks by meaning again, with the query moved toward the best hits (Rocchio's method)."""
    places = [place for place in ranking if place in vectors]
    matrix = np.stack([np.frombuffer(vectors[place], "<f4") for place in places])
    moved = np.frombuffer(query, "<f4") + _FEEDBACK_WEIGHT * matrix[:_FEEDBACK_HITS].mean(axis=0)
    return [places[row] for row in np.argsort(-(matrix * moved).sum(axis=1), kind="stable")]


def _reciprocal(rankings: Sequence[Ranking]) -> list[tuple[Place, float]]:
    scores: defaultdict[Place, float] = defaultdict(float)
    for ranking in rankings:
        for rank, place in enumerate(ranking, 1):
            scores[place] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores.items(), key=lambda pair: -pair[1])
