"""Keeps the work done on a conversation's earlier messages, so that a step costs only what it adds."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar


class Fold(Protocol):
    """Takes a sequence in pieces. Its state must not depend on where the pieces were cut."""

    def extend(self, items: Sequence[Any]) -> None: ...


F = TypeVar("F", bound=Fold)


class Memo:
    """Holds the latest fold of each kind, for one conversation."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[tuple[object, ...], list[Any], Any]] = {}

    def fold(self, kind: Callable[..., F], items: Sequence[Any], *settings: object) -> F:
        """Returns `kind(*settings)`, extended with the items.

        The last call's fold goes on if it has the same settings, and its items are the start of these.
        Equal objects that are also identical compare at once, which makes that test cheap.
        """
        items = list(items)
        fold: F | None
        known, seen, fold = self._latest.pop(kind, ((), [], None))
        if fold is None or known != settings or items[: len(seen)] != seen:
            seen, fold = [], kind(*settings)
        fold.extend(items[len(seen) :])
        self._latest[kind] = (settings, items, fold)
        return fold
