"""Records how servers differ in the requests they accept, and adapts to a server's error messages."""

import re
from dataclasses import dataclass, replace
from typing import Any

from llmfun.config.sections.models import ServerType
from llmfun.models.remote.failures import Failure


@dataclass(frozen=True)
class Dialect:
    cap_field: str = "max_tokens"
    stream_options: bool = True
    parallel_switch: bool = True  # It takes `parallel_tool_calls`.
    temperature: bool = True
    reasoning: bool = True  # The server accepts its earlier reasoning and signatures in the history.
    demands_reasoning: bool = False  # Every assistant message must have `reasoning_content`.
    demands_signatures: bool = False  # Every step's first call must have a thought signature.
    strict_turns: bool = False  # Mistral's rules: a reply between a result and the user; nine-letter ids.
    cache_marks: bool = False  # It caches only up to Anthropic's `cache_control` marks.
    thinking_budget: bool = True  # It takes a thinking budget. Newer Anthropic models do not.
    llama_cpp: bool = False
    template_has_tools: bool = True


_DIALECTS = {
    "llamaCpp": Dialect(llama_cpp=True),
    "deepseek": Dialect(demands_reasoning=True, parallel_switch=False),
    "gemini": Dialect(demands_signatures=True, parallel_switch=False),
    "ollama": Dialect(parallel_switch=False),
}
_MISTRAL = re.compile("(mi|mini|magi|dev|code)stral|mixtral", re.I)
STRICT_TURNS = re.compile(r"must alternate|role 'user' after role 'tool'|call id.{0,80}length (of )?9", re.I)
_LESSONS: tuple[tuple[re.Pattern[str], dict[str, Any]], ...] = (
    (STRICT_TURNS, {"strict_turns": True}),
    (re.compile("max_tokens.*use.*max_completion_tokens", re.I), {"cap_field": "max_completion_tokens"}),
    (re.compile("thinking.type.enabled.*not supported"), {"thinking_budget": False}),
    (re.compile("stream_options"), {"stream_options": False}),
    (re.compile("parallel_tool_calls"), {"parallel_switch": False}),
    (
        re.compile(
            "(unsupported|not support).*temperature|temperature.*(support|deprecated|permitted)", re.I
        ),
        {"temperature": False},
    ),
    (
        re.compile("reasoning_content.*must be passed|missing.*reasoning_content", re.I),
        {"demands_reasoning": True},
    ),
    (re.compile("missing a.{0,3}thought.signature", re.I), {"demands_signatures": True}),
    (
        re.compile(r"invalid.{0,12}signature|encrypted.content|reasoning.*(unsupported|not permitted)", re.I),
        {"reasoning": False},
    ),
)


def dialect_of(server_type: ServerType, model_name: str, host: str | None) -> Dialect:
    if server_type == "openRouter":
        return Dialect(cache_marks=model_name.startswith("anthropic/"))
    if host == "api.openai.com":
        return Dialect(cap_field="max_completion_tokens")
    return replace(_DIALECTS.get(server_type, Dialect()), strict_turns=bool(_MISTRAL.search(model_name)))


def learn(dialect: Dialect, failure: Failure) -> Dialect | None:
    """Returns a dialect that avoids what the server just refused, or None. Earlier changes are kept."""
    if failure.transient or failure.overflow or failure.status not in (400, 422, 500):
        return None
    taught = (replace(dialect, **change) for pattern, change in _LESSONS if pattern.search(failure.what))
    return next((other for other in taught if other != dialect), None)
