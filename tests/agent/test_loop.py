import asyncio
import json
import threading

import pytest

from llmfun import events as ev
from llmfun.agent.context import overview
from tests.support.model_server import (
    call,
    calls,
    cut_stream,
    fail,
    results_of,
    say,
    slow,
    system_of,
    tool_names,
)
from tests.support.waiting import eventually

WRITE = call("writeFile", path="b.txt", content="two\n")
READ = call("readFile", path="a.txt")


async def test_changed_files_come_from_the_disk_not_from_the_answer(bench, serve):
    serve([call("executeCommand", command="echo x > made.txt"), say("I changed a.txt")])
    result = await bench.turn()
    assert (result.status, result.answer, result.changed_files) == (
        "finished",
        "I changed a.txt",
        ("made.txt",),
    )
    assert not (bench.root / "made.txt").exists()


async def test_calls_of_one_reply_run_in_order(bench, serve):
    edit = call("searchAndReplace", path="b.txt", search="two", replace="three")
    serve([calls(WRITE, edit, call("taskDone", answer="ok"))])
    async with bench.runner() as runner:
        await runner.run_turn("Do it")
        assert runner.changes.read("b.txt") == b"three\n"


async def test_giving_up_fails_the_turn(bench, serve):
    serve([call("taskDone", answer="No way.", success=False)])
    result = await bench.turn()
    assert (result.status, result.exit_code, result.answer) == ("failed", 1, "No way.")


async def test_a_red_verify_is_fed_back_until_it_is_green(bench, serve):
    bench.configure(agent={"verify": "cat b.txt"})
    server = serve([say("Done"), WRITE, say("Now it is")])
    result = await bench.turn()
    assert (result.exit_code, result.verify.passed) == (0, True)
    assert "No such file" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("check", ["exit 7", "sh -c 'exit 7'\ntrue\n", "false\nexit $(($? + 6))"])
async def test_the_run_is_never_green_while_verify_is_red(bench, serve, check):
    bench.configure(agent={"verify": check})
    server = serve(lambda _: call("taskDone", answer="It works"))
    result = await bench.turn()
    assert (result.exit_code, result.verify.exit_code, len(server.requests)) == (1, 7, 3)


@pytest.mark.parametrize("limit", [{"maxSteps": 1}, {"maxTokens": 10}])
async def test_a_spent_budget_keeps_the_work(bench, serve, limit):
    bench.configure(agent=limit)
    serve([WRITE, say("never")])
    result = await bench.turn()
    assert (result.status, result.exit_code, result.changed_files) == ("budget", 5, ("b.txt",))


async def test_the_time_budget_stops_a_silent_model(bench, serve):
    bench.configure(agent={"maxTime": 0.3})
    serve([slow(100, say("never"))])
    assert "--max-time" in (await bench.turn()).error


async def test_stopping_answers_every_open_call_and_keeps_the_edits(bench, serve):
    hang = call("executeCommand", command="touch early; echo ready; sleep 100")
    server = serve([calls(hang, WRITE), say("Resumed")])
    events = []
    async with bench.runner(events) as runner:
        running = asyncio.create_task(runner.run_turn("Do it"))
        await eventually(lambda: any(isinstance(event, ev.ToolOutput) for event in events))
        runner.stop()
        result = await running
        assert (result.status, result.exit_code, result.changed_files) == ("interrupted", 130, ("early",))
        assert (await runner.run_turn(None)).answer == "Resumed"
    results = results_of(server.requests[-1])
    assert ["interrupted" in text for text in results] == [True, True]


async def test_a_discarded_attempt_gets_its_own_line_and_the_system_prompt_none(bench, serve):
    serve([cut_stream(say("half")), fail(503), say("whole")])
    async with bench.runner() as runner:
        assert (await runner.run_turn("Do it")).exit_code == 0
        stored = runner.session.history_path.read_text()
    lines = [json.loads(line) for line in stored.splitlines()]
    assert [line["type"] for line in lines] == ["entry", "discarded", "discarded", "entry"]
    assert lines[1]["text"] == "half"
    assert "coding agent" not in stored


async def test_each_request_extends_the_one_before_across_a_resume(bench, serve):
    server = serve([READ, WRITE, say("One"), READ, say("Two")])
    await bench.turn()
    await bench.turn("Again")
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        assert later["tools"] == earlier["tools"]
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


async def test_undo_rewinds_files_and_conversation_one_turn_at_a_time(bench, serve):
    server = serve([WRITE, say("One"), call("executeCommand", command="rm a.txt"), say("Two"), say("Three")])
    async with bench.runner() as runner:
        await runner.run_turn("First")
        await runner.run_turn("Second")
        await runner.undo()
        assert runner.changes.changed_paths() == ("b.txt",)
    async with bench.runner() as runner:
        await runner.undo()
        assert (await runner.run_turn("Third")).changed_files == ()
        assert runner.history.turn == 3
    assert [message["content"] for message in server.requests[-1]["messages"][1:]] == ["Third"]


async def test_a_small_window_gets_five_tools_and_the_file_list(bench, serve):
    server = serve([call("taskDone", answer="Nothing to do")], window=8192)
    await bench.turn()
    [request] = server.requests
    names = set(tool_names(request))
    assert names == {"readFile", "writeFile", "searchAndReplace", "executeCommand", "taskDone"}
    assert "a.txt" in system_of(request)


async def test_a_small_models_file_list_is_not_made_on_the_event_loop(bench, serve, monkeypatch):
    threads, list_files = [], overview.list_files
    monkeypatch.setattr(
        overview,
        "list_files",
        lambda *given, **more: threads.append(threading.current_thread()) or list_files(*given, **more),
    )
    serve([WRITE, call("taskDone", answer="Done.")], window=4096)
    await bench.turn()
    assert threads and threading.current_thread() not in threads


async def test_passed_variables_are_masked_in_the_transcript(bench, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "canary-value")
    bench.configure(sandboxConfig={"passEnv": ["TOKEN"]})
    server = serve([call("executeCommand", command="echo $TOKEN > t"), call("readFile", path="t"), say("ok")])
    await bench.turn()
    assert "[masked:TOKEN]" in server.last_messages[-1]
    assert "canary-value" not in json.dumps(server.requests)


async def test_a_stop_during_the_last_checkpoint_loses_no_edit(bench, serve):
    serve([calls(WRITE, call("taskDone", answer="No way.", success=False))])
    async with bench.runner() as runner:
        checkpoint = runner.workarea.checkpoint

        async def stop_first(occasion="step"):
            runner.stop()
            await checkpoint(occasion)

        runner.workarea.checkpoint = stop_first
        result = await runner.run_turn("Do it")
    assert (result.status, result.changed_files) == ("interrupted", ("b.txt",))
