"""Turns text into the words that FTS5 indexes, and any query into a valid FTS5 expression."""

import re
import unicodedata
from functools import lru_cache

# Scripts that put no spaces between words: Thai and Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U000323af"
)
_RUN = re.compile(f"[{_UNSPACED}]+")
# Indic vowel signs are not \w, but belong to their word.
_WORD = re.compile(r"\b[CcFf](?:\+\+|#)(?!\w)|[\w\u0900-\u0963\u0966-\u0dff]+")
_PART_BORDER = re.compile(r"_+|(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z]{2}|\d)|(?<=\d)(?=[A-Za-z]{2})")
_PHRASE = re.compile(r'"([^"]+)"')
_PREFIX = re.compile(r"([^\W_]{2,})\*")
_MAX_QUERY_CHARACTERS = 10_000
_MAX_QUERY_TERMS = 96
STOP_WORDS = frozenset(
    """
    a about after also am an and any are as at be been being but by can could did do does done for from had
    has have he her his how i if in into is it its may me might must my of on or our s shall she should so
    some such t than that the their them then there these they this those to us was we were what when where
    whether which while who whom whose why will with would you your
    """.split()  # noqa: SIM905 - a list would take a line for each
)


def indexable(text: str) -> str:
    """Returns the words to index: identifiers whole and in parts, unspaced text by characters and pairs."""
    if not text.isascii():
        text = _RUN.sub(lambda run: f" {' '.join([*_pairs(run[0]), *run[0]])} ", _normal(text))
    return " ".join(map(_spelled_out, _WORD.findall(text)))


def match_expression(query: str) -> str:
    """Returns an expression for any of the query's words, `"phrases"` and `prefixes*`, or "" if none."""
    query = _normal(query[:_MAX_QUERY_CHARACTERS])
    words = _words(query)
    telling = [word for word in words if word not in STOP_WORDS] or words
    phrases = [" ".join(_words(phrase)) for phrase in _PHRASE.findall(query)]
    terms = [f'"{prefix}"*' for prefix in _PREFIX.findall(query)]
    terms += [f'"{term}"' for term in (*phrases, *telling) if term]
    return " OR ".join(list(dict.fromkeys(terms))[:_MAX_QUERY_TERMS])


def _words(query: str) -> list[str]:
    spaced = _RUN.sub(lambda run: f" {' '.join(_pairs(run[0])) or run[0]} ", query)
    return " ".join(map(_spelled_out, _WORD.findall(spaced))).lower().split()


@lru_cache(maxsize=1 << 14)
def _spelled_out(word: str) -> str:
    if word[-1] in "+#":
        return f"{word[0]} {word[0]}{'sharp' if word[-1] == '#' else 'plusplus'}"
    parts = [part for part in _PART_BORDER.split(word) if part]
    return " ".join([*parts, "".join(parts)] if len(parts) > 1 else parts)


def _pairs(run: str) -> list[str]:
    return [run[index : index + 2] for index in range(len(run) - 1)]


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
