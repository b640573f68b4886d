import asyncio
import json
import threading

import pytest

from llmfun import events as ev
from llmfun.agent.context import overview
from llmfun.chat import Image
from tests.support.model_server import (
    call,
    calls,
    cut_stream,
    fail,
    raw_call,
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


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (raw_call("writeFile", '{"path": "b.txt", "content": "tw'), "not valid JSON"),
        (raw_call("writeFile", "[1]"), "must be a JSON object"),
        (raw_call("writeFile", ""), "path: Field required"),
        (call("writeFile", path="b.txt", content="x", mode="w"), "writeFile(path, content)"),
        (call("wirteFile", path="b.txt", content="x"), "Did you mean writeFile(path, content)?"),
        (raw_call("writeFile", '{"path": "b.txt", "content": "x"}', finish="length"), "output limit"),
    ],
)
async def test_a_malformed_call_runs_nothing_and_is_told_why(bench, serve, bad, told):
    server = serve([bad, say("Sorry")])
    assert (await bench.turn()).changed_files == ()
    assert told in server.last_messages[-1]


async def test_three_rounds_that_run_nothing_end_the_turn(bench, serve):
    server = serve(
        [say(""), call("nope"), READ, say(""), call("nope"), say("", reasoning="hm"), say("never")]
    )
    result = await bench.turn()
    assert (result.exit_code, len(server.requests)) == (1, 6)
    assert "ran nothing" in result.error


async def test_a_repeated_call_is_nudged_and_then_stopped(bench, serve):
    server = serve(lambda _: READ)
    result = await bench.turn()
    assert (result.status, len(server.requests)) == ("failed", 5)
    assert "already made that call" in server.last_messages[-1]


async def test_the_same_call_with_a_new_result_is_no_repeat(bench, serve):
    serve([*[call("executeCommand", command="echo x >> n; wc -l n")] * 7, say("Done")])
    assert (await bench.turn()).status == "finished"


async def test_a_call_written_as_text_is_asked_for_again_once(bench, serve):
    serve([say("<function=readFile>"), say('<tool_call>{"name": "readFile", "arguments": {}}')])
    result = await bench.turn()
    assert result.exit_code == 3
    assert "--jinja" in result.error


async def test_an_answer_that_quotes_json_is_an_answer(bench, serve):
    serve([say('The manifest:\n```json\n{"name": "left_pad"}\n```')])
    assert (await bench.turn()).status == "finished"


async def test_require_task_done_nudges_three_times(bench, serve):
    bench.configure(agent={"requireTaskDone": True})
    server = serve(lambda _: say("All done"))
    assert (await bench.turn()).status == "failed"
    assert len(server.requests) == 4
    assert "last reminder" in server.last_messages[-1]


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


async def test_a_small_models_claim_of_an_edit_that_is_not_on_disk_is_sent_back(bench, serve):
    claim = call("taskDone", answer="I have fixed the bug.")
    serve([claim, WRITE, claim, claim, claim, claim], window=4096)
    assert (await bench.turn()).changed_files == ("b.txt",)
    assert "no file changed" in (await bench.turn("Fix the other one")).error


async def test_passed_variables_are_masked_in_the_transcript(bench, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "canary-value")
    bench.configure(sandboxConfig={"passEnv": ["TOKEN"]})
    server = serve([call("executeCommand", command="echo $TOKEN > t"), call("readFile", path="t"), say("ok")])
    await bench.turn()
    assert "[masked:TOKEN]" in server.last_messages[-1]
    assert "canary-value" not in json.dumps(server.requests)


async def test_the_model_cannot_finish_in_the_reply_whose_edit_failed(bench, serve):
    miss = call("searchAndReplace", path="a.txt", search="absent", replace="x")
    server = serve([calls(miss, call("taskDone", answer="Fixed")), say("It did not work")])
    assert (await bench.turn()).answer == "It did not work"
    assert "earlier call in this reply failed" in server.last_messages[-1]


async def test_a_small_model_may_claim_the_edit_that_it_made_before_it_was_told_to_go_on(bench, serve):
    serve([WRITE, fail(401), call("taskDone", answer="I have fixed the bug.")], window=4096)
    await bench.turn()
    assert (await bench.turn(None)).status == "finished"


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


def blind(script):
    replies = iter(script)
    refusal = fail(400, {"error": {"message": "image input is not supported"}})
    return lambda body: refusal if "image_url" in json.dumps(body["messages"]) else next(replies)


async def test_a_refused_attachment_fails_its_own_turn_and_no_later_one(bench, serve):
    serve(blind([say("Words only")]))
    async with bench.runner() as runner:
        assert "visionModel" in (await runner.run_turn("Look", [Image("image/png", "AAAA")])).error
    assert (await bench.turn()).answer == "Words only"


async def test_the_model_is_told_when_an_image_that_it_loaded_is_refused(bench, serve):
    bench.write({"a.png": b"\x89PNG"})
    server = serve(blind([call("listToolTags", tag="vision"), call("loadImageApi", path="a.png"), say("Oh")]))
    assert (await bench.turn()).answer == "Oh"
    assert "image was left out" in server.last_messages[-1]


async def test_a_long_guide_in_another_script_is_cut_to_the_same_size(bench, serve):
    bench.write({"AGENTS.md": "規則" * 20_000})
    server = serve([say("Read")], window=4096)
    await bench.turn("Do it")
    assert 0 < system_of(server.requests[0]).count("規則") <= 60
