"""What every backend must do alike: on the host, in the base image, and in an image with only busybox."""

import asyncio
import hashlib
import random
from contextlib import AsyncExitStack
from functools import partial

import pytest
import pytest_asyncio

from llmfun.environments.environment import Environment
from llmfun.errors import ToolError
from llmfun.sandbox.base import Command
from llmfun_worker.protocol import (
    Done,
    ListJobsRequest,
    ReadJobRequest,
    StartJobRequest,
    StopJobRequest,
    WorkerRequest,
    WriteJobRequest,
)
from tests.support import probe_operations
from tests.support.busybox import busybox_image
from tests.support.probe_operations import echo, fail, flood, give_back, run_helper
from tests.support.sandboxes import docker_sandbox, host_sandbox, output_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["host", "base", "busybox"])
async def sandbox(request, tmp_path_factory):
    async with AsyncExitStack() as stack:
        if request.param == "host":
            backend = host_sandbox(tmp_path_factory.mktemp("workarea"))
        elif request.param == "base":
            backend = docker_sandbox()
        else:
            backend = docker_sandbox(Environment("busybox", stack.enter_context(busybox_image())))
        with probe_operations.shipped():
            sandbox = await stack.enter_async_context(backend)
        yield sandbox
        assert sandbox.generation == 1


class MissingRequest(WorkerRequest[Done]):
    """No worker has a handler for it."""


async def is_gone(sandbox, pid):
    return (await sandbox.run(Command(f"kill -0 {pid}"))).exit_code != 0


async def start_job(sandbox, line):
    return await sandbox.call(StartJobRequest(argv=["sh", "-c", line], command=line))


async def read_job(sandbox, job_id, max_output=100):
    return await sandbox.call(ReadJobRequest(id=job_id, max_output=max_output, wait=60), timeout=90)


async def read_until(sandbox, job, text):
    seen = ""
    while text not in seen:
        seen += (await read_job(sandbox, job.id, 1000)).output
    return seen


async def test_a_failing_command_is_a_result_with_its_streams_apart(sandbox):
    result = await sandbox.run(Command("echo out; echo err >&2; exit 3"))
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert (result.ending, result.notes) == ("exited", ())


async def test_concurrent_commands_each_get_their_own_output_and_exit_code(sandbox):
    results = await asyncio.gather(*(sandbox.run(Command(f"echo {n}; exit {n}")) for n in range(40)))
    assert [(result.stdout, result.exit_code) for result in results] == [(f"{n}\n", n) for n in range(40)]


async def test_death_by_a_signal_is_reported_as_a_shell_would(sandbox):
    assert (await sandbox.run(Command("kill -TERM $$"))).exit_code == 143


async def test_a_closed_pipe_ends_its_writer_quietly(sandbox):
    result = await sandbox.run(Command("yes | head -1"))
    assert (result.stdout, result.stderr) == ("y\n", "")


async def test_nothing_can_wait_for_a_person(sandbox):
    line = "cat; [ -t 1 ] || echo $PAGER $GIT_EDITOR $GIT_TERMINAL_PROMPT"
    assert await output_of(sandbox, line) == "cat true 0\n"


async def test_a_command_inherits_only_its_three_streams(sandbox):
    assert (await output_of(sandbox, "ls /proc/$$/fd; true")).split() == ["0", "1", "2"]


async def test_files_last_between_commands_but_folder_and_variables_do_not(sandbox):
    await output_of(sandbox, "echo $A > kept; echo home > ~/kept; cd /; export B=2", variables={"A": "1"})
    assert await output_of(sandbox, "cat kept ~/kept; echo [$A$B] $USER") == "1\nhome\n[] llmfun\n"


async def test_output_that_is_not_utf8_is_readable(sandbox):
    assert await output_of(sandbox, r"printf 'a\377\303\251'") == "a\ufffdé"


async def test_long_output_keeps_both_ends_and_says_what_was_cut(sandbox):
    output = await output_of(sandbox, "echo first; head -c 5000000 /dev/zero; echo last", max_output=1000)
    assert output.startswith("first\n") and output.endswith("last\n")
    assert "4,999,011 bytes were cut" in output and len(output) < 1200


async def test_live_output_loses_nothing(sandbox):
    seen = {"stdout": bytearray(), "stderr": bytearray()}
    command = Command("head -c 5000000 /dev/zero; echo err >&2")
    await sandbox.run(command, lambda stream, data: seen[stream].extend(data))
    assert seen == {"stdout": bytes(5_000_000), "stderr": b"err\n"}


async def test_timeout_kills_children_that_ignore_sigterm_or_leave_the_group(sandbox):
    children = "trap '' TERM; sleep 999 & echo $!; setsid sleep 999 & echo $!"
    lines = (f"{children}; yes >&2", f"{children}; trap - TERM; wait")
    results = await asyncio.gather(*(sandbox.run(Command(line, timeout=1)) for line in lines))
    assert [(result.ending, result.exit_code) for result in results] == [("timeout", 137), ("timeout", 143)]
    assert results[0].stderr.startswith("y\n")
    pids = [pid for result in results for pid in result.stdout.split()]
    assert len(pids) == 4
    for pid in pids:
        await eventually(partial(is_gone, sandbox, pid))


async def test_a_timeout_of_zero_is_no_limit_and_a_fraction_is_one(sandbox):
    assert await output_of(sandbox, "sleep 0.05; echo done", timeout=0) == "done\n"
    assert (await sandbox.run(Command("sleep 99", timeout=0.2))).ending == "timeout"


async def test_cancelling_kills_the_whole_group(sandbox):
    printed = asyncio.Queue()
    command = Command("sleep 999 & echo $!; wait")
    running = asyncio.create_task(sandbox.run(command, lambda _, data: printed.put_nowait(data)))
    child = int(await printed.get())
    running.cancel()
    await eventually(lambda: is_gone(sandbox, child))


async def test_a_child_that_holds_the_output_neither_hangs_the_call_nor_dies_of_it(sandbox):
    child = "until [ -e go ]; do echo x; sleep 0.02; done; head -c 999999 /dev/zero && touch survived"
    result = await sandbox.run(Command(f"({child}) &"))
    assert result.exit_code == 0 and "still running" in result.notes[0]
    await output_of(sandbox, "touch go; until [ -e survived ]; do sleep 0.02; done", timeout=60)


@pytest.mark.parametrize(
    ("line", "advice"),
    [("a\0b", "NUL"), ("#" * 200_000, "too long"), (" ", "empty"), (["ls", "-l"], "single string")],
    ids=["nul", "long", "empty", "list"],
)
async def test_a_command_that_cannot_run_is_refused_with_advice(sandbox, line, advice):
    with pytest.raises(ToolError, match=advice):
        await sandbox.run(Command(line))


async def test_a_stream_far_larger_than_the_window_goes_both_ways_intact(sandbox):
    data = random.Random(0).randbytes(9_000_000)

    async def send(channel):
        await channel.send(data)
        await channel.end_input()

    async with sandbox.open(echo()) as channel:
        sending = asyncio.create_task(send(channel))
        assert b"".join([piece async for piece in channel]) == data
        assert (await channel.reply()).value == hashlib.sha256(data).hexdigest()
        await sending


async def test_a_channel_that_nobody_reads_holds_up_no_other(sandbox):
    async with sandbox.open(flood()) as stalled:
        await eventually(lambda: len(stalled._received) >= 20)
        assert await output_of(sandbox, "echo through") == "through\n"
        assert len(stalled._received) == 20


async def test_names_that_are_not_utf8_cross_the_wire(sandbox):
    assert (await sandbox.call(give_back(value="caf\udce9"))).value == "caf\udce9"


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (fail(how="refusal"), "^the reason$"),
        (fail(how="bug"), "inside the worker.*KeyError"),
        (MissingRequest(), "no operation named missing"),
        (run_helper(argv=["no-such-program"]), "no program `no-such-program`"),
    ],
)
async def test_a_failed_operation_is_an_error_that_leaves_the_worker_alive(sandbox, sent, message):
    with pytest.raises(ToolError, match=message):
        await sandbox.call(sent)


async def test_a_helper_reports_its_output_and_status(sandbox):
    reply = await sandbox.call(run_helper(argv=["sh", "-c", "cat; echo hi; exit 3"]))
    assert reply.value == "hi\nstatus 3"


async def test_a_job_takes_input_and_gives_each_piece_of_output_once(sandbox):
    job = await start_job(sandbox, 'while read line; do echo "got $line" >&2; done; exit 4')
    for word in ("one", "two"):
        await sandbox.call(WriteJobRequest(id=job.id, text=f"{word}\n", end=False))
        assert await read_until(sandbox, job, "\n") == f"got {word}\n"
    await sandbox.call(WriteJobRequest(id=job.id, text="", end=True))
    assert (await read_job(sandbox, job.id)).exit_code == 4
    with pytest.raises(ToolError, match="no longer takes input"):
        await sandbox.call(WriteJobRequest(id=job.id, text="late\n", end=False))


async def test_stopping_a_job_ends_its_children(sandbox):
    job = await start_job(sandbox, "sleep 999 & echo $!; wait")
    child = await read_until(sandbox, job, "\n")
    assert job in (await sandbox.call(ListJobsRequest())).jobs
    assert (await sandbox.call(StopJobRequest(id=job.id, max_output=100))).exit_code == 143
    await eventually(lambda: is_gone(sandbox, child))


async def test_a_job_keeps_its_newest_output_and_counts_the_rest(sandbox):
    job = await start_job(sandbox, "head -c 3000000 /dev/zero; echo last")
    await eventually(lambda: _has_ended(sandbox, job))
    reads = [await read_job(sandbox, job.id)]
    while not reads[-1].output.endswith("last\n"):
        reads.append(await read_job(sandbox, job.id))
    assert all(len(read.output) <= 100 for read in reads)
    assert sum(read.dropped_bytes + len(read.output) for read in reads) == 3_000_005


async def _has_ended(sandbox, job):
    jobs = (await sandbox.call(ListJobsRequest())).jobs
    return any(each.id == job.id and each.exit_code is not None for each in jobs)


async def test_an_unknown_job_is_explained(sandbox):
    with pytest.raises(ToolError, match="Jobs end with their container"):
        await read_job(sandbox, "nope")
