"""Records how servers differ in the requests they accept, and adapts to a server's error messages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from llmfun.config.sections.models import ServerType
from llmfun.models.known import KnownModel
from llmfun.models.remote.effort import LEVELS, levels_left
from llmfun.models.remote.failures import Failure

WEB_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class Dialect:
    cap_field: str = "max_tokens"
    longest_reply: int | None = None  # The largest limit that it takes, if it has refused a larger one.
    stream_options: bool = True
    parallel_switch: bool = True  # It takes `parallel_tool_calls`.
    temperature: bool = True
    reasoning: bool = True  # The server accepts its earlier reasoning and signatures in the history.
    demands_reasoning: bool = False  # Every assistant message must have `reasoning_content`.
    demands_signatures: bool = False  # Every step's first call must have a thought signature.
    strict_turns: bool = False  # Mistral's rules: a reply between a result and the user; nine-letter ids.
    cache_marks: bool = False  # It caches only up to Anthropic's `cache_control` marks.
    image_types: tuple[str, ...] | None = None  # None if only the server knows.
    llama_cpp: bool = False
    template_has_tools: bool = True
    extras: bool = True  # It takes the thinking and the long replies that we ask for by default.
    # How it is asked to think.
    efforts: tuple[str, ...] = LEVELS
    effort_style: Literal["openAi", "openRouter", "gemini", "deepseek"] = "openAi"  # For chat completions.
    summaries: bool = True  # It can be asked to show a summary of its thinking.
    thinking_budget: bool = True  # It takes a number of thinking tokens. Newer Anthropic models do not.
    adaptive_thinking: bool = True  # Anthropic's newer way, in which the model decides how long to think.
    effort_field: bool = True  # It takes Anthropic's `output_config.effort`.
    bound_thinking: bool = False  # Its thinking is valid only while all before it is unchanged.


_DIALECTS = {
    "llamaCpp": Dialect(llama_cpp=True),
    "anthropic": Dialect(image_types=WEB_IMAGES, efforts=tuple(one for one in LEVELS if one != "minimal")),
    "openAiResponses": Dialect(image_types=WEB_IMAGES),
    "openRouter": Dialect(image_types=WEB_IMAGES, effort_style="openRouter"),
    "deepseek": Dialect(demands_reasoning=True, parallel_switch=False, effort_style="deepseek"),
    "gemini": Dialect(
        demands_signatures=True,
        parallel_switch=False,
        image_types=WEB_IMAGES,
        efforts=LEVELS[: LEVELS.index("xhigh")],
        effort_style="gemini",
    ),
    "ollama": Dialect(parallel_switch=False, image_types=("image/png", "image/jpeg", "image/webp")),
}
_MISTRAL = re.compile("(mi|mini|magi|dev|code)stral|mixtral", re.I)
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d\d?)(?!\d)(?:[-.](\d\d?)(?!\d))?")
_REPLY_LIMIT = re.compile(
    r"(?:max_tokens: \d+ > |supports at most (?=\d+ completion)|range of max_tokens is \[1, )([1-9]\d{0,8})"
)
STRICT_TURNS = re.compile(r"must alternate|role 'user' after role 'tool'|call id.{0,80}length (of )?9", re.I)
_LESSONS: tuple[tuple[str, dict[str, Any]], ...] = (
    (STRICT_TURNS.pattern, {"strict_turns": True}),
    ("max_tokens.*use.*max_completion_tokens", {"cap_field": "max_completion_tokens"}),
    ("thinking.type.enabled.{0,3} is not supported", {"thinking_budget": False}),
    ("adaptive thinking is not supported|tag 'adaptive'", {"adaptive_thinking": False}),
    ("not support the effort parameter|output_config: extra inputs", {"effort_field": False}),
    ("bound to a different conversation", {"bound_thinking": True}),
    (
        r"reasoning.summar(y|ies)|thinking\.(\w+\.)?display|include_?thoughts|`thinking_config`",
        {"summaries": False},
    ),
    ("stream_options", {"stream_options": False}),
    ("parallel_tool_calls", {"parallel_switch": False}),
    (
        "(unsupported|not support).*temperature|temperature.*(support|deprecated|permitted|may only be)",
        {"temperature": False},
    ),
    ("reasoning_content.*must be passed|missing.*reasoning_content", {"demands_reasoning": True}),
    ("missing a.{0,3}thought.signature", {"demands_signatures": True}),
    (
        "encrypted.content.*not supported|reasoning(?!.effort).*(unsupported|not permitted)",
        {"reasoning": False},
    ),
)


def claude_version(model_name: str) -> tuple[int, int] | None:
    """Returns the version in a Claude model's name, as any host spells it. An alias counts as the newest."""
    if match := _CLAUDE.search(model_name):
        return int(match[1]), int(match[2] or 0)
    return (99, 0) if re.search("claude-[a-z]+-latest", model_name) else None


def dialect_of(server_type: ServerType, model_name: str, host: str | None, known: KnownModel) -> Dialect:
    dialect = _DIALECTS.get(server_type, Dialect())
    if server_type == "openRouter":
        dialect = replace(dialect, cache_marks=model_name.removeprefix("~").startswith("anthropic/"))
    elif host == "api.openai.com":
        dialect = replace(dialect, cap_field="max_completion_tokens", image_types=WEB_IMAGES)
    else:
        dialect = replace(dialect, strict_turns=bool(_MISTRAL.search(model_name)))
    if version := claude_version(model_name):
        dialect = replace(
            dialect,
            thinking_budget=version < (4, 7),
            adaptive_thinking=version >= (4, 6),
            effort_field=version >= (4, 6) or bool(known.efforts),
            bound_thinking=version >= (5, 1),
        )
    if server_type == "gemini":
        dialect = replace(dialect, thinking_budget="gemini-2" in model_name)
    # These switch thinking off by a field of their own, so their lists of levels leave `none` out.
    switch = ("none",) if server_type in ("anthropic", "deepseek") else ()
    listed = tuple(level for level in LEVELS if known.efforts and level in (*known.efforts, *switch))
    return replace(dialect, efforts=listed or dialect.efforts)


def learn(dialect: Dialect, failure: Failure, effort: str | None) -> Dialect | None:
    """Returns a dialect that avoids what the server just refused, or None. Earlier changes are kept.

    `effort` is the level that the refused request asked for.
    """
    if failure.transient or failure.overflow or failure.status not in (400, 422, 500):
        return None
    taught = (replace(dialect, **change) for change in _changes(dialect, failure.what, effort))
    return next((other for other in taught if other != dialect), None)


def _changes(dialect: Dialect, refusal: str, effort: str | None) -> Iterator[dict[str, Any]]:
    if limit := _REPLY_LIMIT.search(refusal):
        yield {"longest_reply": min(int(limit[1]), dialect.longest_reply or int(limit[1]))}
    yield from (change for pattern, change in _LESSONS if re.search(pattern, refusal, re.IGNORECASE))
    if effort:
        yield {"efforts": levels_left(dialect.efforts, effort, refusal)}
