"""No Docker means a clear error, and never a fallback to the host."""

import pytest

from tests.support.model_server import ModelServer
from tests.support.scripts import shell


@pytest.fixture
def missing(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}


def test_no_command_falls_back_to_the_host_which_must_be_asked_for_and_says_so(bench, canary, missing):
    ways = {"exec": ["exec", "--", canary.tripwire("exec")], "task": ["-p", f"!{canary.tripwire('task')}"]}
    for arguments in [*ways.values(), ["skills", "run", "code-analysis", "scripts/survey.py"]]:
        error = bench.run(*arguments, expect=4, env=missing).stderr
        assert "none.sock" in error and "DOCKER_HOST" in error
    assert canary.tripped() == set()

    bench.without_container()
    for arguments in ways.values():
        assert "warning:" in bench.run(*arguments, env=missing).stderr
    assert canary.tripped() == set(ways)


@pytest.mark.slow
def test_permitting_host_environments_does_not_choose_one(bench, canary, missing):
    bench.without_container()
    with ModelServer(lambda _: shell(canary.tripwire("tool"))) as server:
        run = ("-p", "Go", "--max-steps", "1")
        assert bench.use(server).events(*run, "--env", "base", expect=4, env=missing)[-1]["exitCode"] == 4
        assert canary.tripped() == set()

        bench.run(*run, expect=5, env=missing)
        assert canary.tripped() == {"tool"}


def test_a_server_that_is_not_docker_is_a_clear_error(bench, canary):
    with ModelServer([], pages={"/version": {"hello": "world"}}) as stranger:
        address = stranger.root.replace("http", "tcp")
        done = bench.run("exec", "--", canary.tripwire("exec"), expect=4, env={"DOCKER_HOST": address})
    assert stranger.visits and address in done.stderr
    assert canary.tripped() == set()
