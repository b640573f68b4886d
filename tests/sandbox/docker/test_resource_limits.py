"""Commands that exhaust something end in a clear result, and the same worker goes on."""

import pytest
import pytest_asyncio

from llmfun.sandbox.base import Command
from llmfun_worker.protocol import ReadJobRequest, StartJobRequest
from tests.support.sandboxes import docker_sandbox, output_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def limited():
    async with docker_sandbox(
        memory_limit_mb=128, process_limit=48, disk_limit_mb=8, tmp_limit_mb=4
    ) as sandbox:
        yield sandbox


@pytest_asyncio.fixture(loop_scope="module")
async def sandbox(limited):
    yield limited
    assert await output_of(limited, "rm -rf ./* /tmp/*; echo alive") == "alive\n"
    assert limited.generation == 1


async def test_a_memory_hog_is_told_apart_from_a_timeout_and_from_a_plain_kill(sandbox):
    result = await sandbox.run(Command("echo before; tail /dev/zero", timeout=120))
    assert (result.ending, result.exit_code, result.stdout) == ("out_of_memory", 137, "before\n")
    killed = await sandbox.run(Command("kill -9 $$"))
    assert (killed.ending, killed.exit_code) == ("exited", 137)


async def test_a_command_that_outlives_its_hog_is_still_told(sandbox):
    result = await sandbox.run(Command("tail /dev/zero; true", timeout=120))
    assert result.ending == "exited" and "out of memory" in result.notes[0]


async def test_a_fork_bomb_is_cleared_and_named(sandbox):
    notes = list((await sandbox.run(Command("bash -c 'f() { f | f & }; f; sleep 999'", timeout=120))).notes)
    assert any("limit on processes" in note for note in notes)
    await eventually(lambda: output_of(sandbox, "pgrep bash >/dev/null || echo none left"))


async def test_a_container_that_is_exactly_full_makes_room_for_the_next_command(sandbox):
    notes = []
    while not any("limit on processes" in note for note in notes):
        notes = (await sandbox.run(Command("sleep 999 >/dev/null 2>&1 &"))).notes
    await eventually(lambda: output_of(sandbox, "pgrep -c sleep | grep -x '[01]'; true"))


async def test_a_workarea_that_grows_past_its_limit_stops_all_writers_and_can_be_cleaned(sandbox):
    job = await sandbox.call(StartJobRequest(argv=["sleep", "999"], command="sleep 999"))
    result = await sandbox.run(Command("head -c 12000000 /dev/zero > big; sleep 999", timeout=120))
    assert result.ending == "disk_limit" and "past its limit of 8 MB" in result.notes[0]
    assert (await sandbox.call(ReadJobRequest(id=job.id, max_output=100, wait=50))).exit_code == 137
    assert await output_of(sandbox, "sleep 0.6; rm big; echo cleaned") == "cleaned\n"


async def test_tmp_has_a_size(sandbox):
    assert "No space left" in (await sandbox.run(Command("head -c 5000000 /dev/zero > /tmp/big"))).stderr


async def test_output_larger_than_the_containers_memory_is_sampled_and_cut(sandbox):
    sizes = []
    command = Command("yes | head -c 200000000", sampled=True)
    result = await sandbox.run(command, lambda _, data: sizes.append(len(data)))
    assert result.exit_code == 0 and "199,970,000 bytes were cut" in result.stdout
    assert 0 < sum(sizes) <= (result.seconds + 2) * (128 << 10)
