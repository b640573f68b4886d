from dataclasses import replace

import openai
import pytest
from openai.types import responses
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from llmfun.chat import ToolCall, Usage
from llmfun.errors import ContextOverflow
from tests.models.openai_replies import REASONING, RESPONSE
from tests.support.model_server import call, calls, say, stream, whole
from tests.support.remote_models import PICTURE, TASK, asked, connect, result
from tests.support.sdk_types import mismatch

SERVER = {"type": "openAiResponses"}


def event(kind, name, **fields):
    """Built by the official type, so that a wrong name or field fails here."""
    return kind.model_validate({"type": name, "sequence_number": 0, **fields}, extra="forbid").to_dict()


PROGRESS = (
    event(
        responses.ResponseReasoningSummaryTextDeltaEvent,
        "response.reasoning_summary_text.delta",
        delta="Look.",
        item_id="rs_1",
        output_index=0,
        summary_index=0,
    ),
    event(
        responses.ResponseTextDeltaEvent,
        "response.output_text.delta",
        delta="Reading.",
        item_id="msg_1",
        output_index=1,
        content_index=0,
        logprobs=[],
    ),
    *(
        event(
            responses.ResponseOutputItemDoneEvent, "response.output_item.done", item=item, output_index=index
        )
        for index, item in enumerate(RESPONSE["output"])
    ),
)


def completed(**changes):
    return stream(
        *PROGRESS, event(responses.ResponseCompletedEvent, "response.completed", response=RESPONSE | changes)
    )


@pytest.mark.parametrize(
    "scripted",
    [completed(), completed(output=[]), whole(RESPONSE)],
    ids=["streamed", "no final output", "whole"],
)
async def test_a_response_becomes_one_message(scripted):
    async with connect([scripted], server=SERVER) as link:
        reply = await link.ask()
    assert (reply.message.content, reply.message.reasoning) == ("Reading.", "Look.")
    assert reply.message.calls == (ToolCall("call_1", "readFile", "{}"),)
    assert (reply.usage, reply.cut_off) == (Usage(900, 50, 800), False)
    assert [visit.path for visit in link.server.visits] == ["/v1/responses"]


async def test_responses_requests_fit_the_official_types_and_carry_reasoning_back():
    task = replace(TASK, images=(PICTURE,))
    async with connect(lambda _: completed(), server=SERVER, temp=1) as link:
        message = (await link.ask(task)).message
        await link.ask(task, message, result("call_1", images=(PICTURE,)), one_call=True, max_tokens=5)
    before, after = link.server.requests
    assert mismatch(after, ResponseCreateParamsStreaming) is None
    assert after["input"][:3] == [
        *before["input"],
        REASONING,
        {"role": "assistant", "content": "Reading.", "phase": "commentary"},
    ]
    assert after["input"][4]["output"][1]["type"] == "input_image"
    assert (after["store"], after["max_output_tokens"], after["tools"][0]["strict"]) == (False, 16, False)
    assert after["prompt_cache_key"] == before["prompt_cache_key"]


async def test_a_conversation_moves_from_responses_to_chat_completions():
    async with connect([completed()], server=SERVER) as first, connect([say("Hi")]) as second:
        await second.ask(TASK, (await first.ask()).message, result("call_1"))
    assert second.server.rejections == []
    assert "opaque" not in str(second.sent)


async def test_an_incomplete_response_is_marked():
    response = RESPONSE | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    async with connect(
        [stream(event(responses.ResponseIncompleteEvent, "response.incomplete", response=response))],
        server=SERVER,
    ) as link:
        assert (await link.ask()).cut_off


async def test_failed_and_unfinished_responses_are_retried():
    response = RESPONSE | {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}
    failed = stream(event(responses.ResponseFailedEvent, "response.failed", response=response))
    async with connect([failed, stream(*PROGRESS), completed()], server=SERVER) as link:
        assert (await link.ask()).message.content == "Reading."
    assert len(link.server.requests) == 3


async def test_an_overflow_in_a_responses_stream_is_recognised():
    error = event(responses.ResponseErrorEvent, "error", code="context_length_exceeded", message="Too long")
    async with connect([stream(error)], server=SERVER) as link:
        with pytest.raises(ContextOverflow):
            await link.ask()


async def test_chat_requests_fit_the_official_types():
    async with connect([say("Hi")], temp=0, maxTokens=99) as link:
        await link.ask(
            replace(TASK, images=(PICTURE,)), asked("a"), result("a", images=(PICTURE,)), one_call=True
        )
    assert mismatch(link.sent, CompletionCreateParamsStreaming) is None
    assert mismatch({**link.sent, "max_token": 1}, CompletionCreateParamsStreaming)


async def test_a_chat_stream_means_the_same_to_the_official_client():
    async with connect(lambda _: calls(say("Reading."), call("a", x=1), call("b"))) as link:
        ours = await link.ask(tools=())
        async with (
            openai.AsyncOpenAI(
                base_url=link.server.url, api_key="x", _strict_response_validation=True
            ) as client,
            client.chat.completions.stream(
                **{key: value for key, value in link.sent.items() if key != "stream"}
            ) as streamed,
        ):
            theirs = await streamed.get_final_completion()
    message = theirs.choices[0].message
    assert ours.message.content == message.content
    assert [(one.name, one.arguments) for one in ours.message.calls] == [
        (one.function.name, one.function.arguments) for one in message.tool_calls
    ]
    assert ours.usage.total_tokens == theirs.usage.total_tokens
