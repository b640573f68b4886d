"""Interrupted runs keep their work, and go on at their unfinished nodes."""

import asyncio

import pytest

from llmfun.errors import UsageError
from llmfun.pipeline.run import run_pipeline
from tests.support.casts import pool_of
from tests.support.model_server import call, fail, say
from tests.support.scripts import write

TWO_AGENTS = "nodes: [{id: a, role: default, prompt: <a>}, {id: b, role: default, prompt: <b>, needs: a}]"
THEN_ASK = "nodes: [{id: tests, run: grep one a.txt}, {id: ok, ask: 'Go on?', needs: tests}]"


async def test_a_stopped_run_resumes_and_one_undo_takes_all_of_it_back(project, define, cast):
    define(TWO_AGENTS)
    half = call("writeFile", path="half.txt", content="half")
    cast.play(a=[write("a.txt", "two\n")], b=[half, cast.hold("b"), write("rest.txt", "rest")])
    async with project.runner() as runner:
        running = asyncio.create_task(run_pipeline(runner, pool_of(runner), "flow", "the task"))
        assert await asyncio.to_thread(cast.held["b"].wait, 120)
        runner.stop()
        stopped = await running
        assert (stopped.exit_code, stopped.changed_files) == (130, ("a.txt", "half.txt"))
        assert "## b: unfinished" in runner.history.context[-1].message.content
    async with project.runner() as runner:
        resumed = await run_pipeline(runner, pool_of(runner), "flow", "the task")
        assert (resumed.exit_code, resumed.changed_files) == (0, ("a.txt", "half.txt", "rest.txt"))
        assert len(cast.requests["a"]) == 1
        assert "You were interrupted" in cast.told("b") and "half.txt" in str(cast.requests["b"][-1])
        await runner.undo()
        assert (runner.changes.changed_paths(), runner.history.context) == ((), [])


@pytest.mark.parametrize("reason", ["another task", "restart", "undo", "edited pipeline"])
async def test_a_run_starts_over_after(project, define, cast, run, reason):
    define(TWO_AGENTS)
    cast.play(a=[say("first"), say("second")], b=[fail(401), say("b")])
    assert (await run()).exit_code == 3
    if reason == "undo":
        async with project.runner() as runner:
            await runner.undo()
    if reason == "edited pipeline":
        define(TWO_AGENTS.replace("<b>", "<b> Be brief."))
    result = await run(task="other" if reason == "another task" else "the task", restart=reason == "restart")
    assert result.exit_code == 0 and "second" in cast.told("b")
    assert "first" not in str(cast.requests["a"][-1]["messages"][1:])


async def test_a_gate_judges_again_if_the_files_changed_meanwhile(project, define, run):
    define(THEN_ASK)
    assert "## tests: passed" in (await run()).answer
    project.write({"a.txt": "broken\n"})
    assert "## tests: failed" in (await run()).answer


async def test_a_run_that_ended_cannot_resume(define, run):
    define("nodes: [{id: a, run: 'false'}]")
    await run()
    with pytest.raises(UsageError, match="no run to resume"):
        await run(task=None)


async def test_running_out_of_time_stops_agents_and_commands_alike(project, define, cast, run):
    project.configure(agent={"maxTime": 0.5})
    define("nodes: [{id: a, role: default, prompt: <a>}, {id: b, run: sleep 200}]")
    cast.play(a=[cast.hold("a")])
    result = await run()
    assert (result.exit_code, result.answer.count("unfinished")) == (5, 2)


async def test_a_name_that_is_not_utf8_survives_in_the_record(define, cast, run):
    define("nodes: [{id: a, role: default, prompt: <a>}, {id: ok, ask: 'Go on?', needs: a}]")
    cast.play(a=[say("I wrote caf\udce9.txt")])
    await run()
    assert "I wrote caf" in (await run(task=None)).answer


async def test_a_stop_counts_from_the_moment_that_a_run_is_asked_for(project, define):
    define("nodes: [{id: a, run: 'echo two > a.txt'}]")
    async with project.runner() as runner:
        asyncio.get_running_loop().call_soon(runner.stop)
        result = await run_pipeline(runner, pool_of(runner), "flow", "the task")
    assert (result.status, result.changed_files) == ("interrupted", ())
