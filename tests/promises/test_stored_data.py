"""What a release stored must open in every later one. Never edit a sample: add one for each new format."""

import json
import shutil
from pathlib import Path

import pytest

from llmfun.chat import dialogue_view
from llmfun.interactive.input_history import InputHistory
from tests.support.model_server import ModelServer, call, calls, say

SAMPLE = Path(__file__).with_name("samples") / "0.1"


@pytest.fixture
def bench(bench, with_store):
    bench.without_container().configure(embedConfig={"type": "none"})
    shutil.copytree(SAMPLE / "project", bench.root, dirs_exist_ok=True)
    return with_store(bench, SAMPLE)


async def test_the_chat_session_opens_with_its_compaction_undo_and_changes(bench):
    async with bench.runner() as runner:
        assert runner.session.meta.read().title == "The sample"
        tasks = [said.text for said in dialogue_view(runner.history.entries) if said.role == "user"]
        assert tasks[:2] == ["First task", "Second task"]
        assert "Third task" not in tasks
        assert runner.history.context[0].kind == "summary"
        assert runner.changes.changed_paths() == ("calc.txt", "new.txt")
        for _ in range(2):
            await runner.undo()
        assert runner.changes.changed_paths() == ("calc.txt",)


def test_the_changes_that_were_reviewed_apply(bench):
    bench.run("apply")
    assert [(bench.root / name).read_text() for name in ("calc.txt", "new.txt")] == ["two\n", "new\n"]


def test_an_apply_that_was_killed_is_finished(bench):
    for path in (SAMPLE / "killed-apply").iterdir():
        shutil.copy(path, bench.store if path.name == "apply.journal" else bench.root)
    bench.run("diff")
    assert (bench.root / "new.txt").read_text() == "new\n"


async def test_rag_dialogue_and_memory_answer(bench):
    assert "Quinces" in bench.run("rag", "query", "quince", "--mode", "text").stdout
    asks = calls(call("queryDialogueHistory", textQuery="marmalade"), call("readMemory", topic="build"))
    with ModelServer([asks, say("ok")]) as server:
        bench.use(server).configure(toolBroker={"enabled": False}).run("-p", "Recall")
    dialogue, memory = (message["content"] for message in server.requests[-1]["messages"][-2:])
    assert "The codeword is marmalade" in dialogue
    assert memory == "Use ninja."


async def test_the_memory_agents_state_and_the_input_history_open(bench):
    with ModelServer([]) as server:
        bench.use(server).configure(memoryAgents=True, consolidationInterval=0)
        async with bench.app() as app, app.open_session(app.choose_session()) as runner:
            await runner.undo()
            await runner.undo()
            relevance = json.loads((runner.session.folder / "memory" / "relevance.json").read_text())
            async with app.memory_agents(runner) as agents:
                await agents.idle()
                assert (relevance["scores"], agents.scores()) == ({"style": 0.75}, {})
                assert "memory-surface" in agents.transcripts()
    assert json.loads((bench.store / "memory_agents" / "schedule.json").read_text())["launches"] == 2
    assert InputHistory(bench.store, str).lines == ["First task"]


def test_the_metrics_open(bench):
    assert "writeMemory" in bench.run("tool_metrics").stdout


def test_the_pipeline_resumes_after_its_finished_node(bench):
    with ModelServer([]) as server:
        events = bench.use(server).events("pipeline", "run", "./gate.yaml", expect=1)
    assert not [event for event in events if event["agent"] == "first" and event.get("state") == "running"]
    assert "agree" in events[-1]["answer"] + events[-1]["error"]


def test_the_trust_still_holds(bench):
    trust = (SAMPLE / "trust.json").read_text().replace("@PROJECT@", str(bench.root))
    (bench.data_dir / "trust.json").write_text(trust)
    assert json.loads(bench.run("config", "show", "--json").stdout)["agent"]["maxSteps"] == 77


def test_a_finished_batch_task_is_skipped(bench):
    shutil.copytree(SAMPLE / "results", bench.folder / "results")
    shutil.copy(SAMPLE / "tasks.jsonl", bench.folder)
    with ModelServer([]) as server:
        bench.use(server).run("batch", bench.folder / "tasks.jsonl", "--out", bench.folder / "results")
    assert server.requests == []


@pytest.mark.parametrize(("text", "stale"), [(None, None), ("changed\n", "project")])
def test_a_batch_result_with_digests_is_stale_only_if_its_project_changed(bench, text, stale):
    sample = SAMPLE.with_name("0.2")
    shutil.copytree(sample / "results", bench.folder / "results")
    tasks = shutil.copy(sample / "tasks.jsonl", bench.folder)
    if text:
        bench.write({"calc.txt": text})
    with ModelServer([]) as server:
        ran = bench.use(server).run("batch", tasks, "--out", bench.folder / "results", "--json")
    result = json.loads(ran.stdout)
    assert (server.requests, result["output"], result.get("stale")) == ([], {"seen": 1}, stale)
