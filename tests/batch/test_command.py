import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from tests.batch.support import predictions, result_of, text_of, write_tasks
from tests.support.sandboxes import owned_by
from tests.support.waiting import wait_until


def test_each_task_gets_its_own_container_and_leaves_its_results(bench, server):
    active = bench.invocation().sessions.create()
    bench.invocation().sessions.activate(active)
    bench.configure(agent={"titles": True})
    prompts = {"edit": "echo two >> notes.txt", "add": "cat notes.txt > copy.txt", "lost": "true"}
    more = {"edit": {"verify": "grep two notes.txt"}, "lost": {"image": "llmfun/none"}}

    run = bench.run(*write_tasks(bench, prompts, **more), "-j", 3, expect=1)

    assert result_of(bench, "lost")["exitCode"] == 4
    assert result_of(bench, "edit")["verify"]["passed"]
    assert result_of(bench, "add")["changedFiles"] == ["copy.txt"]
    assert "cat notes.txt" in text_of(bench, "add/transcript.md")
    assert "cat notes.txt" in text_of(bench, "add/transcript.jsonl")
    assert predictions(bench) == [
        {
            "instance_id": name,
            "model_name_or_path": model,
            "model_patch": text_of(bench, f"{name}/changes.patch"),
        }
        for name, model in [("edit", "scripted"), ("add", "scripted"), ("lost", "scripted")]
    ]
    assert run.stdout == text_of(bench, "summary.md")
    assert "3 tasks: 2 finished, 1 error." in run.stdout
    assert "[3/3]" in run.stderr
    assert all(request.get("tools") for request in server.requests), "a title was asked for"
    assert owned_by(bench.data_dir) == ([], [])
    assert [session.id for session, _ in bench.invocation().sessions.listing()] == [active.id]
    assert bench.invocation().sessions.active().id == active.id
    assert not list(bench.data_dir.rglob("history.jsonl"))
    assert [path.name for path in bench.root.iterdir()] == ["notes.txt"]
    for name in ("edit", "add"):
        subprocess.run(
            ["git", "apply", bench.folder / "out" / name / "changes.patch"], cwd=bench.root, check=True
        )
    assert [(bench.root / name).read_text() for name in ("notes.txt", "copy.txt")] == ["one\ntwo\n", "one\n"]


def test_failures_stop_nothing_and_a_rerun_takes_only_what_is_due(bench, server, model):
    bench.without_container().configure(agent={"verifyAttempts": 1})
    prompts = {
        "down": "!HTTP 401",
        "red": "echo red",
        "long": "touch a\ntouch b",
        "ok": "true",
        "old": "echo 1",
    }
    more = {"red": {"verify": "echo broken; false"}, "long": {"maxSteps": 1}}
    bench.run(*write_tasks(bench, prompts, **more), "--max-steps", 9, "-j", 1, expect=1)
    statuses = [result_of(bench, name)["status"] for name in prompts]
    assert statuses == ["error", "failed", "budget", "finished", "finished"]
    assert result_of(bench, "long")["changedFiles"] == ["a"]
    assert "broken" in ElementTree.fromstring(text_of(bench, "junit.xml")).find(".//failure").text

    model.begun.clear()
    command = write_tasks(bench, prompts | {"old": "echo 2"}, **more)
    events = bench.events(*command, expect=1)
    assert sorted(model.begun) == ["!HTTP 401", "echo 2"]
    assert sorted(event["id"] for event in events) == sorted(prompts)

    model.begun.clear()
    bench.run(*command, "--retry-failed", expect=1)
    assert sorted(model.begun) == ["!HTTP 401", "echo red", "touch a\ntouch b"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_batch_resumes(bench, server, model, number):
    bench.without_container()
    prompts = {"a": "touch a", "b": "touch b\ntrue\n!hold", "c": "touch c\n!hold", "d": "touch d"}
    command = (*write_tasks(bench, prompts), "-j", 2)
    with bench.start(*command) as process:
        wait_until(lambda: len(model.held) == 2, process)
        process.send_signal(number)
        process.communicate()
    assert prompts["d"] not in model.begun
    if number == signal.SIGTERM:
        assert (process.returncode, result_of(bench, "b")["status"]) == (143, "interrupted")
        assert result_of(bench, "b")["changedFiles"] == ["b"]
        assert "2 interrupted, 1 finished, 1 not run" in text_of(bench, "summary.md")

    model.release.set()
    bench.run(*command)
    assert model.begun.count(prompts["a"]) == 1
    assert [f"b/{line['instance_id']}" in line["model_patch"] for line in predictions(bench)] == [True] * 4


def test_a_project_changes_no_setting_until_it_is_trusted(bench, server):
    bench.without_container().write({".llmfun.yaml": "agent: {maxSteps: 1}\n", ".env": "KEY=hunter2\n"})
    out = bench.root / "results"
    command = ("batch", write_tasks(bench, {"a": "ls -A", "b": "ls -A"})[1], "-j", 1, "--out")

    assert bench.run(*command, out).stderr.count("is not trusted") == 1
    assert server.requests[-1]["messages"][-1]["content"].count("notes.txt") == 1
    assert not any(name in server.requests[-1]["messages"][-1]["content"] for name in (".env", "results"))

    bench.run(*command, bench.folder / "out", "--trusted-config", expect=5)
    assert result_of(bench, "a")["status"] == "budget"


def test_a_task_may_work_in_place_on_a_project_of_its_own(bench, server):
    bench.without_container().run(*write_tasks(bench, {"a": "echo made > made.txt"}), "--in-place")
    assert (bench.root / "made.txt").read_text() == "made\n"
    assert "+made" in text_of(bench, "a/changes.patch")


def test_without_docker_every_task_says_so_and_stays_due(bench, server):
    env = {"DOCKER_HOST": f"unix://{bench.folder}/none.sock"}
    run = bench.run(*write_tasks(bench, {"a": "true", "b": "true"}), env=env, expect=4)
    assert run.stderr.count("Docker is not answering") == 2
    assert json.loads(text_of(bench, "a/result.json"))["status"] == "error"


def test_a_mistake_on_the_last_line_starts_nothing(bench, server):
    run = bench.run(*write_tasks(bench, {"a": "true", "b": ""}), expect=2)
    assert "line 2: prompt is required" in run.stderr
    assert server.requests == []
    assert not (bench.folder / "out").exists()
