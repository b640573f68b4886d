"""A model that goes astray is told why, and stopped if it goes on."""

import pytest

from llmfun.agent.guards import blindly_written
from llmfun.chat import Entry, Message, ToolCall
from tests.support.model_server import call, calls, fail, raw_call, say

WRITE = call("writeFile", path="b.txt", content="two\n")
READ = call("readFile", path="a.txt")


async def test_replies_that_are_all_cut_off_end_with_advice_on_the_limit(bench, serve):
    serve([say("Let me think", finish="length")] * 3)
    async with bench.runner() as runner:
        assert "raise the model's maxTokens" in (await runner.run_turn("Go")).error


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


async def test_a_small_models_claim_of_an_edit_that_is_not_on_disk_is_sent_back(bench, serve):
    claim = call("taskDone", answer="I have fixed the bug.")
    serve([claim, WRITE, claim, claim, claim, claim], window=4096)
    assert (await bench.turn()).changed_files == ("b.txt",)
    assert "no file changed" in (await bench.turn("Fix the other one")).error


async def test_a_small_model_may_claim_the_edit_that_it_made_before_it_was_told_to_go_on(bench, serve):
    serve([WRITE, fail(401), call("taskDone", answer="I have fixed the bug.")], window=4096)
    await bench.turn()
    assert (await bench.turn(None)).status == "finished"


async def test_the_model_cannot_finish_in_the_reply_whose_edit_failed(bench, serve):
    miss = call("searchAndReplace", path="a.txt", search="absent", replace="x")
    server = serve([calls(miss, call("taskDone", answer="Fixed")), say("It did not work")])
    assert (await bench.turn()).answer == "It did not work"
    assert "earlier call in this reply failed" in server.last_messages[-1]


@pytest.mark.parametrize("order", [1, -1])
async def test_the_model_cannot_finish_in_the_reply_whose_test_failed(bench, serve, order):
    pairs = (
        [call("executeCommand", command=line), call("taskDone", answer=line)] for line in ("false", "true")
    )
    serve([calls(*pair[::order]) for pair in pairs])
    async with bench.runner() as runner:
        assert (await runner.run_turn("Do it")).answer == "true"


def test_the_guard_against_blind_writes_counts_a_read_under_any_name():
    write, read = ToolCall("2", "writeFile", '{"path": "a"}'), ToolCall("1", "Read", '{"file_path": "./a"}')
    entries = [
        Entry(1, 1, "reply", Message("assistant", calls=(read,))),
        Entry(2, 1, "result", Message("tool", call_id="1")),
    ]
    assert blindly_written(write, [], lambda _: b"x") == "a"
    assert blindly_written(write, entries, lambda _: b"x") is None


def test_the_guard_against_blind_writes_survives_deeply_nested_arguments():
    assert blindly_written(ToolCall("1", "writeFile", "[" * 100_000), [], {"a": b"x"}.get) is None
