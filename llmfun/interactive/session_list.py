"""The project's chat sessions as the front ends list and filter them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llmfun.sessions.store import ChatSession, Meta, SessionStore
from llmfun.text import printable

_RUN_BONUS, _WORD_BONUS = 2, 1
BEST_LETTER_SCORE = 1 + _RUN_BONUS + _WORD_BONUS

UNTITLED = "New chat session"
_TITLE_WEIGHT = 2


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


@dataclass(frozen=True)
class Listed:
    """The title and the preview are printable, and on one line."""

    session: ChatSession
    title: str
    preview: str
    messages: int
    updated_at: float

    @classmethod
    def of(cls, session: ChatSession, meta: Meta) -> "Listed":
        title, preview = (printable(" ".join(text.split())) for text in (meta.title, meta.preview))
        return cls(session, title or UNTITLED, preview, meta.messages, meta.updated_at)


class SessionMatch(NamedTuple):
    """With the positions of the letters that matched."""

    listed: Listed
    score: int = 0
    in_title: tuple[int, ...] = ()
    in_preview: tuple[int, ...] = ()


def list_sessions(store: SessionStore) -> list[Listed]:
    return [Listed.of(session, meta) for session, meta in store.listing()]


def search(sessions: Iterable[Listed], query: str) -> list[SessionMatch]:
    """Best first. Equally good ones keep their order."""
    wanted = fold(query.strip())
    if not wanted:
        return [SessionMatch(listed) for listed in sessions]
    hits = (hit for listed in sessions if (hit := _hit(listed, wanted)))
    return sorted(hits, key=lambda hit: -hit.score)


def _hit(listed: Listed, wanted: str) -> SessionMatch | None:
    title = match(wanted, fold(listed.title))
    is_unbeatable = title and title.score * _TITLE_WEIGHT >= len(wanted) * BEST_LETTER_SCORE
    preview = None if is_unbeatable else match(wanted, fold(listed.preview))
    if title and (not preview or title.score * _TITLE_WEIGHT >= preview.score):
        return SessionMatch(listed, title.score * _TITLE_WEIGHT, in_title=title.positions)
    return SessionMatch(listed, preview.score, in_preview=preview.positions) if preview else None
