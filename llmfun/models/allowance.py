"""A sum of money that requests draw on. Any number of them can share one, and run at once."""

import asyncio
from typing import Protocol

from llmfun.errors import BudgetSpent


class Allowance(Protocol):
    """All amounts are in US dollars."""

    async def reserve(self, least: float, most: float) -> float:
        """Holds `most` for a request, as soon as `least` is free. Raises `BudgetSpent` if it never can be.

        Returns what was free beyond `least`.
        """

    async def settle(self, held: float, cost: float) -> None:
        """Gives back what `reserve` held, and takes what the request did cost."""


class CostLimit:
    """An allowance in this process. Only the last request that it lets through can pass the limit.

    Once it has refused one request it refuses all, so that no agent carries on without another's work.
    """

    def __init__(self, limit: float, spent: float = 0) -> None:
        self.limit, self.spent = limit, spent
        self._holds: list[float] = []
        self._settled = asyncio.Event()
        self._refusal = ""

    @property
    def has_refused(self) -> bool:
        return bool(self._refusal)

    async def reserve(self, least: float, most: float) -> float:
        while not self._refusal and self.spent + least <= self.limit:
            if (spare := self.limit - (self.spent + sum(self._holds) + least)) >= 0:
                self._holds.append(most)
                return spare
            await self._settled.wait()  # Most requests cost far less than is held for them.
        self._refusal = self._refusal or (
            f"The budget of {_dollars(self.limit)} is spent: {_dollars(self.spent)} is used, and the next "
            f"request needs {_dollars(least)}. The work is kept: run again, or raise --max-cost."
        )
        raise BudgetSpent(self._refusal)

    async def settle(self, held: float, cost: float) -> None:
        self._holds.remove(held)
        self.spent += cost
        self._settled.set()
        self._settled = asyncio.Event()


def _dollars(amount: float) -> str:
    return f"${amount:,.4f}".removesuffix("00")
