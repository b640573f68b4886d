"""Whole runs against a Claude that checks its thinking: tools, compaction, resume, effort, cost, images."""

import json

import pytest

from llmfun.errors import ExitCode
from llmfun.tools.vision import parse_image
from tests.support.claude import Claude, thoughts
from tests.support.images import BMP, PNG
from tests.support.model_server import call


@pytest.fixture
def serve_claude(bench, serve):
    def start(*replies, **model):
        server = serve(claude := Claude(*replies))
        bench.configure(model="claude-fable-5-1", modelDefaults={"server": {"type": "anthropic"}, **model})
        return server, claude

    return start


async def test_thinking_survives_an_activation_and_a_resume_and_restarts_after_compaction(
    bench, serve_claude
):
    server, claude = serve_claude(call("toolSearch", query="image"), call("readFile", path="a.txt"))
    async with bench.runner() as runner:
        await runner.run_turn("Look around. " * 200)
    async with bench.runner() as runner:
        await runner.run_turn("Go on.")
        assert (await runner.compact()).exit_code == 0
        await runner.run_turn("And again.")
    await bench.turn("Once more.")
    steps = [body for body in server.requests if body.get("tools")]
    assert list(map(thoughts, steps)) == [[], ["1"], ["1", "2"], ["1", "2", "3"], [], ["6"]]
    assert all(body["tools"] == steps[0]["tools"] for body in steps)
    assert claude.refusals == []


def test_the_flag_overrides_the_models_effort_and_a_wrong_one_lists_the_levels(bench, serve_claude):
    server, _ = serve_claude(effort="low")
    bench.run("-p", "go", "--effort", "X-High")
    assert (server.requests[0]["output_config"], server.requests[0]["max_tokens"]) == (
        {"effort": "xhigh"},
        64_000,
    )
    assert "minimal" in bench.run("-p", "go", "--effort", "hard", expect=2).stderr


@pytest.mark.parametrize(("dollars", "limit"), [(100_000, 64_000), (40_000, 40_000), (10, 16_384)])
async def test_a_capped_run_lets_a_reply_be_as_long_as_it_can_pay_for(bench, serve_claude, dollars, limit):
    server, _ = serve_claude(price={"input": 0, "output": 1e6})
    async with bench.configure(agent={"maxCost": dollars}).runner() as runner:
        await runner.run_turn("go")
    assert server.requests[0]["max_tokens"] == limit


async def test_the_longest_reply_fits_in_the_window_beside_the_request(bench, serve_claude):
    server, _ = serve_claude(contextSize=80_000)
    async with bench.runner() as runner:
        await runner.run_turn("word " * 20_000)
    [body] = server.requests
    assert 16_384 < body["max_tokens"] <= 80_000 - len(json.dumps(body)) // 3


async def test_an_image_that_the_model_cannot_read_becomes_a_note_and_others_stay(bench, serve_claude):
    bench.write({"a.png": PNG, "b.bmp": BMP})
    server, _ = serve_claude(call("loadImageApi", path="a.png"), call("loadImageApi", path="b.bmp"))
    async with bench.runner() as runner:
        assert (await runner.run_turn("Look")).exit_code == 0
    sent = json.dumps(server.requests[-1])
    assert (sent.count('"media_type"'), sent.count('"image/png"')) == (1, 1)
    assert "image/bmp was left out" in sent


async def test_such_an_attachment_is_refused_unsent_and_the_chat_session_goes_on(bench, serve_claude):
    server, _ = serve_claude()
    async with bench.runner() as runner:
        refused = await runner.run_turn("Look", [parse_image("b.bmp", BMP)])
        assert (refused.exit_code, server.requests) == (ExitCode.USAGE, [])
        assert "Attach it as PNG" in refused.error
        assert (await runner.run_turn("Never mind")).exit_code == 0
