"""The life cycle that every kind of turn shares."""

import asyncio
import threading

import pytest

from llmfun.agent.budget import Budget
from llmfun.agent.turn import Opening
from llmfun.chat import Message, ToolCall
from llmfun.config.sections.agent import AgentConfig
from llmfun.errors import BudgetSpent
from llmfun.events import ToolFinished, TurnStarted
from llmfun.safefs import locked
from tests.support.model_server import call, calls, say
from tests.support.sandboxes import output_of


@pytest.mark.parametrize("failure", [ValueError, asyncio.CancelledError, BudgetSpent])
async def test_however_a_turn_ends_its_edits_are_kept_and_its_calls_answered(bench, failure):
    events = []
    async with bench.runner(events) as runner:
        await runner.workarea.sandbox()
        budget = Budget(AgentConfig(max_time=3)) if failure is BudgetSpent else None
        with pytest.raises(failure):
            async with runner.agent.new_turn().running(Opening("Work"), budget) as turn:
                await turn.settled()
                runner.history.add("reply", Message("assistant", calls=(ToolCall("c1", "slow", "{}"),)))
                await output_of(await runner.workarea.sandbox(), "echo two > a.txt")
                if budget:
                    await asyncio.Event().wait()
                raise failure
        assert [event for event in events if isinstance(event, TurnStarted)] == [TurnStarted(1, "Work")]
        assert [entry.kind for entry in runner.history.entries] == ["task", "reply", "result"]
        assert (runner.changes.changed_paths(), runner.session.meta.read().title) == (("a.txt",), "Work")
        assert (await runner.undo(), runner.changes.changed_paths()) == (1, ())


async def test_a_finished_tool_gives_its_commands_exit_code(bench, serve):
    serve([calls(call("executeCommand", command="exit 3"), call("readFile", path="a.txt")), say("Done")])
    events = []
    async with bench.runner(events) as runner:
        await runner.run_turn("Go")
        await runner.run_command("true")
    finished = [event.to_json() for event in events if isinstance(event, ToolFinished)]
    assert [(event["ok"], event["exitCode"]) for event in finished] == [(True, 3), (True, None), (True, 0)]


@pytest.mark.parametrize("name", ["meta.lock", "workarea/snapshots.lock"])
async def test_the_event_loop_runs_on_while_another_process_holds_a_lock(bench, name):
    def hold(path):
        with locked(path):
            held.set()
            return released.wait(20)  # A frozen loop could never release it.

    held, released = threading.Event(), threading.Event()
    async with bench.runner() as runner:
        holder = asyncio.create_task(asyncio.to_thread(hold, runner.session.folder / name))
        await asyncio.to_thread(held.wait)
        turn = asyncio.create_task(runner.run_command("true"))
        await asyncio.sleep(0.3)
        assert not turn.done()
        released.set()
        assert (await holder, (await turn).exit_code) == (True, 0)


async def test_a_turn_that_is_stopped_as_it_opens_is_still_announced(bench):
    events = []
    async with bench.runner(events) as runner:
        with locked(runner.session.folder / "meta.lock"):
            turn = asyncio.create_task(runner.run_command("true"))
            while not runner.history.entries:
                await asyncio.sleep(0)
            runner.stop()
        assert ((await turn).status, runner.session.meta.read().title) == ("interrupted", "!true")
    assert [event for event in events if isinstance(event, TurnStarted)] == [TurnStarted(1, "!true")]
