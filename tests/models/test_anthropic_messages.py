import json
from dataclasses import replace

import anthropic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming

from llmfun.chat import Message, ProviderState, Usage
from llmfun.errors import ModelError
from llmfun.events import AttemptDiscarded
from tests.models.anthropic_replies import CALL, OPENING, REDACTED, TEXT, THINKING, events, reply
from tests.support.claude import without_cache_marks
from tests.support.model_server import fail, stream, whole
from tests.support.remote_models import PICTURE, TASK, asked, connect, result
from tests.support.sdk_types import mismatch

SERVER = {"type": "anthropic", "apiKey": "secret"}


def unmarked(turns):
    return [without_cache_marks(turn["content"]) for turn in turns]


async def test_a_reply_goes_back_exactly_as_the_official_client_assembles_it():
    async with connect(
        lambda _: reply(THINKING, TEXT, REDACTED, CALL, stop="tool_use"), server=SERVER
    ) as link:
        async with (
            anthropic.AsyncAnthropic(
                base_url=link.server.root, api_key="secret", _strict_response_validation=True
            ) as client,
            client.messages.stream(
                model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
            ) as theirs,
        ):
            expected = [
                block.to_dict(exclude_none=True) for block in (await theirs.get_final_message()).content
            ]
        message = (await link.ask()).message
        await link.ask(TASK, message, result("toolu_1"))
    assert link.sent["messages"][1]["content"] == expected
    assert (message.content, message.reasoning) == ("Reading.", "Look first.")
    official, ours = link.server.visits[0], link.server.visits[-1]
    assert ours.path == official.path
    assert ours.headers["authorization"] == official.headers["authorization"]
    assert "x-api-key" not in ours.headers and "x-api-key" not in official.headers
    assert ours.headers["anthropic-version"] == "2023-06-01"


async def test_a_model_that_refuses_a_budget_and_a_temperature_gets_neither():
    complaints = ('"thinking.type.enabled" is not supported for this model.', "`temperature` is deprecated.")
    script = [*(fail(400, {"error": {"message": text}}) for text in complaints), reply(TEXT)]
    async with connect(script, server=SERVER, reasoningBudget=2000) as link:
        await link.ask(parameters={"temperature": 0})
    assert link.sent["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert mismatch(link.sent, MessageCreateParamsStreaming) is None


async def test_requests_fit_the_official_types():
    async with connect(lambda _: reply(THINKING, CALL), server=SERVER, reasoningBudget=2000) as link:
        message = (await link.ask()).message
        history = [
            replace(TASK, images=(PICTURE,)),
            message,
            result("toolu_1", images=(PICTURE,), ok=False),
            TASK,
        ]
        await link.ask(*history, one_call=True)
    assert mismatch(link.sent, MessageCreateParamsStreaming) is None
    assert mismatch(
        {**link.sent, "messages": [{"role": "tool", "content": ""}]}, MessageCreateParamsStreaming
    )
    assert link.sent["thinking"] == {"type": "enabled", "budget_tokens": 2000, "display": "summarized"}
    assert link.sent["tool_choice"]["disable_parallel_tool_use"]
    outcome, nudge = link.sent["messages"][2]["content"]
    assert ([block["type"] for block in outcome["content"]], outcome["is_error"]) == (["text", "image"], True)
    assert nudge["text"] == TASK.content


async def test_cache_marks_sit_on_the_system_prompt_and_on_this_and_the_previous_requests_end():
    history = [TASK, asked("a"), result("a"), asked("b", "c"), result("b"), result("c")]
    async with connect(lambda _: reply(TEXT), server=SERVER) as link:
        await link.ask(*history[:3])
        await link.ask(*history)
    before, after = (request["messages"] for request in link.server.requests)
    marks = [["cache_control" in block for block in turn["content"]] for turn in after]
    assert marks == [[False], [False], [True], [False, False], [False, True]]
    assert "cache_control" in link.sent["system"][0]
    assert unmarked(after)[:3] == unmarked(before)


async def test_usage_counts_the_cache_and_a_known_model_has_a_price():
    async with connect([reply(TEXT)], server=SERVER, modelName="claude-haiku-4-5-20251001") as link:
        usage = (await link.ask()).usage
    assert usage == Usage(2500, 50, 2000, pytest.approx((100 + 200 + 500 + 250) / 1e6))


async def test_another_providers_history_is_accepted():
    foreign = replace(
        asked("functions.readFile:0", arguments="{"),
        content=" \n",
        provider=ProviderState("elsewhere", {"thinking": [1]}),
    )
    async with connect([reply(TEXT)], server=SERVER, reasoningBudget=2000) as link:
        await link.ask(TASK, foreign, result("functions.readFile:0", ""))
    (use,), (outcome,) = unmarked(link.sent["messages"])[1:]
    assert use["id"].isalnum() and use["id"] == outcome["tool_use_id"]
    assert use["input"] == {}
    assert "thinking" not in link.sent


async def test_thinking_resumes_with_the_next_turn():
    async with connect([reply(TEXT)], server=SERVER, reasoningBudget=2000) as link:
        await link.ask(TASK, asked("a"), result("a"), Message("assistant", "Done."), TASK)
    assert "thinking" in link.sent


async def test_thinking_whose_signature_is_refused_is_left_out():
    refusal = fail(
        400, {"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}}
    )
    async with connect([reply(THINKING, TEXT), refusal, reply(TEXT)], server=SERVER) as link:
        await link.ask(TASK, (await link.ask()).message, TASK)
    assert ["signed" in json.dumps(request) for request in link.server.requests] == [False, True, False]


@pytest.mark.parametrize(
    "tail", [(), ({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},)]
)
async def test_a_stream_that_ends_early_is_retried(tail):
    async with connect([stream(*list(events(CALL))[:-2], *tail), reply(TEXT)], server=SERVER) as link:
        assert (await link.ask()).message.calls == ()
    assert len(link.emitted(AttemptDiscarded)) == 1


async def test_a_reply_at_its_limit_is_marked_and_its_unsigned_thinking_is_not_kept():
    async with connect([reply(THINKING[:2], stop="max_tokens")], server=SERVER) as link:
        answer = await link.ask()
    assert answer.cut_off and answer.message.provider is None


async def test_a_refusal_is_an_error():
    async with connect([reply(stop="refusal")], server=SERVER) as link:
        with pytest.raises(ModelError, match="refused"):
            await link.ask()


async def test_a_whole_message_is_understood():
    message = {**OPENING, "content": [{**CALL[0], "input": {"path": "a"}}], "stop_reason": "tool_use"}
    async with connect([whole(message)], server=SERVER) as link:
        assert (await link.ask()).message.calls[0].arguments == '{"path": "a"}'
