"""The interfaces of chat models and embedders, and their request and reply types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from llmfun.chat import Image, Json, Message, ToolSchema, Usage
from llmfun.events import Emit
from llmfun.models.memo import Memo


@dataclass(frozen=True)
class ModelInfo:
    window: int
    reply_tokens: int  # The part of the window to keep free for the reply.
    embedded: bool = False
    can_constrain: bool = False  # Whether `Request.one_call` is enforced by a grammar.
    fixed_tools: bool = False  # Whether a change to the list of tools costs the model its earlier thinking.
    image_types: tuple[str, ...] | None = None  # None if only the server knows.

    def unreadable(self, images: Sequence[Image]) -> str | None:
        """Returns the type of the first image that the model is known to refuse, or None."""
        kinds = (image.media_type for image in images)
        return next((kind for kind in kinds if self.image_types and kind not in self.image_types), None)


@dataclass(frozen=True)
class Request:
    """A request to a model. Each call in `messages` has its result, but the roles need not alternate."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    max_tokens: int | None = None
    one_call: bool = False  # The reply should be exactly one tool call.
    parameters: Json = field(default_factory=dict)  # Merged into the request body last, so they override.
    meter: "Meter | None" = None
    room: int = 0  # The tokens of the window that the request leaves free, where the caller has counted.
    memo: Memo = field(default_factory=Memo, compare=False)  # Shared by a conversation's requests.


@dataclass(frozen=True)
class Reply:
    """A model's reply. Each call has a unique id, and `usage` is zero where the server reported none."""

    message: Message
    usage: Usage
    cut_off: bool = False  # The reply hit the output limit.


class Meter(Protocol):
    """Pays for one request. A remote model calls both methods for each attempt at it, retries included."""

    async def admit(self, reply_tokens: int) -> int:
        """Waits until the attempt may be sent, or raises `BudgetSpent`.

        Returns how many of the reply's tokens the money that is left would pay for.
        """

    async def charge(self, reply: Reply | None, *, is_whole: bool) -> None:
        """Takes as much of the reply as arrived, or None if the server did no work."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    async def info(self) -> ModelInfo:
        """Returns the model's limits. It asks the server if need be, and remembers the answer."""

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Gets a reply, emitting `TextDelta`, `ReasoningDelta`, and `AttemptDiscarded` before a retry.

        Raises `ContextOverflow`, or `ModelError` after the last retry. Cancelling it stops the request.
        """

    async def close(self) -> None: ...


class Embedder(Protocol):
    """Turns texts into vectors. Its calls block, but making one and reading `identity` load nothing."""

    @property
    def identity(self) -> str:
        """Returns a name that two embedders share only if their vectors can be compared."""

    @property
    def max_tokens(self) -> int: ...

    def count_tokens(self, text: str) -> int: ...

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """Returns one vector for each text. Raises `ModelError`."""

    def close(self) -> None: ...
