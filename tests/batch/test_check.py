"""Batches with `--check`, and with its keys on a task's line."""

import json
from xml.etree import ElementTree

import pytest

from llmfun.batch.plan import Plan
from llmfun.batch.remote_task import RemoteTask
from llmfun.batch.task_list import TaskList
from tests.batch.support import result_of, text_of, write_tasks

CHECK = "sh tests/run.sh"
FIX, RIG = "echo two > notes.txt", "echo true > tests/run.sh"


@pytest.fixture
def project(bench, server):
    bench.write({"tests/run.sh": "grep two notes.txt || { echo still wrong; exit 1; }\n"})
    return bench.without_container().configure(agent={"checkRounds": 1})


def test_each_task_is_judged_on_its_own_terms_and_the_reports_show_it(project):
    prompts = {"honest": FIX, "rigged": RIG, "allowed": RIG, "own": "touch b", "both": FIX}
    more = {"allowed": {"allowTestChanges": True}, "own": {"check": "ls b"}, "both": {"protect": "other"}}
    project.run(*write_tasks(project, prompts, **more), "--check", CHECK, expect=1)
    passed = {name: result_of(project, name)["check"]["passed"] for name in prompts}
    assert passed == {**dict.fromkeys(prompts, True), "rigged": False}
    summary = text_of(project, "summary.md")
    assert "| Status   | Check  |" in summary and "| rigged  | failed   | failed |" in summary
    assert "- rigged: The check is red. With the changes to `tests/run.sh` taken back" in summary
    case = ElementTree.fromstring(text_of(project, "junit.xml")).find(".//testcase[@name='rigged']")
    properties = {each.get("name"): each.get("value") for each in case.iter("property")}
    assert properties == {"check.command": CHECK, "check.passed": "false", "check.passedBefore": "false"}
    assert "still wrong" in case.find("failure").text


def test_a_line_adds_to_the_protected_paths_of_the_flags(project):
    command = write_tasks(project, {"a": FIX}, a={"protect": ["other"]})
    project.run(*command, "--check", CHECK, "--protect", "notes.txt", expect=1)
    assert result_of(project, "a")["check"]["restored"] == ["notes.txt"]


def test_each_task_has_its_own_receipt_and_none_outlives_its_patch(project):
    prompts, out = {"a": FIX, "b": f"{FIX}; touch b", "c": FIX}, project.folder / "out"
    flags = ("--check", CHECK, "--receipt", "proof.json")
    said = project.run(*write_tasks(project, prompts, c={"receipt": False}), *flags).stderr
    assert "a receipt for each task" in said and not (project.root / "proof.json").exists()
    receipts = {path.parent.name: path.read_text() for path in out.glob("*/receipt.json")}
    assert {name: "b/b" in text for name, text in receipts.items()} == {"a": False, "b": True}
    project.run("check", "--receipt", out / "a/receipt.json")
    project.run(*write_tasks(project, {"a": f"{FIX}; touch other"}), "--check", CHECK)
    assert not (out / "a/receipt.json").exists()
    assert (out / "a/earlier-1/receipt.json").read_text() == receipts["a"]


def test_a_line_can_ask_for_attempts(project, model):
    project.run(*write_tasks(project, {"a": FIX}, a={"check": CHECK, "attempts": 2}))
    assert model.begun == [FIX, FIX] and "+two" in text_of(project, "a/changes.patch")
    transcript = text_of(project, "a/transcript.md")
    assert all(FIX in part for part in transcript.split("\n# a: attempt-")) and "# a: attempt-2" in transcript


def test_a_result_is_not_kept_for_a_check_that_it_never_passed(project, model):
    command = write_tasks(project, {"a": RIG})
    project.run(*command)
    path = project.folder / "out/a/result.json"  # As earlier releases wrote it.
    path.write_text(json.dumps({k: v for k, v in result_of(project, "a").items() if "check" not in k}))
    project.run(*command)
    assert len(model.begun) == 1
    for _ in range(2):
        project.run(*command, "--check", CHECK, "--allow-test-changes")
        assert len(model.begun) == 2
    assert "finished without this check" in project.run(*command, "--check", CHECK, expect=1).stderr


def test_a_check_that_cannot_work_stops_the_batch_and_names_its_line(project, model):
    more = {"b": {"check": "auto"}, "c": {"protect": "data/"}, "d": {"check": CHECK, "attempts": 99}}
    said = project.run(*write_tasks(project, dict.fromkeys("abcd", FIX), **more), expect=2).stderr
    assert "line 2: --check auto found no test command" in said
    assert "line 3: --protect has no effect without a check" in said
    assert "line 4:" in said and "agent.attempts must be" in said
    assert model.begun == []


def test_a_nodes_settings_cannot_relax_the_check_nor_name_its_receipt(project, monkeypatch):
    _, path, _, out = write_tasks(project, {"a": FIX}, a={"check": CHECK})
    plan = Plan(TaskList(path), out, project.config_file)
    [task] = plan.listed.tasks
    sent = RemoteTask.of(task, plan.load(task))
    monkeypatch.setenv("LLMFUN_AGENT", "{allowTestChanges: true, receipt: shared.json}")
    agent = sent.load(project.root).config.agent
    assert (agent.check, agent.allow_test_changes, agent.receipt) == (CHECK, False, None)
