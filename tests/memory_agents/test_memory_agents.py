import json
from contextlib import asynccontextmanager

import pytest

from llmfun.memory_agents.maintenance import needs
from tests.support.model_server import (
    call,
    calls,
    fail,
    say,
    slow,
    system_of,
)
from tests.support.waiting import eventually

DONE = call("taskDone", answer="ok")
MARKS = {"surface": "surfaceMemory for each", "observe": "latest turn taught", "merge": "the same subject"}


def kind_of(body):
    system = system_of(body)
    return next(
        (kind for kind, mark in MARKS.items() if mark in system), "other" if "tend its" in system else "main"
    )


def by_kind(**replies):
    """Each kind's first reply of a run. All else just ends."""
    return lambda body: replies.get(kind_of(body), DONE) if body["messages"][-1]["role"] != "tool" else DONE


def sent(server, kind):
    return [json.dumps(body["messages"]) for body in server.requests if kind_of(body) == kind]


@pytest.fixture
def bench(bench):
    return bench.configure(memoryAgents=True)


@asynccontextmanager
async def interactive(bench, **topics):
    async with bench.app() as app, app.open_session(app.choose_session()) as runner:
        for name, text in topics.items():
            app.memory.write(name, text, "main")
        async with app.memory_agents(runner) as agents:
            yield app, runner, agents


async def talk(runner, agents, turns):
    for _ in range(turns):
        await runner.run_turn("Build it")
        await agents.idle()


async def test_a_surfaced_memory_joins_the_next_turn_once_and_its_score_persists(bench, serve):
    server = serve(by_kind(surface=call("surfaceMemory", topic="build", relevance=0.8)))
    async with interactive(bench, build="Use ninja.") as (_, runner, agents):
        await talk(runner, agents, 3)
    assert [text.count("Use ninja.") for text in sent(server, "main")] == [0, 1, 1]
    async with interactive(bench) as (_, _, agents):
        assert agents.scores() == {"build": 0.8}
        assert agents.transcripts().keys() == {"memory-surface", "memory-observe"}


async def test_observe_has_memory_tools_only_sees_its_writes_and_is_counted(bench, serve):
    server = serve(by_kind(observe=call("writeMemory", topic="style", content="Tabs, always.")))
    async with interactive(bench) as (app, runner, agents):
        await talk(runner, agents, 2)
        assert (app.memory.read("style").author, runner.budget.steps) == ("memory-observe", 4)
    assert "Tabs, always." in sent(server, "observe")[2]
    tools = {
        t["function"]["name"] for body in server.requests if kind_of(body) == "observe" for t in body["tools"]
    }
    assert tools == {"getMemoryTopics", "readMemory", "writeMemory", "taskDone"}


async def test_a_slow_memory_agent_blocks_neither_a_turn_nor_the_exit(bench, serve):
    server = serve(by_kind(observe=slow(1000, DONE)))
    async with interactive(bench) as (_, runner, _):
        await runner.run_turn("One")
        await eventually(lambda: sent(server, "observe"))
        assert (await runner.run_turn("Two")).status == "finished"
    assert len(sent(server, "observe")) == 1


async def test_past_half_of_the_context_the_least_relevant_go(bench, serve):
    scores = {"low": 0.1, "high": 0.9, "middle": 0.5}
    serve(
        by_kind(surface=calls(*(call("surfaceMemory", topic=t, relevance=s) for t, s in scores.items()))),
        window=16_000,
    )
    async with interactive(bench, **dict.fromkeys(scores, "word " * 2000)) as (_, runner, agents):
        await talk(runner, agents, 2)
        assert list(agents.scores()) == ["high", "middle"]


async def test_failed_maintenance_is_put_back_and_rests_before_its_next_run(bench, serve):
    bench.configure(consolidationInterval=2)

    def reply(body):
        return fail(400) if body["messages"][-1]["role"] == "tool" else call("removeMemory", topic="one")

    server, twin, runs = serve(reply), "Run the tests with tox and a fresh database.", []
    for _ in range(4):
        async with interactive(bench, **({} if runs else {"one": twin, "two": twin})) as (app, _, agents):
            await agents.idle()
            runs.append(len(sent(server, "merge")))
            assert app.memory.read("one").text == twin
    assert runs == [0, 2, 2, 2]


async def test_putting_failed_maintenance_back_keeps_what_another_kind_merged(bench, serve):
    bench.configure(consolidationInterval=1)
    twin = "Run the tests with tox and a fresh database. " * 100
    merge = calls(
        call("readMemory", topic="one"),
        call("writeMemory", topic="one", content="Both topics."),
        call("removeMemory", topic="two"),
    )

    def reply(body):
        is_first = body["messages"][-1]["role"] != "tool"
        if kind_of(body) == "merge":
            return merge if is_first else DONE
        return call("removeMemory", topic="one") if is_first else fail(400)

    server = serve(reply)
    async with interactive(bench, one=twin, two=twin) as (app, _, agents):
        await agents.idle()
        assert [(topic.name, topic.text) for topic in app.memory.topics()] == [("one", "Both topics.")]
    assert [kind_of(body) == "merge" for body in server.requests] == [True, True, False, False]


async def test_maintenance_is_chosen_by_the_stores_health(bench):
    async with bench.app() as app:
        app.memory.write("long", "unique " * 1000, "main")
        app.memory.write("short", "Prefer small commits.", "main")
        assert needs(app.memory.topics()) == {"merge": 0, "link": 0, "distil": 0.5}


def test_a_one_shot_run_starts_none(bench, serve):
    server = serve(lambda _: say("ok"))
    bench.run("-p", "Go")
    assert len(server.requests) == 1


async def test_a_surfaced_topic_that_cannot_be_read_does_not_hold_up_the_others(bench, serve):
    both = calls(*(call("surfaceMemory", topic=name, relevance=0.5) for name in ("broken", "build")))
    server = serve(by_kind(surface=both))
    async with interactive(bench, broken="Soon newer.", build="Use ninja.") as (app, runner, agents):
        await talk(runner, agents, 1)
        (app.memory.folder / "broken.md").write_text('<!-- llmfun-memory {"version": 99} -->\nText')
        await talk(runner, agents, 1)
    assert "Use ninja." in sent(server, "main")[1]
