"""Joins rankings by words and by meaning into one. Only ranks count, since their scores do not compare."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

_RANK_OFFSET = 10  # Low, so that hits which are middling on both sides do not bury the best of one.


class ChunkRef(NamedTuple):
    database: str
    chunk: int


Ranking = Sequence[ChunkRef]


def fuse(rankings: Sequence[Ranking], sections: Mapping[ChunkRef, Hashable]) -> list[tuple[ChunkRef, float]]:
    """Neighbouring parts of one section lead to the same spot, so the best of them speaks for the others."""
    leaders: dict[ChunkRef, ChunkRef] = {}
    for place, _ in _reciprocal(rankings):
        neighbours = (place._replace(chunk=place.chunk + step) for step in (-1, 1))
        ahead = (
            each for each in neighbours if leaders.get(each) == each and sections[each] == sections[place]
        )
        leaders[place] = next(ahead, place)
    led = _reciprocal([list(dict.fromkeys(leaders[place] for place in ranking)) for ranking in rankings])
    rest = [place for place, leader in leaders.items() if place != leader]
    return led + [(place, 1 / (_RANK_OFFSET + rank)) for rank, place in enumerate(rest, len(led) + 1)]


def _reciprocal(rankings: Sequence[Ranking]) -> list[tuple[ChunkRef, float]]:
    """A tie goes to the earlier ranking."""
    scores: defaultdict[ChunkRef, float] = defaultdict(float)
    for ranking in rankings:
        for rank, place in enumerate(ranking, 1):
            scores[place] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores.items(), key=lambda pair: -pair[1])
