"""The levels of effort, and how one is chosen among those that a model takes."""

import re
from collections.abc import Sequence
from typing import get_args

from llmfun.config.sections.models import Level

LEVELS: tuple[str, ...] = get_args(Level)
# For models that take a number of thinking tokens in place of a level.
BUDGETS = dict(zip(LEVELS, (0, 1024, 2048, 8192, 16_384, 24_576, 32_000), strict=True))

_NAMED = re.compile(rf"\b({'|'.join(LEVELS)})\b")
_ABOUT_LEVELS = re.compile(
    r"effort|(think|thinking|reasoning)[ _](value|level)|does not support thinking|thinking is not enabled"
    r"|unsupported parameter: 'reasoning'"
)
_MUST_THINK = re.compile(
    r"thinking\.type\.disabled|between_tools|reasoning is mandatory|only works in thinking mode"
)


def nearest(wanted: str | None, offered: Sequence[str]) -> str | None:
    """Returns the offered level that is closest to the wanted one. A tie goes to the one nearer `high`."""
    if wanted is None or wanted in offered:
        return wanted

    def distance(level: str) -> tuple[bool, int, int]:
        rank = LEVELS.index(level)
        return level == "none", abs(rank - LEVELS.index(wanted)), abs(rank - LEVELS.index("high"))

    return min(offered, key=distance, default=None)


def levels_left(offered: Sequence[str], sent: str, refusal: str) -> tuple[str, ...]:
    """Returns the levels that may still work, after a server refused a request that named `sent`."""
    words = refusal.lower()
    others = tuple(level for level in offered if level != sent)
    if _MUST_THINK.search(words):
        return others if sent == "none" else tuple(offered)
    if not _ABOUT_LEVELS.search(words) and f"'{sent}' is not supported" not in words:
        return tuple(offered)
    named = set(_NAMED.findall(words))
    return others if named == {sent} else tuple(level for level in others if level in named)
