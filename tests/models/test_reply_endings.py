"""What counts as an answer: finish reasons, arguments that arrive twice, and thinking left in the text."""

import json

import pytest

from llmfun.errors import ModelError
from llmfun.events import Replied
from llmfun.interactive.blocks import Answer, Reasoning
from llmfun.interactive.transcript import Transcript
from tests.support.model_server import say, stream, whole
from tests.support.remote_models import chunk, connect, piece


def ending(kind, reason):
    if kind == "anthropic":
        return whole({"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": reason})
    if kind == "openAiResponses":
        status, _, why = reason.partition(" ")
        return whole({"object": "response", "status": status, "incomplete_details": {"reason": why or None}})
    return say("Hi", finish=reason)


@pytest.mark.parametrize(
    ("kind", "reason", "requests"),
    [
        ("gemini", "function_call_filter: MALFORMED_FUNCTION_CALL", 2),
        ("gemini", "content_filter: RECITATION", 1),
        ("gemini", "SAFETY", 1),
        ("openAiv1", "abort", 2),
        ("openAiv1", "stop: upstream closed", 2),
        ("deepseek", "insufficient_system_resource", 2),
        ("anthropic", "schema_enforcement_failed", 2),
        ("anthropic", "pause_turn", 2),
        ("openAiResponses", "cancelled", 2),
        ("openAiResponses", "incomplete reasoning_deadline_exceeded", 2),
        ("openAiResponses", "incomplete content_filter", 1),
    ],
)
async def test_any_other_ending_is_an_error_that_names_it(kind, reason, requests):
    async with connect(lambda _: ending(kind, reason), server={"type": kind, "maxRetries": 1}) as link:
        with pytest.raises(ModelError, match=reason.rpartition(" ")[2]):
            await link.ask()
    assert len(link.server.requests) == requests


@pytest.mark.parametrize(
    ("reason", "cut_off"),
    [
        ("STOP", False),
        ("eos_token", False),
        ("end_turn", False),
        ("model_length", True),
        ("MAX_TOKENS", True),
    ],
)
async def test_other_servers_words_for_the_usual_endings_are_understood(reason, cut_off):
    async with connect([stream(chunk("null", content="Hi"), chunk(reason))]) as link:
        reply = await link.ask()
    assert (reply.message.content, reply.cut_off) == ("Hi", cut_off)


async def test_a_failure_that_openrouter_reports_as_stop_is_retried():
    choice = {
        "delta": {"content": "I"},
        "finish_reason": "stop",
        "native_finish_reason": "MALFORMED_FUNCTION_CALL",
    }
    async with connect([stream({"choices": [choice]}), say("Hi")]) as link:
        assert (await link.ask()).message.content == "Hi"


ARGUMENTS = {"path": "a", "options": {}}
WHOLE = json.dumps(ARGUMENTS)
PARTS = [WHOLE[:9], WHOLE[9:-3], "{}", "}"]
RESENT = {
    "in parts": PARTS,
    "empty first": ["{}", WHOLE],
    "empty, then in parts": ["", "{}", *PARTS],
    "empty last": [WHOLE, "{}"],
    "null first": ["null", WHOLE],
    "twice": [WHOLE, WHOLE],
    "twice in parts": PARTS * 2,
    "in parts, then whole": [*PARTS, WHOLE],
    "in parts, then as an object": [*PARTS, ARGUMENTS],
    "begun, then whole": [*PARTS[:2], WHOLE],
    "cumulative": [WHOLE[:9], WHOLE[:20], WHOLE, WHOLE],
    "growing objects": [{}, {"path": "a"}, ARGUMENTS],
    "respaced": [WHOLE, WHOLE.replace(" ", "")],
}


@pytest.mark.parametrize("labels", [{}, {"name": "readFile", "id": "1"}], ids=["bare", "labelled"])
@pytest.mark.parametrize("pieces", RESENT.values(), ids=RESENT)
async def test_arguments_make_one_call_however_they_are_resent(pieces, labels):
    rest = (piece(arguments=one, index=0, **labels) for one in pieces[1:])
    async with connect([stream(piece("readFile", pieces[0], id="1", index=0), *rest, chunk("stop"))]) as link:
        made = (await link.ask()).message.calls
    assert [(one.name, json.loads(one.arguments)) for one in made] == [("readFile", ARGUMENTS)]


async def test_different_arguments_are_never_taken_for_a_repeat():
    first, second = '{"path":"a"}', '{"path":"b"}'
    named = stream(piece("rm", first, index=0), piece("rm", second, index=0), chunk("stop"))
    glued = stream(piece("rm", first, index=0), piece(None, second, index=0), chunk("stop"))
    async with connect([named, glued]) as link:
        made = [[one.arguments for one in (await link.ask()).message.calls] for _ in range(2)]
    assert made == [[first, second], [first + second]]


async def test_a_stream_that_ends_with_its_whole_message_says_it_once():
    again = {"choices": [{"delta": {}, "message": {"content": "Hi"}, "finish_reason": "stop"}]}
    async with connect([stream(chunk(content="Hi"), again)]) as link:
        assert (await link.ask()).message.content == "Hi"


async def test_anthropic_arguments_in_the_start_and_in_deltas_count_once():
    block = {"type": "tool_use", "id": "1", "name": "readFile", "input": ARGUMENTS}
    deltas = ({"type": "input_json_delta", "partial_json": part} for part in PARTS)
    events = stream(
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    )
    async with connect([events], server={"type": "anthropic"}) as link:
        assert (await link.ask()).message.calls[0].arguments == WHOLE


@pytest.mark.parametrize("final", ["", "{}", WHOLE, ARGUMENTS])
async def test_responses_arguments_come_from_the_item_or_else_from_its_deltas(final):
    item = {"type": "function_call", "call_id": "1", "name": "readFile", "arguments": final}
    events = stream(
        *(
            {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": one}
            for one in PARTS
        ),
        {"type": "response.completed", "response": {"output": [item]}},
    )
    async with connect([events], server={"type": "openAiResponses"}) as link:
        assert (await link.ask()).message.calls[0].arguments == WHOLE


@pytest.mark.parametrize(
    ("written", "reasoning", "text"),
    [
        ("Let me see.\n</think>\n\nFour.", "Let me see.", "Four."),
        ("Let me see.</think>Four.", "Let me see.", "Four."),
        ("It prints `</think>`. </think>\nStrip it.", "It prints `</think>`.", "Strip it."),
        ("</think>\n\nFour.", "", "Four."),
        ("Only thinking.\n</think>", "Only thinking.", ""),
        ("The parser drops </think> too early.", "", None),
        ("It ends with `</think>`.", "", None),
        ("The log says:\n```\n</think>\n```", "", None),
        ('{"template": "a</think>b"}', "", None),
        ("Write <think>a</think>b.", "", None),
    ],
)
async def test_a_closing_tag_alone_ends_reasoning_unless_it_is_quoted(written, reasoning, text):
    async with connect([say(written)]) as link:
        message = (await link.ask()).message
    assert (message.reasoning, message.content) == (reasoning, written if text is None else text)


async def test_a_server_that_separates_reasoning_keeps_a_tag_in_its_answer():
    async with connect([say("a</think>b", reasoning="Hm")]) as link:
        assert (await link.ask()).message.content == "a</think>b"


async def test_the_app_moves_such_reasoning_out_of_the_streamed_answer():
    async with connect([say("Let me see.</think>Four.")]) as link:
        reply = await link.ask()
    transcript = Transcript()
    for event in (*link.events, Replied(reply.message.content, reply.message.reasoning, reply.usage, 0, 0)):
        transcript.feed(event)
    shown = [(type(block), block.text) for block in transcript.blocks]
    assert shown == [(Reasoning, "Let me see."), (Answer, "Four.")]
