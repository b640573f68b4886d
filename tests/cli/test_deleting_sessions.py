"""A chat session's volumes and stored contents go when it is deleted."""

import pytest

from tests.support.sandboxes import owned_by


@pytest.fixture
def bench(bench):
    return bench.write({"a": ""})


def volumes_of(bench):
    return set(owned_by(bench.data_dir)[1])


def run_new(bench, line="true"):
    return bench.events("-p", f"!{line}", "--new", "--env", "base")[-1]["sessionId"]


def test_volumes_go_with_their_chat_session_or_once_docker_is_back(bench, tmp_path):
    first = run_new(bench)
    firsts = volumes_of(bench)
    second = run_new(bench, "truncate -s 6M big")
    assert len(volumes_of(bench)) == 2 * len(firsts) > 0
    bench.run("sessions", "delete", second, "--force")
    assert volumes_of(bench) == firsts
    assert next(bench.data_dir.rglob("contents/pack")).stat().st_size < 1000
    done = bench.run("sessions", "delete", first, env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert "volumes stay" in done.stderr
    assert volumes_of(bench) == firsts
    bench.run("prune")
    assert not volumes_of(bench)


def test_a_host_workarea_of_any_depth_goes_with_its_chat_session(bench):
    session = bench.without_container().events("-p", f"!mkdir -p {'d/' * 1500}")[-1]["sessionId"]
    assert list((bench.data_dir / "sandboxes/host").iterdir())
    assert not bench.run("sessions", "delete", session).stderr
    assert not list((bench.data_dir / "sandboxes/host").iterdir())
