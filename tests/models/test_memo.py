"""What is kept from a conversation's earlier requests never changes what the next one sends."""

import json
import random
from dataclasses import replace

import pytest

from llmfun.chat import Message
from llmfun.models.memo import Memo
from llmfun.models.remote import anthropic_messages, chat_completions, openai_responses
from tests.support.claude import Claude
from tests.support.model_server import say, whole
from tests.support.remote_models import PICTURE, READ_FILE, TASK, asked, connect, result

RESPONSE = whole({"object": "response", "output": [], "status": "completed"})
PROTOCOLS = {
    "chat": (lambda: lambda _: say("Yes."), {}, "m"),
    "strict": (lambda: lambda _: say("Yes."), {}, "devstral"),
    "responses": (lambda: lambda _: RESPONSE, {"type": "openAiResponses"}, "gpt-5.1"),
    "anthropic": (Claude, {"type": "anthropic"}, "claude-fable-5-1"),
}


def changed(history, reply, chance):
    """Returns the history after a step, a nudge, an edit or an undo."""
    at, call_id = chance.randrange(len(history)), f"call-{chance.randrange(4)}"
    seen = result(call_id, chance.choice(["", "é\ud800"]), images=(PICTURE,) * (chance.random() < 0.1))
    steps = [[*history, asked(call_id, arguments=chance.choice(["{}", "{"])), seen]] * 4
    edited = [*history[:at], replace(history[at], content="Shortened."), *history[at + 1 :]]
    undone = history[: max(n for n in range(at + 1) if history[n].role == "user") + 1]
    others = [[*history, reply, TASK], [*history, reply], [*history, Message("user", "Go on.")]]
    return chance.choice([*steps, *others * 2, edited, undone])


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_request_is_the_same_as_one_that_is_made_from_nothing(protocol, monkeypatch):
    script, server, name = PROTOCOLS[protocol]
    chance, memo, history, longest = random.Random(3), Memo(), [TASK], 0
    async with connect(script(), server=server, modelName=name) as link:
        for _ in range(60):
            tools = (READ_FILE,) * (chance.random() < 0.95)
            reply = (await link.ask(*history, tools=tools, memo=memo)).message
            kept, longest = link.server.visits[-1].content, max(longest, len(history))
            with monkeypatch.context() as patch:
                for module in (anthropic_messages, chat_completions, openai_responses):
                    patch.setattr(
                        module, "rendered", lambda history, _, render, *rest: render(history, *rest)
                    )
                await link.ask(*history, tools=tools)
            assert kept == link.server.visits[-1].content
            history = changed(history, reply, chance)
    assert longest > 20


async def test_a_step_encodes_only_the_last_messages(monkeypatch):
    memo, history, sizes = Memo(), [TASK], []
    dumps = json.dumps
    async with connect(lambda _: say("Yes.")) as link:
        for number in range(50):
            await link.ask(*history, memo=memo)
            history += [asked(f"call{number}"), result(f"call{number}", "word " * 200)]
        monkeypatch.setattr(json, "dumps", lambda *a, **k: sizes.append(len(text := dumps(*a, **k))) or text)
        await link.ask(*history, memo=memo)
    assert len(link.server.visits[-1].content) > 50_000
    assert sum(sizes) < 10_000


async def test_a_nudge_that_takes_the_place_of_a_reply_joins_the_result_before_it():
    memo, steps = Memo(), [[asked(name), result(name)] for name in "abc"]
    async with connect(Claude(), server={"type": "anthropic"}) as link:
        await link.ask(TASK, *steps[0], *steps[1], *steps[2], memo=memo)
        await link.ask(TASK, *steps[0], TASK, *steps[1], *steps[2], memo=memo)
    assert [turn["role"] for turn in link.sent["messages"]] == ["user", *["assistant", "user"] * 3]
