"""The step, token and time limits of one turn. Subagents share their parent's budget."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from llmfun.chat import Usage
from llmfun.config.sections.agent import AgentConfig
from llmfun.errors import BudgetSpent
from llmfun.text import counted

WORK_IS_KEPT = "The work is kept: run again, or raise"  # A review keeps less, and rewords this.


class Budget:
    def __init__(self, limits: AgentConfig) -> None:
        self.usage = Usage()
        self.by_model: dict[str, Usage] = {}  # The agents' own requests, without summaries and titles.
        self.steps = 0
        self._limits = limits
        self._start = time.monotonic()

    def charge(self, usage: Usage, model: str = "") -> None:
        self.usage += usage
        if model:
            self.by_model[model] = self.by_model.get(model, Usage()) + usage

    def take_step(self) -> None:
        """Counts a request to the model, or raises `BudgetSpent` if no more may be made."""
        if self.steps >= self._limits.max_steps:
            raise _spent(counted(self._limits.max_steps, "step"), "--max-steps")
        self.check_tokens()
        self.steps += 1

    def check_tokens(self) -> None:
        if self._limits.max_tokens and self.usage.total_tokens >= self._limits.max_tokens:
            raise _spent(f"{self._limits.max_tokens:,} tokens", "--max-tokens")

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        """Cancels the block, and raises `BudgetSpent`, when the time is up."""
        limit = self._limits.max_time
        try:
            async with asyncio.timeout(limit and limit - (time.monotonic() - self._start)) as timer:
                yield
        except TimeoutError:
            if not timer.expired():
                raise
            raise _spent(f"{limit:g} seconds", "--max-time") from None


def _spent(amount: str, flag: str) -> BudgetSpent:
    return BudgetSpent(f"The budget of {amount} is spent. {WORK_IS_KEPT} {flag}.")
