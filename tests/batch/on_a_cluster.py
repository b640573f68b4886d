"""The cases that `test_cluster.py` runs inside its own network. Tasks run in real containers."""

import json
import signal
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.batch.ray_nodes import ADDRESS, SETTINGS, Node, bring_up_loopback
from tests.batch.support import (
    at_a_dollar_a_reply,
    commit,
    cost_of,
    predictions,
    result_of,
    text_of,
    write_tasks,
)
from tests.support.model_server import ModelServer, call, system_of
from tests.support.sandboxes import owned_by
from tests.support.waiting import wait_until

DRIVER = {**SETTINGS, "LLMFUN_API_KEY": "key-of-the-driver"}


@pytest.fixture(scope="module", autouse=True)
def folder():
    """Short, since Ray puts sockets in it."""
    bring_up_loopback()
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as name:
        yield Path(name)


@pytest.fixture(scope="module")
def head(folder):
    options = (
        "--head",
        "--port=6379",
        "--include-dashboard=false",
        "--no-monitor",
        f"--temp-dir={folder}/ray",
    )
    with closing(Node(folder, "head", *options)) as node:
        yield node


def keys_used(server):
    return {visit.headers["authorization"].removeprefix("Bearer ") for visit in server.visits}


def test_a_dead_address_fails_at_once(bench, server):
    run = bench.run(*write_tasks(bench, {"a": "true"}), "--ray", "127.0.0.1:1", env=DRIVER, expect=4)
    assert "Cannot join the Ray cluster at 127.0.0.1:1" in run.stderr


def test_a_node_gets_a_copy_without_secrets_and_imports_nothing_from_it(bench, server, head):
    bench.forks = False
    planted = f"open({str(bench.folder / 'ran')!r}, 'w')"
    bench.write({".env": "KEY=hunter2", "docker.py": planted, "AGENTS.md": "Be brief."})
    more = {"list": {"verify": "git status"}, "slow": {"maxSteps": 1}}
    command = write_tasks(bench, {"list": "ls -A > seen.txt", "slow": "true\ntrue"}, **more)

    run = bench.run(*command, "--ray", ADDRESS, env=DRIVER, expect=1)

    assert [result_of(bench, name)["status"] for name in more] == ["finished", "budget"], run.stderr
    added = {line[1:] for line in text_of(bench, "list/changes.patch").splitlines()}
    assert {"notes.txt", "docker.py"} <= added
    assert ".env" not in added
    assert "Be brief." in system_of(server.requests[0])
    assert not (bench.folder / "ran").exists()
    assert keys_used(server) == {head.key}
    assert owned_by(head.data_dir) == ([], [])
    assert not list(head.data_dir.glob("projects/*"))


def test_a_node_runs_the_check_and_sends_back_its_receipt(bench, server, head):
    bench.write({"tests/run.sh": "grep two notes.txt\n"}).configure(agent={"checkRounds": 1})
    prompts = {"honest": "echo two > notes.txt", "rigged": "echo true > tests/run.sh"}
    command = write_tasks(bench, prompts, honest={"receipt": True})

    bench.run(*command, "--check", "sh tests/run.sh", "--ray", ADDRESS, env=DRIVER, expect=1)

    assert [result_of(bench, name)["check"]["passed"] for name in prompts] == [True, False]
    receipt = bench.folder / "out/honest/receipt.json"
    bench.run("check", "--receipt", receipt, env=DRIVER)
    assert owned_by(head.data_dir) == ([], [])


def test_a_line_sets_its_own_terms_on_a_node_and_goes_stale(bench, server, model, head):
    commit(bench, {"notes.txt": "old\n"}, "v1")
    commit(bench, {"notes.txt": "new\n"}, "v2")
    prompts = {"old": "cat notes.txt ~/tool > seen", "disk": "cat notes.txt > seen; gcc -dumpmachine >> seen"}
    old = {"ref": "v1", "model": "other", "setupCommands": "echo made > ~/tool", "check": "grep old seen"}
    more = {"old": old | {"attempts": 2}, "disk": {"environment": "c", "setup": False}}
    command = (*write_tasks(bench, prompts, **more), "--setup", "--ray", ADDRESS)

    bench.run(*command, env=DRIVER)

    assert text_of(bench, "old/changes.patch").endswith("\n+old\n+made\n")
    assert "\n+new\n" in text_of(bench, "disk/changes.patch") and "linux" in text_of(
        bench, "disk/changes.patch"
    )
    assert [result_of(bench, name)["model"] for name in prompts] == ["other", "scripted"]
    assert model.begun.count(prompts["old"]) == 2 and result_of(bench, "old")["check"]["passed"]
    bench.write({"notes.txt": "newer\n"})
    assert [each["stale"] for each in bench.events(*command, env=DRIVER)] == [None, "project"]
    bench.run(*command, "--rerun-stale", env=DRIVER)
    assert "\n+newer\n" in text_of(bench, "disk/changes.patch")
    assert "\n+new\n" in text_of(bench, "disk/earlier-1/changes.patch")
    assert owned_by(head.data_dir) == ([], [])
    assert not list(head.data_dir.glob("projects/*"))


def test_a_node_takes_instructions_from_the_commit_even_if_that_has_none(bench, server, head):
    commit(bench, {}, "bare")
    commit(bench, {"AGENTS.md": "Our rules."}, "ours")
    command = write_tasks(bench.write({"AGENTS.md": "Their rules."}), {"a": "true"})
    for tag in ("ours", "bare"):
        bench.run(*command[:-1], bench.folder / tag, "--instructions-from", tag, "--ray", ADDRESS, env=DRIVER)
    systems = [system_of(request) for request in server.requests[::2]]
    assert [("Our rules." in text, "Their rules." in text) for text in systems] == [
        (True, False),
        (False, False),
    ]


def test_a_node_refuses_a_line_its_own_privileged_environment(bench, server, head):
    own = {"tag": "open", "allowNet": ["127.0.0.1:1"], "config": {"image": "llmfun/base"}}
    head.offer(own)
    command = write_tasks(bench, {"a": "true"}, a={"environment": "open"})
    run = bench.run(*command, "--ray", ADDRESS, env=DRIVER, expect=2)
    assert "a line cannot choose open, which has network to 127.0.0.1:1" in run.stderr
    assert result_of(bench, "a")["node"] and server.requests == []


def test_a_schema_and_inputs_travel_and_a_missing_price_is_refused(bench, head):
    schema = json.dumps({"type": "object", "required": ["isBug"]})
    command = (*write_tasks(bench, {"a": "Judge."}, a={"inputs": {"issue": "It crashes."}}), "--ray", ADDRESS)
    with ModelServer([call("taskDone", answer="Yes.", output={"isBug": True})]) as server:
        run = bench.use(server).run(*command, "--max-cost", 1, env=DRIVER, expect=2)
        assert "modelDefaults.price" in run.stderr and server.requests == []
        bench.run(*command, "--output-schema", "/dev/stdin", input=schema, env=DRIVER)
    assert result_of(bench, "a")["output"] == {"isBug": True}
    assert "It crashes." in json.dumps(server.requests[0]["messages"])


def test_tasks_on_nodes_share_one_allowance_and_can_be_resumed(bench, server, head):
    prompts = {name: f"touch {name}\ntrue\ntrue" for name in "abc"}
    command = (*write_tasks(at_a_dollar_a_reply(bench), prompts), "--ray", ADDRESS, "--max-cost")
    bench.run(*command, 4, env=DRIVER, expect=5)
    assert 4 < cost_of(bench, prompts) <= 4 + 2
    bench.run(*command, 20, env=DRIVER)
    assert [result_of(bench, name)["changedFiles"] for name in prompts] == [["a"], ["b"], ["c"]]


def test_money_that_a_dead_worker_held_counts_as_spent(bench, server, model, head):
    command = write_tasks(at_a_dollar_a_reply(bench), {"lost": "!hold"})
    with bench.start(*command, "--ray", ADDRESS, "--max-cost", 1, env=DRIVER) as process:
        wait_until(lambda: model.held, process)
        head.kill_task("lost")
        _, said = process.communicate()
    assert process.returncode == 5, said
    assert "$2.00 is used" in result_of(bench, "lost")["error"] and len(server.requests) == 1


def test_a_signal_stops_the_tasks_on_their_nodes(bench, server, model, head):
    command = write_tasks(bench, dict.fromkeys("abc", "touch x\n!hold"))
    with bench.start(*command, "--ray", "auto", env=DRIVER) as process:
        wait_until(lambda: len(model.held) == 2, process)
        process.send_signal(signal.SIGTERM)
        _, said = process.communicate()
    assert process.returncode == 143, said
    assert [result_of(bench, name)["status"] for name in "abc"] == ["interrupted"] * 3
    assert owned_by(head.data_dir) == ([], [])


def test_each_task_is_recorded_once_though_a_node_dies(bench, server, model, folder, head):
    prompts = {name: f"echo {name} >> notes.txt\n!hold" for name in "abcdef"}
    # The count of money must outlive the node.
    command = (
        *write_tasks(at_a_dollar_a_reply(bench), prompts),
        "--ray",
        ADDRESS,
        "--json",
        "--max-cost",
        99,
    )
    with ExitStack() as stack:
        second = stack.enter_context(closing(Node(folder, "second", f"--address={ADDRESS}")))
        process = stack.enter_context(bench.start(*command, env=DRIVER))
        stack.callback(process.kill)
        wait_until(lambda: len(model.held) == 4, process)
        second.kill()
        model.release.set()
        printed, said = process.communicate()
        wait_until(lambda: owned_by(second.data_dir)[0] == [])

    assert process.returncode == 0, said
    assert len(printed.splitlines()) == len(prompts), printed
    assert keys_used(server) == {head.key, second.key}
    assert sorted(map(model.begun.count, prompts.values())) == [1, 1, 1, 1, 2, 2]
    assert sorted(json.loads(line)["id"] for line in printed.splitlines()) == list(prompts)
    assert [line["instance_id"] for line in predictions(bench)] == list(prompts)
    assert all(line["model_patch"].endswith(f" one\n+{line['instance_id']}\n") for line in predictions(bench))
    assert len({result_of(bench, name)["node"] for name in prompts}) == 1
