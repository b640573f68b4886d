"""Decides how long a model's reply may be, and how hard the model should think."""

from dataclasses import dataclass

from llmfun.config.sections.models import ModelConfig, ServerType
from llmfun.models.base import Request
from llmfun.models.known import KnownModel
from llmfun.models.remote.dialect import Dialect, claude_version
from llmfun.models.remote.effort import nearest

USUAL_REPLY_TOKENS = 16_384
MOST_REPLY_TOKENS = 64_000


@dataclass(frozen=True)
class Tuning:
    settings: ModelConfig
    server_type: ServerType
    known: KnownModel
    dialect: Dialect
    reported_maximum: int | None  # The longest reply, by the server's list of models.

    def reserve(self, window: int) -> int:
        """Returns the part of the window that is kept free for the reply."""
        own = self.settings.max_tokens
        wanted = own or min(USUAL_REPLY_TOKENS, window // 4)
        # A catalog may be out of date, so only the server's word overrules the user's.
        return min(wanted, window // 2, (self._stated_maximum if own else self._maximum) or wanted)

    def reply_limit(self, request: Request, window: int) -> int:
        """Returns the reserve, or more while the window is empty enough and the model is known to take it."""
        room = request.room if self.dialect.extras and not self.settings.max_tokens else 0
        return max(self.reserve(window), min(room, self._maximum or 0, MOST_REPLY_TOKENS))

    def wanted_effort(self, request: Request) -> str | None:
        """A preset's level yields to a temperature. GPT refuses it beside tools on chat completions."""
        fits = self.server_type == "openAiResponses" and self.settings.temp is None
        takes_default = fits and self._may_think(request)
        return self.settings.effort or (self.known.default_effort if takes_default else None)

    def effort(self, request: Request) -> str | None:
        return nearest(self.wanted_effort(request), self.dialect.efforts)

    def thinks(self, request: Request) -> bool:
        if effort := self.effort(request):
            return effort != "none"
        if self.server_type != "anthropic":
            return self.known.reasoning and self._may_think(request)
        by_default = self._claude >= ((4, 6) if self.settings.temp is None else (5, 0))
        return bool(self.settings.reasoning_budget or (by_default and self._may_think(request)))

    def _may_think(self, request: Request) -> bool:
        """Thinking that the user did not ask for is for the agent's steps, not for titles or summaries."""
        return self.dialect.extras and bool(request.tools)

    @property
    def _claude(self) -> tuple[int, int]:
        return claude_version(self.settings.model_name) or (0, 0)

    @property
    def _stated_maximum(self) -> int | None:
        return self.dialect.longest_reply or self.reported_maximum

    @property
    def _maximum(self) -> int | None:
        assumed = MOST_REPLY_TOKENS if self._claude >= (4, 5) else None
        return self._stated_maximum or self.known.max_output or assumed
