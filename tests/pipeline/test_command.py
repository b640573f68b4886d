"""`llmfun pipeline`, as the real program, and forks in real containers."""

import json
import os

import pytest

from llmfun.sandbox.docker.engine import PROJECT_LABEL, Engine
from tests.support.model_server import call, say
from tests.support.scripts import delegating, verdict, write
from tests.support.waiting import wait_until


def volumes_of(bench):
    label = f"{PROJECT_LABEL}={bench.invocation().project.key}"
    engine = Engine()
    try:
        return engine.client.api.volumes(filters={"label": label})["Volumes"] or []
    finally:
        engine.close()


def test_code_runs_real_tests_in_containers_applies_and_leaves_no_fork(docker_bench, cast, tmp_path):
    test = "from a import two\n\ndef test_two():\n    assert two() == 2\n"
    docker_bench.write({"a.py": "def two():\n    return 1\n", "test_a.py": test})
    cast.play(coder=[write("a.py", "def two():\n    return 2\n")], code_reviewer=[verdict(True)])
    patch = tmp_path / "out.patch"
    result = docker_bench.events("pipeline", "run", "code", "-p", "fix", "--apply", "--patch", patch)[-1]
    assert (result["type"], result["status"], result["verify"]["passed"]) == ("result", "finished", True)
    assert "1 passed" in result["answer"] and "+    return 2" in patch.read_text()
    assert "return 2" in (docker_bench.root / "a.py").read_text()
    assert len(volumes_of(docker_bench)) == 2  # The chat session's own workarea, and its HOME.


def test_a_dry_run_shows_the_order_and_a_bad_file_starts_nothing(project, define):
    path = define("nodes: [{id: b, run: touch b, needs: a}, {id: a, role: coder}]")
    lines = project.run("pipeline", "run", path, "--dry-run").stdout.splitlines()
    assert lines[1:] == ["  a  role coder", "  b  run `touch b`; after a"]
    define("nodes: [{id: a, run: x, needs: a}]")
    (result,) = project.events("pipeline", "run", "flow", "-p", "go", expect=2)
    assert "cycle: a -> a" in result["error"]
    assert project.invocation().sessions.active() is None


def test_list_names_the_users_files_too(project, define):
    define("nodes: []")
    assert json.loads(project.run("pipeline", "list", "--json").stdout)["pipelines"] == [
        "code",
        "flow",
        "plan",
    ]


@pytest.mark.parametrize(("typed", "code"), [("yes\n", 0), ("\n", 1)])
def test_a_human_gate_waits_for_a_yes_on_the_terminal(project, define, typed, code):
    define("nodes: [{id: ok, ask: 'Ship it?'}]")
    keyboard, terminal = os.openpty()
    with open(keyboard, "w") as keys, open(terminal) as stdin:
        print("yes", file=keys, flush=True)  # Typed ahead, so it must not count.
        with project.start("pipeline", "run", "flow", "-p", "go", stdin=stdin) as process:
            assert any("Answer yes" in line for line in process.stderr)
            print(typed, end="", file=keys, flush=True)
            process.communicate()
    assert process.returncode == code


def kill_once_checkpointed(bench, cast, *arguments):
    invocation = bench.invocation()

    def is_saved():
        logs = invocation.project.store_dir.glob("chat/*/workarea/forks/**/snapshots.log")
        return any(b"half.txt" in log.read_bytes() for log in logs)

    with bench.start(*arguments) as process:
        try:
            assert cast.held["a"].wait(120)
            wait_until(is_saved)
        finally:
            process.kill()


@pytest.mark.slow
def test_a_killed_pipeline_resumes_with_its_edits(docker_bench, define, cast):
    define(
        "nodes: [{id: first, run: echo ran >> log.txt}, {id: a, role: default, prompt: <a>, needs: first}]"
    )
    half = call("writeFile", path="half.txt", content="half done")
    cast.play(a=[half, cast.hold("a"), call("executeCommand", command="cat half.txt log.txt"), say("ok")])
    kill_once_checkpointed(docker_bench, cast, "pipeline", "run", "flow", "-p", "go")
    assert (
        "Recovered an interrupted agent's edits to half.txt"
        in docker_bench.run("pipeline", "run", "flow").stderr
    )
    assert "half doneran" in cast.told("a") and cast.told("a").count("ran") == 1
    assert len(volumes_of(docker_bench)) == 2


@pytest.mark.slow
async def test_edits_of_killed_subagents_are_recovered_into_their_turn(project, cast):
    half = call("writeFile", path="half.txt", content="half")
    cast.play(main=delegating("<child>"), child=delegating("<a>"), a=[half, cast.hold("a")])
    kill_once_checkpointed(project, cast, "-p", "go")
    async with project.runner() as runner:
        assert runner.changes.changed_paths() == ("half.txt",)
        await runner.undo()
        assert runner.changes.changed_paths() == ()
