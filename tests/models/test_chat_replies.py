import asyncio

import pytest

from llmfun.chat import ToolCall, Usage
from llmfun.errors import ModelError
from llmfun.events import AttemptDiscarded, ReasoningDelta, TextDelta
from tests.support.model_server import call, calls, cut_stream, raw_call, say, slow, stream, whole
from tests.support.remote_models import chunk, connect, piece

END = (chunk("stop"), "[DONE]")


async def test_text_and_reasoning_are_emitted_as_they_arrive():
    async with connect([say("Done.", reasoning="Easy")]) as link:
        reply = await link.ask()
    assert (reply.message.content, reply.message.reasoning) == ("Done.", "Easy")
    assert link.events == [ReasoningDelta("Ea"), ReasoningDelta("sy"), TextDelta("Do"), TextDelta("ne.")]


CALL_STREAMS = {
    "no index": [piece("a", '{"x"', id="1"), piece(None, ":1}"), piece("b", "{}", id="2")],
    "index reused": [
        piece("a", '{"x":1}', id="1", index=0),
        piece("b", "{", id="2", index=0),
        piece(None, "}", index=0),
    ],
    "interleaved": [
        piece("a", '{"x"', id="1", index=0),
        piece("b", "{}", id="2", index=1),
        piece(None, ":1}", index=0),
    ],
    "interleaved by id": [piece("a", '{"x"', id="1"), piece("b", "{}", id="2"), piece(None, ":1}", id="1")],
    "no ids": [piece("a", '{"x":1}', index=0), piece("b", "{}", index=1)],
    "neither ids nor index": [piece("a", '{"x":1}'), piece("b", "{}")],
    "one id for both": [piece("a", '{"x":1}', id="1", index=0), piece("b", "{}", id="1", index=1)],
    "id and name repeated": [
        piece("a", '{"x"', id="1", index=0),
        piece("a", ":1}", id="1", index=0),
        piece("b", "{}", index=1),
    ],
    "a new id for each piece": [
        piece("a", '{"x"', id="1", index=0),
        piece("", ":1}", id="9", index=0),
        piece("b", "{}", index=1),
    ],
    "counted from one": [piece("a", '{"x":1}', id="1", index=1), piece("b", "{}", id="2", index=2)],
    "arguments as objects": [piece("a", {"x": 1}, id="1"), piece("b", {}, id="2")],
}


@pytest.mark.parametrize("pieces", CALL_STREAMS.values(), ids=CALL_STREAMS)
async def test_calls_are_told_apart_however_the_server_labels_their_pieces(pieces):
    async with connect([stream(*pieces, *END)]) as link:
        made = (await link.ask()).message.calls
    assert [(one.name, one.arguments.replace(" ", "")) for one in made] == [("a", '{"x":1}'), ("b", "{}")]
    assert len({one.id for one in made} - {""}) == 2


@pytest.mark.parametrize("text", ["", "[1]", '{"path":"a'])
async def test_odd_arguments_are_handed_on_unrepaired(text):
    async with connect([raw_call("readFile", text, finish="length")]) as link:
        reply = await link.ask()
    assert reply.message.calls[0].arguments == text
    assert reply.cut_off


async def test_a_call_written_as_text_stays_text():
    async with connect([say("<function=ls>")]) as link:
        message = (await link.ask()).message
    assert (message.content, message.calls) == ("<function=ls>", ())


BROKEN = {
    "connection dropped": cut_stream(call("removeFile", path="a")),
    "ended early": stream(piece("removeFile", "{}", id="1")),
    "late error": stream(chunk(content="Half"), {"error": {"code": 502, "message": "upstream"}}),
    "error as the finish": stream(chunk(content="Half"), chunk("error"), "[DONE]"),
    "torn event": stream(chunk(content="Half"), b'data: {"choi'),
    "wrong shape": stream({"choices": [{"delta": {"content": 5}}]}, *END),
    "empty": stream(b"\n"),
}


@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
async def test_nothing_of_a_broken_attempt_reaches_the_reply(broken):
    async with connect([broken, say("Whole")]) as link:
        message = (await link.ask()).message
    assert (message.content, message.calls) == ("Whole", ())
    assert len(link.emitted(AttemptDiscarded)) == 1


@pytest.mark.parametrize("ending", [(chunk("stop"),), ("[DONE]",), (*END, 3600.0)])
async def test_either_ending_completes_a_reply_even_if_the_connection_stays_open(ending):
    async with connect([stream(chunk(content="Hi"), *ending)]) as link:
        assert (await link.ask()).message.content == "Hi"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (
            {
                "usage": {
                    "prompt_tokens": 9,
                    "completion_tokens": 2,
                    "prompt_tokens_details": {"cached_tokens": 4},
                }
            },
            Usage(9, 2, 4),
        ),
        (
            {"usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}},
            Usage(9, 2, 4),
        ),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 20}}, Usage(9, 11)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.5}}, Usage(9, 2, 0, 0.5)),
        ({"timings": {"prompt_n": 5, "cache_n": 4, "predicted_n": 2}}, Usage(9, 2, 4)),
        ({"usage": None}, Usage()),
    ],
)
async def test_usage_is_read_past_the_finish_and_past_comments(counts, expected):
    events = (b": busy\n\n", chunk("stop", content="Hi"), b": busy\n\n", {"choices": [], **counts}, "[DONE]")
    async with connect([stream(*events)]) as link:
        assert (await link.ask()).usage == expected
    assert link.sent["stream_options"] == {"include_usage": True}


async def test_a_configured_price_gives_the_cost():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_cache_hit_tokens": 600}
    price = {"input": 2, "cachedInput": 0.5, "output": 10}
    async with connect([stream(chunk("stop"), {"usage": usage})], price=price) as link:
        assert (await link.ask()).usage.cost == pytest.approx(0.0021)


async def test_streaming_can_be_switched_off():
    async with connect([call("readFile", path="a")], server={"jsonFields": '{"stream": false}'}) as link:
        assert (await link.ask()).message.calls == (ToolCall("call00001", "readFile", '{"path": "a"}'),)
    assert "stream_options" not in link.sent


async def test_a_server_that_ignores_streaming_is_understood():
    async with connect([whole({"choices": [{"message": {"content": "Hi", "reasoning": "Hm"}}]})]) as link:
        message = (await link.ask()).message
    assert (message.content, message.reasoning) == ("Hi", "Hm")


@pytest.mark.parametrize(
    "deltas",
    [
        ["<thi", "nk>Hm</think>\n\n", "Hi"],
        [
            [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}],
            [{"type": "text", "text": "Hi"}],
        ],
    ],
)
async def test_reasoning_inside_the_content_is_taken_out(deltas):
    async with connect([stream(*(chunk(content=one) for one in deltas), *END)]) as link:
        message = (await link.ask()).message
    assert (message.content, message.reasoning) == ("Hi", "Hm")


async def test_a_character_split_between_deltas_is_joined():
    async with connect([stream(chunk(content="\ud83d"), chunk(content="\ude00"), *END)]) as link:
        assert (await link.ask()).message.content == "😀"


async def test_one_call_keeps_only_the_first_where_no_grammar_enforces_it():
    async with connect([calls(call("a"), call("b"))]) as link:
        assert [one.name for one in (await link.ask(one_call=True)).message.calls] == ["a"]
    assert link.sent["parallel_tool_calls"] is False
    assert "tool_choice" not in link.sent


async def test_a_filtered_reply_is_an_error_and_is_not_retried():
    async with connect([say("Par", finish="content_filter")]) as link:
        with pytest.raises(ModelError, match="content filter"):
            await link.ask()
    assert len(link.server.requests) == 1


async def test_steps_share_one_connection_and_survive_its_loss():
    async with connect(lambda _: say("Hi")) as link:
        for _ in range(3):
            await link.ask()
        assert len({visit.client_port for visit in link.server.visits}) == 1
        link.server.drop_connections()
        assert (await link.ask()).message.content == "Hi"


async def test_a_cancelled_request_leaves_the_model_usable():
    replies = iter([slow(3600, say("Late")), say("Next")])
    arrived, loop = asyncio.Event(), asyncio.get_running_loop()

    def script(_):
        reply = next(replies)
        loop.call_soon_threadsafe(arrived.set)
        return reply

    async with connect(script) as link:
        task = asyncio.create_task(link.ask())
        await arrived.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await link.ask()).message.content == "Next"
