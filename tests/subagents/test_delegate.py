"""Subagents: fresh contexts, their own workareas, merges, limits and stopping."""

import asyncio

from llmfun.changes.changeset import ChangeSet
from llmfun.errors import SandboxError
from llmfun.events import AgentChanged, FilesChanged
from llmfun.workarea.base import Workarea
from tests.support.model_server import call, calls, fail, say, system_of
from tests.support.projects import commit
from tests.support.scripts import delegating, together, write

LINES = "".join(f"line {number}\n" for number in range(9))


async def test_edits_to_one_file_merge_and_one_undo_takes_them_back(project, cast):
    reveal, hand_out = delegating("<top>", {"task": "<end>"}, {"task": "<look>", "readOnly": True})
    top, end, look = together(
        write("b.txt", LINES.replace("line 0", "top")),
        write("b.txt", LINES.replace("line 8", "end")),
        write("scratch.txt", "x"),
    )
    unsaved = calls(call("writeFile", path="b.txt", content=LINES), hand_out)
    cast.play(
        main=[reveal, unsaved, call("readFile", path="b.txt"), say("ok")], top=[top], end=[end], look=[look]
    )
    async with project.runner(events := []) as runner:
        result = await runner.run_turn("zebra crossing")
        assert (result.exit_code, result.changed_files) == (0, ("b.txt",))
        assert runner.changes.read("b.txt").decode() == LINES.replace("line 0", "top").replace(
            "line 8", "end"
        )
        assert runner.budget.steps == 7
        await runner.undo()
        assert runner.changes.changed_paths() == ()
    assert "delegate" not in cast.tools("main") and "zebra" not in str(cast.requests["top"])
    assert "## subagent-2: finished\nChanged: b.txt.\nwrote b.txt" in cast.told("main", 2)
    assert "top" in cast.told("main") and "end" in cast.told("main")
    states = [e.state for e in events if isinstance(e, AgentChanged) and e.agent == "subagent-1"]
    assert states == ["waiting", "running", "finished"]
    assert {event.agent for event in events if isinstance(event, FilesChanged)} == {"main"}


async def test_conflicts_and_failures_are_reported_to_the_parent(project, cast):
    first, second = together(write("a.txt", "from a\n"), write("a.txt", "from b\n"))
    resolve = [call("readFile", path="a.txt"), write("a.txt", "both\n")]
    cast.play(main=[*delegating("<a>", "<b>", "<c>"), *resolve], a=[first], b=[second], c=[fail(401)])
    events = []
    async with project.runner(events) as runner:
        assert (await runner.run_turn("go")).exit_code == 0
        assert runner.changes.diff().conflicts == {}
    failures = [each.detail for each in events if isinstance(each, AgentChanged) and each.state == "failed"]
    assert "merge conflicts in a.txt" in failures
    assert "Merge conflicts in a.txt" in cast.told("main", 2)
    assert "## subagent-3: needs attention" in cast.told("main", 2) and "401" in cast.told("main", 2)
    assert all(text in cast.told("main", 3) for text in ("<<<<<<<", "from a", "from b"))


async def test_depth_and_count_are_bounded_and_nesting_cannot_starve_the_pool(project, cast):
    project.configure(subagents={"maxParallel": 1, "maxPerTurn": 2})
    cast.play(
        main=[*delegating("<child>"), call("delegate", tasks=["<extra>"]), say("ok")],
        child=[*delegating("<grandchild>"), say("ok")],
        grandchild=[call("delegate", tasks=["<deeper>"]), write("deep.txt", "deep")],
    )
    async with project.runner() as runner:
        assert (await runner.run_turn("go")).changed_files == ("deep.txt",)
    assert "There is no tool named 'delegate'" in cast.told("grandchild")
    assert "may delegate 2 tasks" in cast.told("main") and len(cast.requests["main"]) == 4


async def test_in_place_a_subagents_first_checkpoint_has_its_new_file(project, cast, monkeypatch):
    found, capture = [], ChangeSet.capture_as_head

    def watched(changes):
        capture(changes)
        found.append(changes.read("new.txt") == b"new" or not (project.root / "new.txt").exists())

    monkeypatch.setattr(ChangeSet, "capture_as_head", watched)
    project.configure(sandboxConfig={"inPlace": True})
    cast.play(main=delegating("<a>"), a=[call("writeFile", path="new.txt", content="new"), say("ok")])
    async with project.runner() as runner:
        assert (await runner.run_turn("go")).changed_files == ("new.txt",)
    assert set(found) == {True}


async def test_a_subagent_spends_the_budget_of_its_parent(project, cast):
    project.configure(agent={"maxSteps": 3})
    cast.play(main=delegating("<a>"), a=[call("writeFile", path="b.txt", content="b")])
    async with project.runner() as runner:
        result = await runner.run_turn("go")
    assert (result.exit_code, result.changed_files) == (5, ("b.txt",))


async def test_stopping_the_parent_stops_them_all_and_keeps_their_work(project, cast):
    project.configure(subagents={"maxParallel": 1})
    busy = call("executeCommand", command="echo half > half.txt; echo started; sleep 200")
    cast.play(main=delegating("<child>", "<queued>"), child=delegating("<grandchild>"), grandchild=[busy])
    async with project.app(events := []) as app, app.open_session(app.choose_session()) as runner:
        app.bus.subscribe(lambda event: event.type == "tool_output" and runner.stop())
        result = await asyncio.wait_for(runner.run_turn("go"), 150)
        assert (result.exit_code, result.changed_files) == (130, ("half.txt",))
        assert list((runner.changes.state_dir / "forks").iterdir()) == []
    ends = {event.agent: event.detail for event in events if isinstance(event, AgentChanged)}
    assert list(ends.values()) == ["stopped"] * 3 and len(cast.requests["main"]) == 2


async def test_subagents_follow_a_switch_of_model(project, cast):
    cast.play(main=[*delegating("<a>"), say("ok")], a=[say("done")])
    async with project.app() as app, app.open_session(app.choose_session()) as runner:
        runner.agent.switch_model(app.model("another"))
        await runner.run_turn("go")
    assert cast.requests["a"][0]["model"] == "another"


async def test_edits_are_merged_even_if_the_subagents_sandbox_cannot_be_removed(project, cast, monkeypatch):
    async def failing_close(workarea):
        await close(workarea)
        raise SandboxError("Docker is not answering.")

    close = Workarea.close
    cast.play(main=[*delegating("<a>"), say("ok")], a=[write("b.txt", "b")])
    async with project.runner() as runner:
        with monkeypatch.context() as patch:
            patch.setattr(Workarea, "close", failing_close)
            assert (await runner.run_turn("go")).changed_files == ("b.txt",)
    assert "Docker is not answering." in cast.told("main")


async def test_no_variant_of_a_tool_gets_past_a_role(project, cast, define):
    define("prompt: Read.\ntools: [readFile, toolSearch]\n", "reader", "roles")
    patch = "*** Begin Patch\n*** Add File: b.txt\n+x\n*** End Patch"
    tries = [
        call("Write", file_path="b.txt", content="x"),
        call("str_replace_editor", command="create", path="b.txt", file_text="x"),
        call("callTool", name="writeFile", arguments={"path": "b.txt", "content": "x"}),
        call("apply_patch", input=patch),
        call("shell", command=["apply_patch", patch]),
        call("Bash", command="touch b.txt", run_in_background=True),
    ]
    reader = [calls(*tries, call("Read", file_path="a.txt")), say("done")]
    cast.play(main=[*delegating({"task": "<a>", "role": "reader"}), say("ok")], a=reader)
    async with project.runner() as runner:
        assert (await runner.run_turn("go")).changed_files == ()
    messages = cast.requests["a"][-1]["messages"]
    *refused, read = (each["content"] for each in messages if each["role"] == "tool")
    assert len(refused) == len(tries) and all("There is no tool named" in each for each in refused)
    assert read.startswith("1→")


async def test_a_subagent_is_not_told_that_its_parents_edits_are_committed(project, cast):
    commit(project.root, {"a.txt": "one\n"})
    edit = call("writeFile", path="a.txt", content="two\n")
    cast.play(main=[edit, *delegating("<look>"), say("ok")], look=[say("seen")])
    async with project.runner() as runner:
        await runner.run_turn("go")
    main, look = (system_of(cast.requests[name][0]) for name in ("main", "look"))
    assert "nothing uncommitted" in main and "uncommitted" not in look and "Git: ask git" in look
