"""Works out what tokens cost."""

from dataclasses import replace

from llmfun.chat import Usage
from llmfun.config.sections.models import Price


class PriceTier(Price):
    above: int  # A request with more input tokens than this pays these rates for all of its tokens.


class ListPrice(Price):
    """A provider's price, which may rise for long requests."""

    tiers: tuple[PriceTier, ...] = ()


def price_at(price: Price, input_tokens: int) -> Price:
    """Returns the rates for a request of this size."""
    tiers = price.tiers if isinstance(price, ListPrice) else ()
    reached = (tier for tier in tiers if input_tokens > tier.above)
    return max(reached, key=lambda tier: tier.above, default=None) or price


def cost_of(usage: Usage, price: Price, cache_writes: int = 0) -> float:
    """Returns US dollars. `cache_writes` are among the input tokens."""
    price = price_at(price, usage.input_tokens)
    fresh = max(0, usage.input_tokens - usage.cached_tokens - cache_writes)
    rates = (price.input, price.cached_input, price.cache_write, price.output)
    tokens = (fresh, usage.cached_tokens, cache_writes, usage.output_tokens)
    return (
        sum(n * (price.input if rate is None else rate) for n, rate in zip(tokens, rates, strict=True)) / 1e6
    )


def priced(usage: Usage, price: Price | None, cache_writes: int) -> Usage:
    """Adds the cost, unless the server has named one. A gateway that knows no price names zero."""
    if price is None or usage.cost or not usage.total_tokens:
        return usage
    return replace(usage, cost=cost_of(usage, price, cache_writes))
