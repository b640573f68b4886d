"""The sum of money that parallel requests share."""

import asyncio
import random

import pytest

from llmfun.errors import BudgetSpent
from llmfun.models.allowance import CostLimit


async def test_a_request_waits_for_money_that_another_holds_but_does_not_need():
    limit = CostLimit(10)
    await limit.reserve(1, 10)
    waiting = asyncio.create_task(limit.reserve(1, 10))
    await asyncio.sleep(0)
    assert not waiting.done()
    await limit.settle(10, 2)
    await waiting
    assert (limit.spent, limit.has_refused) == (2, False)


async def test_after_one_refusal_even_a_request_that_would_fit_is_refused():
    limit = CostLimit(1, spent=0.75)
    for least in (0.5, 0.01):
        with pytest.raises(
            BudgetSpent, match=r"\$1.00 is spent: \$0.75 is used.* needs \$0.50\..*--max-cost"
        ):
            await limit.reserve(least, least)


async def test_a_request_that_is_stopped_while_it_waits_holds_nothing():
    limit = CostLimit(10)
    await limit.reserve(1, 10)
    waiting = asyncio.create_task(limit.reserve(1, 10))
    await asyncio.sleep(0)
    waiting.cancel()
    await limit.settle(10, 0)
    await asyncio.wait_for(limit.reserve(10, 10), 60)


@pytest.mark.parametrize("seed", range(20))
async def test_any_number_of_agents_pass_the_limit_by_one_reply_at_most(seed):
    chance, limit, longest_reply = random.Random(seed), CostLimit(1000), 40

    async def agent():
        while True:
            prompt = chance.randint(1, 30)
            await limit.reserve(prompt, prompt + longest_reply)
            for _ in range(chance.randrange(5)):
                await asyncio.sleep(0)
            await limit.settle(prompt + longest_reply, prompt + chance.choice([1, longest_reply]))

    endings = await asyncio.gather(*(agent() for _ in range(chance.randint(1, 64))), return_exceptions=True)
    assert {type(each) for each in endings} == {BudgetSpent}
    assert 1000 - 30 < limit.spent <= 1000 + longest_reply
