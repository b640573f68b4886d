import json
from dataclasses import replace

import pytest

from llmfun.chat import Message, ProviderState
from tests.support.history_rules import find_fault
from tests.support.model_server import call, calls, fail, say, stream
from tests.support.remote_models import PICTURE, TASK, asked, chunk, connect, piece, result, saved_and_loaded

REPLY = Message("assistant", "Done.")
AWKWARD = {
    "summary before the task": [Message("user", "Summary."), TASK],
    "two replies in a row": [TASK, REPLY, asked("a"), result("a")],
    "opens with the assistant": [asked("a"), result("a")],
    "ends with the assistant": [TASK, REPLY],
    "only reasoning": [TASK, Message("assistant", reasoning="Hm"), TASK],
    "nudge after a result": [TASK, asked("a"), result("a"), Message("user", "Stop that.")],
    "empty result": [TASK, asked("a"), result("a", "")],
    "ids used again": [TASK, asked("call_0"), result("call_0"), asked("call_0"), result("call_0")],
    "long id": [TASK, asked("x" * 80), result("x" * 80)],
    "odd tool names": [
        TASK,
        asked("a", name="fs.read<|x|>" * 9),
        result("a"),
        asked("b", name=""),
        result("b"),
    ],
    "image in a result": [TASK, asked("a", "b"), result("a", images=(PICTURE,)), result("b"), TASK],
}


def roles(body):
    return [message["role"] for message in body["messages"]]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("history", AWKWARD.values(), ids=AWKWARD)
async def test_awkward_histories_are_accepted(history, strict):
    props = {"default_generation_settings": {"n_ctx": 8192}, "chat_template": "roles must alternate" * strict}
    async with connect([say("Hi")], pages={"/props": props}, strict=strict) as link:
        await link.ask(*history)
    assert link.server.rejections == []


@pytest.mark.parametrize(
    "messages",
    [
        [
            {"role": "user", "content": "a"},
            {"role": "system", "content": "b"},
            {"role": "user", "content": "c"},
        ],
        [{"role": "user", "content": "a"}, {"role": "user", "content": "b"}],
        [{"role": "user", "content": "a"}, {"role": "tool", "content": "b", "tool_call_id": "x"}],
        [
            {"role": "user", "content": "a"},
            {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "user", "content": "b"},
        ],
    ],
)
def test_the_scripted_server_does_reject_malformed_histories(messages):
    assert find_fault({"messages": messages})


async def test_adjacent_user_turns_are_merged_under_one_system_message():
    async with connect([say("Hi")]) as link:
        await link.ask(Message("user", "Summary."), TASK)
    assert link.sent["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Summary.\n\nFix the bug."},
    ]


async def test_a_strict_template_is_learnt_from_one_refusal():
    async with connect([say("One"), say("Two")], strict=True, server={"maxRetries": 0}) as link:
        await link.ask(*AWKWARD["nudge after a result"])
        await link.ask(*AWKWARD["nudge after a result"])
    assert len(link.server.rejections) == 1
    assert roles(link.sent) == ["system", "user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize(
    "text", ["", '{"path":"a', "[1]", '{"n":NaN}', '{"p":"\\ud800"}', "[" * 5000], ids=range(6)
)
async def test_unparsable_arguments_are_replayed_as_an_empty_object(text):
    async with connect([say("Hi")]) as link:
        await link.ask(TASK, asked("a", arguments=text), result("a", "Not JSON.", ok=False))
    assert link.sent["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_an_undecodable_file_name_is_sent_as_valid_text():
    async with connect([say("Hi")]) as link:
        await link.ask(Message("user", "caf\udce9 é"))
    assert link.sent["messages"][1]["content"] == "caf? é"


async def test_a_results_image_follows_the_steps_last_result():
    async with connect([say("Hi")]) as link:
        await link.ask(TASK, asked("a", "b"), result("a", images=(PICTURE,)), result("b"))
    assert roles(link.sent)[-3:] == ["tool", "tool", "user"]
    assert link.sent["messages"][-1]["content"][1]["image_url"] == {"url": "data:image/png;base64,aGVsbG8="}


async def test_the_same_inputs_give_the_same_bytes_and_each_request_extends_the_last():
    steps = [[TASK], [asked("é"), result("é")], [asked("é"), result("é", images=(PICTURE,))], [REPLY, TASK]]

    async def run():
        async with connect(lambda _: say("Hi")) as link:
            for count in range(1, len(steps) + 1):
                await link.ask(*(message for step in steps[:count] for message in step))
        return [visit.content for visit in link.server.visits if visit.method == "POST"]

    bodies = await run()
    assert bodies == await run()
    assert [later.startswith(bodies[at].removesuffix(b"]}")) for at, later in enumerate(bodies[1:])] == [
        True
    ] * 3


async def test_settings_reach_the_body_and_later_layers_win():
    server = {"jsonFields": {"top_p": 0.5, "seed": 1, "stream_options": None}}
    async with connect([say("Hi")], server=server, temp=0, maxTokens=100) as link:
        await link.ask(parameters={"seed": 2}, tools=())
    del link.sent["messages"]
    assert link.sent == {
        "model": "m",
        "stream": True,
        "temperature": 0,
        "max_tokens": 100,
        "top_p": 0.5,
        "seed": 2,
    }


@pytest.mark.parametrize("limit", [0, -1])
async def test_an_unlimited_reply_sends_no_cap(limit):
    async with connect([say("Hi")], maxTokens=limit, server={"type": "deepseek"}) as link:
        await link.ask()
    assert "max_tokens" not in link.sent


@pytest.mark.parametrize(
    ("complaint", "dropped", "added"),
    [
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "max_tokens",
            {"max_completion_tokens"},
        ),
        ("Unsupported value: 'temperature' does not support 0 with this model.", "temperature", set()),
        ('Unknown name "stream_options": Cannot find field.', "stream_options", set()),
        ("parallel_tool_calls: Extra inputs are not permitted", "parallel_tool_calls", set()),
    ],
)
async def test_a_refused_field_is_not_sent_again(complaint, dropped, added):
    async with connect(
        [fail(400, {"error": {"message": complaint}}), say("Hi")], maxTokens=50, temp=0
    ) as link:
        await link.ask(one_call=True)
    first, second = link.server.requests
    assert (first.keys() - second.keys(), second.keys() - first.keys()) == ({dropped}, added)


async def test_deepseek_gets_reasoning_back_on_every_assistant_turn():
    script = [calls(say("", reasoning="Look first."), call("readFile", path="a")), say("Hi")]
    async with connect(script, server={"type": "deepseek"}) as link:
        own = saved_and_loaded((await link.ask()).message)
        foreign = Message(
            "assistant", "Earlier.", "Private.", provider=ProviderState("elsewhere", own.provider.fields)
        )
        await link.ask(TASK, foreign, TASK, own, result(own.calls[0].id))
    turns = [message for message in link.sent["messages"] if message["role"] == "assistant"]
    assert [turn["reasoning_content"] for turn in turns] == ["", "Look first."]


async def test_provider_fields_go_to_no_other_endpoint():
    signed = piece("readFile", "{}", id="a", extra_content={"google": {"thought_signature": "SECRET"}})
    details = [{"type": "reasoning.encrypted", "data": "SECRET"}]
    script = [stream(chunk(reasoning="SECRET", reasoning_details=details), signed, chunk("stop"))]
    async with connect(script) as first, connect([say("Hi")]) as second:
        message = (await first.ask()).message
        await second.ask(TASK, message, result("a"))
    assert "SECRET" in str(message.provider.fields)
    assert b"SECRET" not in second.server.visits[-1].content


@pytest.mark.parametrize("place", [{}, {"index": 1}])
async def test_gemini_gets_its_signature_back_and_a_placeholder_for_foreign_calls(place):
    signature = {"google": {"thought_signature": "abc"}}
    alone = chunk(tool_calls=[{"extra_content": signature, **place}])
    script = [
        stream(piece("readFile", "{}", id="a"), alone, piece("readFile", "{}", id="b"), chunk("stop")),
        say("Hi"),
    ]
    async with connect(script, server={"type": "gemini"}) as link:
        own = saved_and_loaded((await link.ask()).message)
        await link.ask(TASK, asked("z"), result("z"), own, result("a"), result("b"))
    sent = [one.get("extra_content") for turn in link.sent["messages"] for one in turn.get("tool_calls", ())]
    assert sent == [{"google": {"thought_signature": "skip_thought_signature_validator"}}, signature, None]


async def test_openrouter_gets_reasoning_details_back_whole_and_claude_gets_cache_marks():
    block = {"type": "reasoning.text", "index": 0}
    parts = [{**block, "text": "Look "}, {**block, "text": "first."}, {**block, "signature": "sig"}]
    script = [
        stream(
            *(chunk(reasoning=one.get("text"), reasoning_details=[one]) for one in parts),
            chunk("stop", content="Hi"),
        )
    ]
    async with connect(
        [*script, say("Bye")], server={"type": "openRouter"}, modelName="anthropic/claude"
    ) as link:
        await link.ask(TASK, saved_and_loaded((await link.ask()).message), TASK)
    assert link.sent["messages"][2]["reasoning_details"] == [
        {**block, "text": "Look first.", "signature": "sig"}
    ]
    assert ["cache_control" in str(message) for message in link.sent["messages"]] == [
        True,
        False,
        False,
        True,
    ]


async def test_llama_cpp_is_made_to_call_a_tool_and_gets_its_thinking_options():
    server = {"type": "llamaCpp"}
    async with connect([call("readFile")], server=server, reasoningBudget=64, preserveThinking=True) as link:
        await link.ask(one_call=True)
    assert (link.sent["tool_choice"], link.sent["parallel_tool_calls"]) == ("required", False)
    assert link.sent["thinking_budget_tokens"] == 64
    assert link.sent["chat_template_kwargs"] == {"preserve_thinking": True}


@pytest.mark.parametrize(
    ("written", "finish", "arguments"),
    [
        ('{\n "name": "readFile",\n "arguments": {"path": "b"}\n}\n', "stop", '{"path": "b"}'),
        ('{"name": "readFile", "arguments": {"path": "b', "length", '{"path": "b'),
    ],
)
async def test_a_template_without_tools_gets_them_as_text_and_a_schema(written, finish, arguments):
    props = {"default_generation_settings": {"n_ctx": 4096}, "chat_template_caps": {"supports_tools": False}}
    async with connect([say(written, finish=finish)], pages={"/props": props}) as link:
        message = (await link.ask(TASK, asked("a"), result("a"))).message
    assert [(one.name, one.arguments) for one in message.calls] == [("readFile", arguments)]
    assert (message.content, link.events) == ("", [])
    system, _, past_call, past_result = link.sent["messages"]
    assert "readFile(path): Reads a file." in system["content"]
    assert json.loads(past_call["content"]) == {"name": "readFile", "arguments": {"path": "a"}}
    assert past_result == {"role": "user", "content": "Result:\ncontents"}
    assert "response_format" in link.sent and "tools" not in link.sent


async def test_ollama_gets_a_note_in_place_of_a_gif():
    task = replace(TASK, images=(replace(PICTURE, media_type="image/gif"), PICTURE))
    async with connect(
        lambda _: say("Hi"), pages={"/api/generate": {}, "/api/show": {}}, server={"type": "ollama"}
    ) as link:
        await link.ask(task)
    text, image = link.sent["messages"][1]["content"]
    assert "image/gif was left out" in text["text"]
    assert image["image_url"]["url"].startswith("data:image/png")
