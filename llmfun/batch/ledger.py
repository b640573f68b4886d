"""One `--max-cost` for tasks on many machines: a ledger in one process, and each task's link to it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from llmfun.aio import stop_all, to_the_end
from llmfun.errors import BudgetSpent, SandboxError
from llmfun.models.allowance import CostLimit
from llmfun.text import last_line

SILENCE_SECONDS = 30.0
_BEATS = 10  # In that time.
Call = Callable[..., Awaitable[Any]]  # Takes the name of a `Ledger` method, and its arguments.


@dataclass
class _Account:
    missed_beats: int = 0
    holds: list[float] = field(default_factory=list)


class Ledger:
    """Keeps an account for each run of a task, as a node can die while it holds money.

    What a silent run holds counts as spent, since its request may have been billed.
    """

    def __init__(self, limit: float, silence: float = SILENCE_SECONDS) -> None:
        self._limit, self._silence = CostLimit(limit), silence
        self._accounts: dict[str, _Account] = {}
        self._watching: asyncio.Task[None] | None = None

    async def hear(self, run: str) -> None:
        """Notes that a run is alive."""
        self._watching = self._watching or asyncio.create_task(self._watch())
        self._accounts.setdefault(run, _Account()).missed_beats = 0

    async def reserve(self, run: str, least: float, most: float) -> float | str | None:
        """Returns what was spare once the money is held, or why it is refused, or None if the run ended."""
        await self.hear(run)
        account = self._accounts[run]
        try:
            spare = await self._limit.reserve(least, most)
        except BudgetSpent as refusal:
            return str(refusal)
        if self._accounts.get(run) is not account:
            await self._limit.settle(most, 0)
            return None
        account.holds.append(most)
        return spare

    async def close(self, run: str) -> None:
        """Ends a run that has paid for all its requests. What it still holds was never used."""
        for held in self._accounts.pop(run, _Account()).holds:
            await self._limit.settle(held, 0)

    async def settle(self, run: str, held: float, cost: float) -> None:
        account = self._accounts.get(run)
        if account and held in account.holds:
            account.holds.remove(held)
            await self._limit.settle(held, cost)
        elif cost:  # It was taken for dead, and charged all that it held.
            self._limit.spent += max(cost - held, 0)

    async def _watch(self) -> None:
        """Counts beats and not seconds, so that a pause of this process is not taken for the runs' death."""
        while True:
            await asyncio.sleep(self._silence / _BEATS)
            for run, account in list(self._accounts.items()):
                account.missed_beats += 1
                if account.missed_beats > _BEATS:
                    for held in self._accounts.pop(run).holds:
                        await self._limit.settle(held, held)


class RemoteAllowance:
    """The `Allowance` of one run of a task. If the ledger cannot be reached, no request is sent."""

    def __init__(self, call: Call) -> None:
        self._call, self._run = call, secrets.token_hex(8)
        self._abandoned: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def linked(self, silence: float = SILENCE_SECONDS) -> AsyncIterator["RemoteAllowance"]:
        """Tells the ledger that this run is alive, for the length of the block."""
        beating = asyncio.create_task(self._beat(silence / _BEATS))
        try:
            yield self
        finally:
            await stop_all([beating, *self._abandoned])
            with suppress(SandboxError):  # A ledger that is gone holds nothing.
                await to_the_end(self._ask("close"))

    async def reserve(self, least: float, most: float) -> float:
        asking = asyncio.ensure_future(self._reserve(least, most))
        try:
            answer = await asyncio.shield(asking)
        except asyncio.CancelledError:  # The ledger may grant it all the same.
            self._abandoned.append(asyncio.create_task(self._give_back(asking, most)))
            raise
        if isinstance(answer, str):
            raise BudgetSpent(answer)
        return answer

    async def settle(self, held: float, cost: float) -> None:
        await self._ask("settle", held, cost)

    async def _reserve(self, least: float, most: float) -> float | str:
        answer: float | str | None = None
        while answer is None:  # It is None if this run was taken for dead.
            answer = await self._ask("reserve", least, most)
        return answer

    async def _give_back(self, asking: Awaitable[float | str], held: float) -> None:
        with suppress(SandboxError):  # The next request reports it.
            if not isinstance(await asking, str):
                await self.settle(held, 0)

    async def _beat(self, seconds: float) -> None:
        while True:
            with suppress(SandboxError):  # The next request reports it.
                await self._ask("hear")
            await asyncio.sleep(seconds)

    async def _ask(self, method: str, *amounts: float) -> Any:
        try:
            return await self._call(method, self._run, *amounts)
        except Exception as error:
            cause = last_line(str(error))
            raise SandboxError(
                f"The batch's count of --max-cost cannot be reached: {cause} See `ray status`."
            ) from error
