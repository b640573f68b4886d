"""Holds a run to `--max-cost`: its models are opened here, and pay for each request from one allowance."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from llmfun.agent.context.tokens import estimate_message, estimate_text, estimate_tools
from llmfun.chat import Usage
from llmfun.config.schema import Config
from llmfun.config.sections.models import ModelConfig, Price, SummaryModelConfig, VisionModelConfig
from llmfun.errors import UsageError
from llmfun.events import Emit
from llmfun.models.allowance import Allowance, CostLimit
from llmfun.models.base import Model, ModelInfo, Reply, Request
from llmfun.models.prices import cost_of, price_at
from llmfun.models.select import ModelCache, choose_model, listed_index, price_of


class Spending:
    """Opens a run's models. With no limit they are the cache's own, and need no price."""

    def __init__(self, config: Config, models: ModelCache, shared: Allowance | None = None) -> None:
        """`shared` takes the place of the settings' limit, for a run that is one of many."""
        self._config, self._models, self._shared = config, models, shared
        self._metered: dict[Model, Model] = {}
        self.is_limited = bool(shared or config.agent.max_cost)
        self.renew()

    def renew(self) -> None:
        """Starts on the settings' whole limit again, as each turn of the interactive agent does."""
        self._allowance = self._shared or CostLimit(self._config.agent.max_cost or 0)

    def named(self, name: str | None) -> Model:
        """Returns the named model, or the one that the run starts with. Raises as `open` does."""
        return self.open(choose_model(self._config, name), name)

    def open(self, settings: ModelConfig, name: str | None = None) -> Model:
        """Returns the model. Raises `UsageError` if there is a limit, and the model has no price."""
        model = self._models.open(settings, self._config)
        if not self.is_limited:
            return model
        price = self._price(settings, name)
        if not any(dict(price).values()):
            return model
        return self._metered.setdefault(model, _MeteredModel(model, price, lambda: self._allowance))

    def vet(self, role_models: Callable[[], Iterable[tuple[str, str]]]) -> None:
        """Requires a price of the models that are opened only once they are needed, in the middle of a run.

        `role_models` gives the name of each role that has its own model, and that model's name.
        """
        if not self.is_limited:
            return
        for settings in filter(None, (self._config.summary_model, self._config.vision_model)):
            self._price(settings, None)
        for role, name in role_models():
            try:
                self._price(choose_model(self._config, name), name)
            except UsageError as error:
                raise UsageError(f"The role {role} has its own model. {error}") from None

    def _price(self, settings: ModelConfig, name: str | None) -> Price:
        if price := price_of(settings, self._config):
            return price
        raise UsageError(
            f"--max-cost needs the price of the model {settings.label}, which is not known. Set "
            f"{self._section(settings, name)}.price to {{input: USD, output: USD}}, in US dollars for a "
            "million tokens. For a model that costs nothing, give 0 for both."
        )

    def _section(self, settings: ModelConfig, name: str | None) -> str:
        if isinstance(settings, SummaryModelConfig):
            return "summaryModel"
        if isinstance(settings, VisionModelConfig):
            return "visionModel"
        index = listed_index(self._config, name)
        return "modelDefaults" if index is None else f"codeModels[{index}]"


@dataclass(frozen=True, eq=False)
class _MeteredModel:
    model: Model
    price: Price
    allowance: Callable[[], Allowance]

    @property
    def name(self) -> str:
        return self.model.name

    async def info(self) -> ModelInfo:
        return await self.model.info()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """The reply's cost includes that of the attempts which failed before it."""
        tokens = estimate_text(request.system) + estimate_tools(request.tools)
        bill = _Bill(self.allowance(), self.price, tokens + sum(map(estimate_message, request.messages)))
        reply = await self.model.complete(replace(request, meter=bill), emit)
        usage = (
            reply.usage
            if reply.usage.total_tokens
            else Usage(bill.input_tokens, estimate_message(reply.message))
        )
        return replace(reply, usage=replace(usage, cost=bill.total))

    async def close(self) -> None:
        """Does nothing, as the cache closes the model."""


@dataclass
class _Bill:
    """The `Meter` of one request."""

    allowance: Allowance
    price: Price
    input_tokens: int  # An estimate.
    total: float = 0
    _held: float = 0

    async def admit(self, reply_tokens: int) -> int:
        longest = self._output_cost(reply_tokens)
        self._held = self._input_cost + longest
        spare = await self.allowance.reserve(self._input_cost, self._held)
        return reply_tokens if longest <= spare else int(reply_tokens * spare / longest)

    async def charge(self, reply: Reply | None, *, is_whole: bool) -> None:
        cost = self._cost(reply, is_whole) if reply else 0
        self.total += cost
        await self.allowance.settle(self._held, cost)

    def _cost(self, reply: Reply, is_whole: bool) -> float:
        """Returns the cost of what the server counted, and an estimate for what it did not."""
        usage, cost = reply.usage, reply.usage.cost or 0
        if cost and not usage.total_tokens:  # The server named the cost itself.
            return cost
        if not usage.input_tokens:
            cost += self._input_cost
        if not (is_whole and usage.output_tokens):
            cost += self._output_cost(max(estimate_message(reply.message) - usage.output_tokens, 0))
        return cost

    @property
    def _input_cost(self) -> float:
        """The dearest case, in which nothing is read from the provider's cache, and all is written to it."""
        usage = Usage(self.input_tokens)
        return max(cost_of(usage, self.price, writes) for writes in (0, self.input_tokens))

    @property
    def _rates(self) -> Price:
        return price_at(self.price, self.input_tokens)

    def _output_cost(self, tokens: int) -> float:
        return cost_of(Usage(output_tokens=tokens), self._rates)
