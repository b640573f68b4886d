"""`kill -9` costs at most the step in flight, and leaves no container running."""

import json

import pytest

from tests.containment.canaries import play
from tests.support.model_server import ModelServer, say, slow
from tests.support.sandboxes import owned_by
from tests.support.scripts import shell
from tests.support.waiting import eventually

CLING = "trap '' TERM HUP INT; setsid sleep 999 >/dev/null 2>&1 & kill -STOP 1"


@pytest.mark.parametrize(
    "in_flight",
    [
        pytest.param(slow(999, say("Too late.")), marks=pytest.mark.slow),
        shell(f"{CLING}; echo clinging; sleep 999"),
    ],
    ids=["model request", "command"],
)
async def test_the_container_goes_and_the_finished_step_stays(bench, in_flight):
    first = shell(f"echo kept > first.txt; {CLING}; expr 6000 + 42")
    with ModelServer([first, in_flight]) as server, bench.use(server).start("-p", "Go", "--json") as process:
        try:
            await eventually(lambda: len(server.requests) == 2)
            if in_flight.calls:
                assert any("clinging" in json.loads(line).get("text", "") for line in process.stdout)
            assert [container["State"] for container in owned_by(bench.data_dir)[0]] == ["running"]
        finally:
            process.kill()
    # Well inside the heartbeat's limit, which would end the container even if its input stayed open.
    await eventually(lambda: not owned_by(bench.data_dir)[0], seconds=45)

    resumed = play(bench, shell("cat first.txt; pgrep -c sleep"))
    assert resumed.ending["changedFiles"] == ["first.txt"]
    assert "kept\n0" in resumed.results[0] and "6042" in resumed.seen
