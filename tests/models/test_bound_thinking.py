"""Signed thinking goes back for as long as the server takes it, and one conversation's loss is no other's."""

import json
import random

import pytest

from llmfun.chat import Message, ToolSchema
from llmfun.errors import ModelError
from llmfun.models.remote.dialect import claude_version
from tests.support.claude import Claude, refusal, thoughts
from tests.support.model_server import say, stream
from tests.support.remote_models import READ_FILE, TASK, chunk, connect, saved_and_loaded

SERVER = {"type": "anthropic"}
BOUND = "claude-fable-5-1"
MORE_TOOLS = (READ_FILE, ToolSchema("grep", "Searches.", {"type": "object"}))


async def go_on(link, history, **options):
    """Adds a reply, as a chat session would store and load it, and the user's next message."""
    message = (await link.ask(*history, **options)).message
    history += [saved_and_loaded(message), TASK]
    return thoughts(link.sent)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("claude-opus-5-20260901", (5, 0)),
        ("claude-3-7-sonnet-20250219", (3, 7)),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", (4, 5)),
        ("claude-opus-4@20250514", (4, 0)),
        ("anthropic/claude-sonnet-5.5:nitro", (5, 5)),
        ("~anthropic/claude-opus-latest", (99, 0)),
        ("gpt-5.1", None),
    ],
)
def test_claudes_version_is_read_from_any_hosts_name_for_it(name, version):
    assert claude_version(name) == version


async def test_a_change_of_tools_costs_only_the_older_thinking_of_that_conversation():
    async with connect(claude := Claude(), server=SERVER, modelName=BOUND) as link:
        changed, other = [TASK], [Message("user", "Another task.")]
        await go_on(link, changed)
        await go_on(link, other)
        assert await go_on(link, changed) == ["1"]
        assert await go_on(link, changed, tools=MORE_TOOLS) == []
        assert await go_on(link, changed, tools=MORE_TOOLS) == ["4"]
        assert await go_on(link, other) == ["2"]
    assert claude.refusals == []


async def test_an_edited_message_keeps_the_thinking_before_it():
    async with connect(claude := Claude(), server=SERVER, modelName=BOUND) as link:
        history = [TASK]
        for _ in range(3):
            await go_on(link, history)
        history[4] = Message("user", "Shortened.")
        assert await go_on(link, history) == ["1", "2"]
        assert await go_on(link, history) == ["1", "2", "4"]
    assert claude.refusals == []


@pytest.mark.parametrize("seed", range(5))
async def test_no_run_of_edits_and_undos_is_ever_refused(seed):
    chance = random.Random(seed)
    async with connect(claude := Claude(), server=SERVER, modelName=BOUND) as link:
        history, tools = [TASK], MORE_TOOLS
        for _ in range(25):
            await go_on(link, history, tools=tools)
            newest = history[-2].reasoning
            assert (await go_on(link, history, tools=tools))[-1] == newest
            at = chance.randrange(0, len(history), 2)
            match chance.choice(("tools", "edit", "undo", "evict")):
                case "tools":
                    tools = MORE_TOOLS[: 3 - len(tools)]
                case "edit":
                    history[at] = Message("user", "Edited.") if history[at] == TASK else TASK
                case "undo":
                    del history[at + 1 :]
                case "evict":
                    del history[:at]
    assert claude.refusals == []


async def test_binding_under_an_unknown_name_is_learnt_from_one_refusal():
    async with connect(claude := Claude(), server=SERVER, modelName="house-model") as link:
        history = [TASK]
        await go_on(link, history)
        sent = [await go_on(link, history, tools=tools) for tools in (MORE_TOOLS, MORE_TOOLS, (READ_FILE,))]
    assert (sent, len(claude.refusals)) == ([[], ["2"], []], 1)


@pytest.mark.parametrize("name", [BOUND, "claude-sonnet-4-6"])
async def test_thinking_that_another_account_signed_is_dropped_once_and_for_good(name):
    async with connect(claude := Claude(), server=SERVER, modelName=name) as link:
        moved, other = [TASK], [Message("user", "Another task.")]
        await go_on(link, moved)
        await go_on(link, other)
        del claude.signed["1"]
        sent = [await go_on(link, history) for history in (moved, moved, moved, other)]
    assert (sent, len(claude.refusals)) == ([[], ["3"], ["3", "4"], ["2"]], 1)


async def test_a_refusal_that_dropping_thinking_does_not_cure_is_an_error():
    async with connect(lambda _: refusal("Invalid `signature` in `thinking` block"), server=SERVER) as link:
        with pytest.raises(ModelError, match="signature"):
            await link.ask()
    assert len(link.server.requests) == 2


async def test_claude_under_an_openrouter_alias_has_cache_marks_and_bound_thinking():
    details = [{"type": "reasoning.text", "text": "Hm", "signature": "signed"}]
    script = [stream(chunk("stop", content="Hi", reasoning_details=details)), say("Same"), say("Changed")]
    name = "~anthropic/claude-opus-latest"
    async with connect(script, server={"type": "openRouter"}, modelName=name) as link:
        history = (TASK, (await link.ask()).message, TASK)
        await link.ask(*history)
        await link.ask(*history, tools=MORE_TOOLS)
    assert ["signed" in json.dumps(body) for body in link.server.requests] == [False, True, False]
    assert json.dumps(link.sent).count("cache_control") == 2
