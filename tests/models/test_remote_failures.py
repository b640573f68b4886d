import socket

import pytest

from llmfun.errors import ContextOverflow, ExitCode, ModelError
from llmfun.events import AttemptDiscarded
from llmfun.models.remote import transport
from llmfun.models.remote.failures import from_response
from tests.support.model_server import fail, say, slow, stream, whole
from tests.support.remote_models import chunk, connect, error


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 529])
async def test_a_transient_failure_is_retried(status):
    async with connect([fail(status), say("Hi")]) as link:
        assert (await link.ask()).message.content == "Hi"
    assert str(status) in link.emitted(AttemptDiscarded)[0].reason


async def test_retries_run_out():
    async with connect(lambda _: fail(503), server={"maxRetries": 2}) as link:
        with pytest.raises(ModelError, match=r"answered 503.*tried 3 times") as raised:
            await link.ask()
    assert raised.value.exit_code == ExitCode.MODEL
    assert len(link.server.requests) == 3


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (fail(401), "No key was sent"),
        (fail(402), "Add credit"),
        (fail(404, "<html><h1>Not Found</h1></html>"), "404: Not Found. Check the address"),
        (fail(400, [error("Unknown name 'x'")]), "Unknown name 'x'"),
        (fail(429, error("Over quota", code="insufficient_quota")), "Add credit"),
        (fail(429, headers={"retry-after": "3600"}), "wait of 3600 seconds"),
        (fail(500, headers={"x-should-retry": "false"}), "500"),
        (fail(500, error("Failed to parse tool call arguments as JSON")), "Failed to parse"),
        (fail(500, error("tools param requires --jinja flag")), "restart it"),
        (fail(400, error('"auto" tool choice requires --enable-auto-tool-choice')), "restart it"),
        (fail(400, error("Function tools are not supported here. Please use /v1/responses.")), "openai:NAME"),
        (whole("<!doctype html><p>Welcome"), "usually ends in /v1"),
        (stream(error("No such model", code=404)), "No such model"),
    ],
)
async def test_a_lasting_failure_is_explained_and_not_retried(reply, advice):
    async with connect(lambda _: reply) as link:
        with pytest.raises(ModelError, match=advice):
            await link.ask()
    assert len(link.server.requests) == 1


async def test_a_refusal_that_no_adapting_cures_ends():
    async with connect(lambda _: fail(400, error("stream_options is wrong"))) as link:
        with pytest.raises(ModelError, match="stream_options"):
            await link.ask()
    assert len(link.server.requests) == 2


def test_the_server_can_ask_for_a_retry_of_any_status():
    assert from_response(400, {"x-should-retry": "true"}, b"").transient


OVERFLOWS = {
    "openai": (400, error("Too much.", code="context_length_exceeded"), None),
    "llama.cpp": (400, error("Too much.", code=400, type="exceed_context_size_error", n_ctx=4096), 4096),
    "vllm": (
        400,
        {
            "object": "error",
            "message": "The maximum context length is 8192 tokens. Your prompt has at least 8193.",
            "code": 400,
        },
        8192,
    ),
    "anthropic": (
        400,
        error("prompt is too long: 210000 tokens > 200000 maximum", type="invalid_request_error"),
        200_000,
    ),
    "anthropic size": (413, error("Too large.", type="request_too_large"), None),
    "gemini": (
        400,
        [error("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).")],
        1_048_576,
    ),
    "lm studio": (
        400,
        {"error": "Tokens to keep are greater than the context length (n_keep: 5000 >= n_ctx: 4096)"},
        4096,
    ),
    "llama.cpp batch": (500, error("input (430 tokens) is too large to process"), None),
    "ollama": (400, error("the input length exceeds the context length"), None),
    "openrouter": (
        400,
        error("Provider returned error", metadata={"raw": "maximum context length is 32,768"}),
        32_768,
    ),
}


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize(("status", "body", "window"), OVERFLOWS.values(), ids=OVERFLOWS)
async def test_each_servers_overflow_is_recognised(status, body, window, in_stream):
    async with connect([stream(body) if in_stream else fail(status, body)]) as link:
        with pytest.raises(ContextOverflow) as raised:
            await link.ask()
        assert (await link.model.info()).window == (window or 128_000)
    assert raised.value.window == window


async def test_a_rate_limit_on_tokens_is_no_overflow():
    limited = fail(429, error("Rate limit: input token count exceeds the maximum tokens per minute"))
    async with connect([limited, say("Hi")]) as link:
        assert (await link.ask()).message.content == "Hi"


@pytest.mark.parametrize(
    "stalled",
    [slow(3600, say("Late")), stream(chunk(content="Hi"), *[b": busy\n\n", 0.02] * 50_000)],
    ids=["silence", "comments"],
)
async def test_a_stalled_reply_times_out_though_comments_keep_coming(stalled):
    async with connect([stalled], contextSize=999, server={"timeoutSeconds": 0.2, "maxRetries": 0}) as link:
        with pytest.raises(ModelError, match=r"nothing for 0.2 seconds.*timeoutSeconds"):
            await link.ask()


async def test_progress_renews_the_idle_limit_which_is_not_the_connect_limit(monkeypatch):
    deadlines = []
    reschedule = transport.asyncio.Timeout.reschedule

    def record(timeout, when):
        deadlines.append((timeout, when and when - transport.asyncio.get_running_loop().time()))
        reschedule(timeout, when)

    monkeypatch.setattr(transport.asyncio.Timeout, "reschedule", record)
    async with connect([stream(chunk(content="Hi"), 0.05, chunk("stop"))], contextSize=999) as link:
        await link.ask()
    idle = [seconds for timeout, seconds in deadlines if timeout is deadlines[0][0]]
    assert len(idle) >= 2 and all(seconds > 360 for seconds in idle)


async def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        site = f"127.0.0.1:{unheard.getsockname()[1]}"
        server = {"url": f"http://me:hunter2@{site}?key=hunter2", "maxRetries": 0, "connectTimeoutSeconds": 1}
        async with connect([], server=server) as link:
            with pytest.raises(ModelError, match=site) as raised:
                await link.ask()
    assert "hunter2" not in str(raised.value)


async def test_an_endless_reply_is_stopped(monkeypatch):
    monkeypatch.setattr(transport, "LARGEST_REPLY", 1000)
    async with connect([say("x" * 2000)]) as link:
        with pytest.raises(ModelError, match="in one reply"):
            await link.ask()
