"""How each wire format is asked to think, and how long a reply may be."""

import asyncio
import threading

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from llmfun.config.sections.models import ModelConfig
from llmfun.errors import ContextOverflow, ModelError
from llmfun.events import Notice
from llmfun.models.base import Request
from llmfun.models.presets import presets
from llmfun.models.remote.dialect import Dialect
from llmfun.models.remote.effort import nearest
from llmfun.models.remote.tuning import Tuning
from tests.support.claude import refusal
from tests.support.model_server import fail, say, stream, whole
from tests.support.remote_models import READ_FILE, chunk, connect
from tests.support.sdk_types import mismatch

ANSWERS = {
    "anthropic": whole({"type": "message", "content": [], "stop_reason": "end_turn"}),
    "openAiResponses": whole({"object": "response", "status": "completed"}),
}
SDK_TYPES = {
    "anthropic": MessageCreateParamsStreaming,
    "openAiResponses": ResponseCreateParamsStreaming,
    "openAiv1": CompletionCreateParamsStreaming,
}
FIELDS = ("thinking", "output_config", "reasoning", "reasoning_effort", "extra_body", "chat_template_kwargs")
ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens, "display": "summarized"}}


def claude(level):
    return {"output_config": {"effort": level}}


def gemini(**config):
    return {"extra_body": {"google": {"thinking_config": {"include_thoughts": True, **config}}}}


def thinking_of(body):
    return {key: body[key] for key in FIELDS if key in body}


def serving(kind, *refusals, **settings):
    script = [*map(refusal, refusals), *[ANSWERS.get(kind, say("Hi"))] * 2]
    return connect(
        script,
        pages={"/api/generate": {}, "/api/show": {}},
        server={"type": kind},
        **{"contextSize": 200_000, **settings},
    )


@pytest.mark.parametrize(
    ("kind", "name", "effort", "expected"),
    [
        ("anthropic", "claude-fable-5-1", None, ADAPTIVE),
        ("anthropic", "claude-sonnet-4-6", None, ADAPTIVE),
        ("anthropic", "claude-opus-4-8", "max", ADAPTIVE | claude("max")),
        ("anthropic", "claude-opus-4-8", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic", "claude-sonnet-4-6", "xhigh", ADAPTIVE | claude("high")),
        ("anthropic", "claude-opus-4-5", "medium", budget(8192) | claude("medium")),
        ("anthropic", "claude-haiku-4-5", "low", budget(2048)),
        ("anthropic", "claude-haiku-4-5", None, {}),
        ("anthropic", "m", "minimal", ADAPTIVE | claude("low")),
        ("anthropic", "m", None, {}),
        ("openAiResponses", "gpt-5.1", None, {"reasoning": {"effort": "medium", "summary": "auto"}}),
        ("openAiResponses", "gpt-5.1", "none", {"reasoning": {"effort": "none"}}),
        ("openAiResponses", "gpt-5", None, {"reasoning": {"summary": "auto"}}),
        ("openAiResponses", "gpt-4.1", None, {}),
        ("openAiv1", "m", "xhigh", {"reasoning_effort": "xhigh"}),
        ("openAiv1", "m", None, {}),
        ("ollama", "m", "low", {"reasoning_effort": "low"}),
        ("openRouter", "m", "high", {"reasoning": {"effort": "high"}}),
        ("deepseek", "m", "max", {"reasoning_effort": "max"}),
        ("deepseek", "m", "none", {"thinking": {"type": "disabled"}}),
        ("gemini", "gemini-2.5-pro", None, gemini()),
        ("gemini", "gemini-2.5-pro", "medium", gemini(thinking_budget=8192)),
        ("gemini", "gemini-2.5-flash", "none", {"reasoning_effort": "none"}),
        ("gemini", "m", "max", gemini(thinking_level="high")),
        ("llamaCpp", "m", "none", {"chat_template_kwargs": {"enable_thinking": False}}),
        (
            "llamaCpp",
            "m",
            "low",
            {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"}},
        ),
    ],
)
async def test_each_server_is_asked_to_think_in_its_own_words(kind, name, effort, expected):
    async with serving(kind, modelName=name, effort=effort) as link:
        await link.ask()
    assert thinking_of(link.sent) == expected
    assert kind not in SDK_TYPES or mismatch(link.sent, SDK_TYPES[kind]) is None


@pytest.mark.parametrize(
    ("kind", "name"), [("openAiResponses", "gpt-5.1"), ("anthropic", "claude-sonnet-4-6")]
)
async def test_a_default_spares_titles_and_yields_to_a_temperature(kind, name):
    async with serving(kind, modelName=name) as plain, serving(kind, modelName=name, temp=0) as cold:
        await plain.ask(tools=())
        await cold.ask()
    assert thinking_of(plain.sent) == {}
    assert cold.sent["temperature"] == 0
    assert "thinking" not in cold.sent and "effort" not in cold.sent.get("reasoning", {})


@pytest.mark.parametrize(
    ("wanted", "offered", "chosen"),
    [
        ("minimal", ("none", "low"), "low"),
        ("medium", ("low", "high"), "high"),
        ("xhigh", ("high", "max"), "high"),
        ("none", ("minimal", "low"), "minimal"),
        ("low", (), None),
    ],
)
def test_a_missing_level_becomes_the_nearest(wanted, offered, chosen):
    assert nearest(wanted, offered) == chosen


@pytest.mark.parametrize(
    ("kind", "effort", "complaint", "expected", "warning"),
    [
        (
            "openAiResponses",
            "minimal",
            "Unsupported value: 'minimal' is not supported with the 'm' model. "
            "Supported values are: 'none', 'low', 'medium', and 'high'.",
            {"reasoning": {"effort": "low", "summary": "auto"}},
            "it gets low",
        ),
        (
            "openAiResponses",
            "low",
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
            {},
            "no level is sent",
        ),
        (
            "openAiResponses",
            "low",
            "Your organization must be verified to generate reasoning summaries.",
            {"reasoning": {"effort": "low"}},
            None,
        ),
        (
            "openAiv1",
            "high",
            "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            {"reasoning_effort": "none"},
            "it gets none",
        ),
        ("openAiv1", "low", "reasoning_effort: Extra inputs are not permitted", {}, "no level is sent"),
        ("ollama", "high", '"m" does not support thinking', {}, "no level is sent"),
        (
            "openRouter",
            "none",
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
            {"reasoning": {"effort": "minimal"}},
            "it gets minimal",
        ),
        (
            "gemini",
            "minimal",
            "Thinking level MINIMAL is not supported for this model.",
            gemini(thinking_level="low"),
            "it gets low",
        ),
        (
            "gemini",
            "low",
            "Expected one of either `reasoning_effort` or custom `thinking_config`; found both.",
            {"reasoning_effort": "low"},
            None,
        ),
        (
            "anthropic",
            "xhigh",
            "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium.",
            ADAPTIVE | claude("high"),
            "it gets high",
        ),
        (
            "anthropic",
            "none",
            '"thinking.type.disabled" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.',
            ADAPTIVE | claude("low"),
            "it gets low",
        ),
        (
            "anthropic",
            "low",
            "adaptive thinking is not supported on this model",
            budget(2048) | claude("low"),
            None,
        ),
        ("anthropic", "low", "This model does not support the effort parameter.", ADAPTIVE, None),
        (
            "anthropic",
            "low",
            "thinking.adaptive.display: Extra inputs are not permitted",
            {"thinking": {"type": "adaptive"}} | claude("low"),
            None,
        ),
    ],
)
async def test_a_refused_way_of_thinking_is_adapted_once(kind, effort, complaint, expected, warning):
    async with serving(kind, complaint, effort=effort) as link:
        await link.ask()
        await link.ask()
    assert [thinking_of(body) for body in link.server.requests[1:]] == [expected] * 2
    notices = [notice.text for notice in link.emitted(Notice) if "effort" in notice.text]
    assert notices == [f"m does not take the effort {effort}, so {warning}."] * bool(warning)


@pytest.mark.parametrize(
    ("field", "complaint", "then"),
    [
        ("stream_options", "Unknown field stream_options", "max"),
        ("reasoning_effort", "Invalid reasoning_effort: max", "xhigh"),
    ],
)
async def test_parallel_requests_all_get_past_one_refusal_and_learn_it_once(field, complaint, then):
    all_sent = threading.Barrier(4, timeout=30)

    def script(body):
        if field not in body or body[field] == "xhigh":
            return say("Hi")
        all_sent.wait()
        return refusal(complaint)

    async with connect(script, effort="max", server={"maxRetries": 0}) as link:
        replies = await asyncio.gather(*(link.ask() for _ in range(4)))
    assert [reply.message.content for reply in replies] == ["Hi"] * 4
    assert [body["reasoning_effort"] for body in link.server.requests] == ["max"] * 4 + [then] * 4


@pytest.mark.parametrize("opening", ["<thought>", ""], ids=["Gemini", "Vertex"])
async def test_geminis_summary_is_reasoning(opening):
    flag = {"extra_content": {"google": {"thought": True}}}
    pieces = [chunk(content=f"{opening}Plan", **flag), chunk(content=" it.", **flag)]
    ending = chunk("stop", content=f"{opening.replace('<', '</')}Done.")
    async with connect([stream(*pieces, ending)], server={"type": "gemini"}) as link:
        message = (await link.ask()).message
    assert (message.reasoning, message.content) == ("Plan it.", "Done.")


@pytest.mark.parametrize(
    ("settings", "room", "limit"),
    [
        ({"modelName": "claude-fable-5-1"}, 190_000, 64_000),
        ({"modelName": "claude-opus-9"}, 190_000, 64_000),
        ({"modelName": "claude-opus-4-1"}, 190_000, 32_000),
        ({"modelName": "claude-3-sonnet-20240229"}, 190_000, 4096),
        ({"modelName": "claude-fable-5-1"}, 30_000, 30_000),
        ({"modelName": "claude-fable-5-1"}, 0, 16_384),
        ({"modelName": "claude-fable-5-1", "maxTokens": 9000}, 190_000, 9000),
        ({"modelName": "claude-fable-5-1", "maxTokens": 90_000}, 190_000, 90_000),
        ({}, 190_000, 16_384),
    ],
)
async def test_a_reply_may_use_the_models_maximum_and_the_windows_room(settings, room, limit):
    async with serving("anthropic", **settings) as link:
        await link.ask(room=room)
    assert link.sent["max_tokens"] == limit


async def test_an_overflow_is_reported_only_once_the_usual_limit_overflows_too():
    complaint = "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000"
    async with serving("anthropic", complaint, complaint, modelName="claude-opus-9") as link:
        with pytest.raises(ContextOverflow):
            await link.ask(room=190_000)
    assert [body["max_tokens"] for body in link.server.requests] == [64_000, 16_384]


async def test_a_refused_limit_gives_way_to_the_one_that_the_server_names():
    complaint = "max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens"
    async with serving("anthropic", complaint, modelName="claude-opus-9") as link:
        await link.ask(room=190_000)
    assert [body["max_tokens"] for body in link.server.requests] == [64_000, 8192]


@pytest.mark.parametrize(
    ("kind", "name", "status"),
    [
        ("openAiResponses", "gpt-5.1", 400),
        ("gemini", "gemini-2.5-pro", 422),
        ("anthropic", "claude-sonnet-4-6", 400),
        ("anthropic", "claude-haiku-4-5", 402),
    ],
)
async def test_a_server_that_refuses_our_defaults_in_any_words_gets_a_plain_request(kind, name, status):
    def script(body):
        is_plain = not thinking_of(body) and body.get("max_tokens", 0) <= 16_384
        return ANSWERS.get(kind, say("Hi")) if is_plain else fail(status, {"error": "Not here."})

    async with connect(script, server={"type": kind}, modelName=name, contextSize=200_000) as link:
        await link.ask(room=190_000)
        await link.ask(room=190_000)
    [notice] = link.emitted(Notice)
    assert len(link.server.requests) == 3 and "Not here" in notice.text


async def test_a_refusal_with_another_cause_leaves_the_defaults_on():
    async with serving("anthropic", "Bad image.", "Bad image.", modelName="claude-sonnet-4-6") as link:
        with pytest.raises(ModelError, match="Bad image"):
            await link.ask()
        await link.ask()
    assert list(map(thinking_of, link.server.requests)) == [ADAPTIVE, {}, ADAPTIVE]


@pytest.mark.parametrize(("kind", "effort"), [("openAiResponses", "medium"), ("openAiv1", None)])
def test_gpt_gets_no_default_effort_on_chat_completions_which_refuse_it_beside_tools(kind, effort):
    tuning = Tuning(ModelConfig(), kind, presets()["openai"].known("gpt-5.4"), Dialect(), None)
    assert tuning.effort(Request("", [], [READ_FILE])) == effort
