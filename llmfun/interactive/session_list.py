"""The project's chat sessions as the front ends list and filter them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llmfun.sessions.store import ChatSession, Meta
from llmfun.text import printable

_RUN_BONUS, _WORD_BONUS = 2, 1
_BEST_LETTER_SCORE = 1 + _RUN_BONUS + _WORD_BONUS

UNTITLED = "New chat session"
_TITLE_WEIGHT = 2


class _FuzzyMatch(NamedTuple):
    score: int
    positions: tuple[int, ...]


def _fold(text: str) -> str:
    """Lower-cases `text` without changing its length, so that match positions apply to the original."""
    lower = text.lower()
    return lower if len(lower) == len(text) else "".join(letter.lower()[0] for letter in text)


def _match(query: str, text: str) -> _FuzzyMatch | None:
    """Fuzzy-matches a lower-case query. Consecutive letters and those that start a word score higher."""
    # One pass. textual.fuzzy scores every combination of positions, which can take seconds for one title.
    positions, score, previous = [], 0, -2
    at = max(text.find(query), 0)
    for letter in query:
        if (found := text.find(letter, at)) < 0:
            return None
        begins_word = not found or not text[found - 1].isalnum()
        score += 1 + _RUN_BONUS * (found == previous + 1) + _WORD_BONUS * begins_word
        positions.append(found)
        previous, at = found, found + 1
    return _FuzzyMatch(score, tuple(positions))


@dataclass(frozen=True)
class Listed:
    """A chat session in a list. Its title and preview are printable, and on one line."""

    session: ChatSession
    title: str
    preview: str
    messages: int

    @classmethod
    def of(cls, session: ChatSession, meta: Meta) -> "Listed":
        title, preview = (printable(" ".join(text.split())) for text in (meta.title, meta.preview))
        return cls(session, title or UNTITLED, preview, meta.messages)


class SessionMatch(NamedTuple):
    listed: Listed
    score: int = 0
    in_title: tuple[int, ...] = ()
    in_preview: tuple[int, ...] = ()


def search(sessions: Iterable[Listed], query: str) -> list[SessionMatch]:
    """Returns the chat sessions that match, best first. Equally good ones keep their order."""
    wanted = _fold(query.strip())
    if not wanted:
        return [SessionMatch(listed) for listed in sessions]
    hits = (hit for listed in sessions if (hit := _hit(listed, wanted)))
    return sorted(hits, key=lambda hit: -hit.score)


def _hit(listed: Listed, wanted: str) -> SessionMatch | None:
    title = _match(wanted, _fold(listed.title))
    is_unbeatable = title and title.score * _TITLE_WEIGHT >= len(wanted) * _BEST_LETTER_SCORE
    preview = None if is_unbeatable else _match(wanted, _fold(listed.preview))
    if title and (not preview or title.score * _TITLE_WEIGHT >= preview.score):
        return SessionMatch(listed, title.score * _TITLE_WEIGHT, in_title=title.positions)
    return SessionMatch(listed, preview.score, in_preview=preview.positions) if preview else None
