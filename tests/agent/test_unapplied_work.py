"""What becomes of unapplied work across runs: conflicts, a failed checkpoint, and other branches."""

import pytest

from llmfun.agent.turn import Opening
from llmfun.errors import StoreError
from llmfun.mcp.toolset import Toolset
from llmfun.tools.commands import execute_command
from tests.support.model_server import call, say
from tests.support.projects import commit, git
from tests.support.sandboxes import output_of


@pytest.fixture
def conflicted(bench):
    bench.run("-p", "!echo agent > a.txt; echo new > b.txt")
    return bench.write({"a.txt": "user\n"})


def test_the_model_hears_of_a_conflict_in_its_first_request_and_resolves_it(conflicted, serve):
    server = serve([call("executeCommand", command="echo both > a.txt"), say("Done")])
    conflicted.run("-p", "Go on")
    first, second = (str(request["messages"]) for request in server.requests)
    assert first.count("- a.txt: both versions") == second.count("- a.txt: both versions") == 1
    conflicted.run("apply")
    assert (conflicted.root / "a.txt").read_text() == "both\n"


def test_a_run_that_leaves_a_conflict_fails_and_no_output_holds_markers(conflicted, serve):
    serve([say("Done"), say("Done")])
    patch, copy = conflicted.folder / "out.patch", conflicted.folder / "copy"
    result = conflicted.events("-p", "Go on", "--patch", patch, expect=1)[-1]
    assert result["status"] == "failed" and "a.txt" in result["error"]
    assert "+new" in patch.read_text() and "<<<" not in patch.read_text()
    piped = conflicted.run("diff")
    assert piped.stdout == patch.read_text() and "--markers" in piped.stderr
    assert "+<<<<<<< agent" in conflicted.run("diff", "--markers").stdout
    assert "markers" in conflicted.run("cp", "a.txt", copy, expect=6).stderr and not copy.exists()
    conflicted.run("-p", "Go on", "--apply", expect=6)
    assert (conflicted.root / "a.txt").read_text() == "user\n"


async def test_the_last_checkpoint_is_taken_after_one_in_the_background_failed(bench, monkeypatch):
    async def full_disk(_occasion):
        monkeypatch.undo()
        raise StoreError("No space left on device.")

    async with bench.runner() as runner:
        async with runner.agent.new_turn().running(Opening("Work")) as turn:
            await turn.settled()
            await output_of(await runner.workarea.sandbox(), "echo two > a.txt")
            monkeypatch.setattr(runner.workarea, "checkpoint", full_disk)
            turn.start_checkpoint()
        assert runner.changes.changed_paths() == ("a.txt",)


def test_coming_back_to_a_branch_brings_its_changes_back(bench):
    commit(bench.root, {"a.txt": "one\n"})
    first = bench.events("-p", "!echo agent > a.txt")[-1]["sessionId"]
    before = bench.run("diff").stdout
    git(bench.root, "switch", "-qc", "other")
    bench.run("-p", "!echo new > b.txt")
    git(bench.root, "switch", "-q", "trunk")
    assert "+agent" in before and bench.run("diff").stdout == before
    assert bench.events("-p", "!true")[-1]["sessionId"] == first
    git(bench.root, "switch", "-q", "other")
    assert "b.txt" in bench.run("diff").stdout


async def test_an_mcp_client_hears_of_a_conflict_once(conflicted):
    async with conflicted.app() as app:
        toolset = Toolset(app, None, new=False)
        texts = [(await toolset.call(execute_command, {"command": "true"})).text for _ in range(2)]
        await toolset.close()
    assert ["- a.txt: both versions" in text for text in texts] == [True, False]
