"""A worker that dies, hangs or talks nonsense is replaced on the same workarea, and no call is repeated."""

import pytest

from llmfun.errors import SandboxError, ToolError, WorkerLost
from llmfun.sandbox.base import Command
from llmfun.sandbox.client import worker
from llmfun_worker.protocol import (
    CREDIT,
    HEADER,
    MAX_DATA,
    MAX_MESSAGE,
    WINDOW,
    Kind,
    ReadJobRequest,
    StartJobRequest,
    encode,
)
from tests.support import probe_operations
from tests.support.probe_operations import die, echo, give_back, hang, write_raw
from tests.support.sandboxes import docker_sandbox, host_sandbox, output_of

FIRST = 1  # The channel of a new worker's first operation.
NONSENSE = {
    "unknown kind": (b"\xff" * 9, "unknown kind"),
    "text": (b"Segmentation fault\n", "unknown kind"),
    "oversized reply": (HEADER.pack(Kind.REPLY, FIRST, 2**32 - 1), "oversized"),
    "oversized data": (HEADER.pack(Kind.DATA, FIRST, MAX_DATA + 1), "oversized"),
    "unopened channel": (encode(Kind.DATA, 99, b"x"), "never opened"),
    "a request to the host": (encode(Kind.OPEN, FIRST, b"{}"), "misplaced"),
    "past the window": (
        encode(Kind.DATA, FIRST, bytes(MAX_DATA)) * (WINDOW // MAX_DATA),
        "beyond its credit",
    ),
    "tiny frames": (encode(Kind.DATA, FIRST, b"x") * 40_000, "beyond its credit"),
    "unearned credit": (encode(Kind.CREDIT, FIRST, CREDIT.pack(1)), "never got"),
    "short credit": (encode(Kind.CREDIT, FIRST, b"x"), "misplaced"),
    "not json": (encode(Kind.REPLY, FIRST, b"\xff{"), "malformed"),
    "wrong shape": (encode(Kind.REPLY, FIRST, b'{"value": 1}'), "malformed"),
    "deep json": (encode(Kind.REPLY, FIRST, b"[" * 200_000), "malformed"),
}


@pytest.fixture(autouse=True)
def probes():
    with probe_operations.shipped():
        yield


@pytest.fixture
async def sandbox(tmp_path):
    async with host_sandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.mark.parametrize(("sent", "reason"), NONSENSE.values(), ids=NONSENSE)
async def test_nonsense_loses_the_worker(sandbox, sent, reason):
    with pytest.raises(WorkerLost, match=reason):
        await sandbox.call(write_raw(hex=sent.hex()))
    assert sandbox.generation == 2


async def test_a_container_that_talks_nonsense_is_replaced_on_the_same_volume():
    async with docker_sandbox() as sandbox:
        first = await output_of(sandbox, "echo kept | tee file > ~/file; touch /tmp/lost; hostname")
        job = await sandbox.call(StartJobRequest(argv=["sleep", "999"], command="sleep 999"))
        with pytest.raises(WorkerLost, match="oversized"):
            await sandbox.call(write_raw(hex=NONSENSE["oversized reply"][0].hex()))
        result = await sandbox.run(Command("cat file ~/file; ls /tmp"))
        assert result.stdout == "kept\nkept\n" and "container was replaced" in result.notes[0]
        assert await output_of(sandbox, "hostname") != first
        with pytest.raises(ToolError, match="no job"):
            await sandbox.call(ReadJobRequest(id=job.id, max_output=100, wait=0))


async def test_a_call_that_kills_the_worker_is_not_repeated_and_fails_the_others(sandbox, tmp_path):
    async with sandbox.open(echo()) as bystander:
        with pytest.raises(WorkerLost, match="not repeated"):
            await sandbox.call(die())
        with pytest.raises(WorkerLost):
            await bystander.send(b"x")
    assert await output_of(sandbox, "cat attempts") == "x"


async def test_the_host_keeps_its_own_deadline_for_a_call(sandbox):
    with pytest.raises(WorkerLost, match="did not finish hang"):
        await sandbox.call(hang(), timeout=0.05)
    assert await output_of(sandbox, "echo new") == "new\n"


async def test_the_host_keeps_its_own_deadline_for_a_command(sandbox, monkeypatch):
    monkeypatch.setattr(worker, "GRACE_SECONDS", -999.95)
    with pytest.raises(WorkerLost, match="did not stop a command"):
        await sandbox.run(Command("sleep 999", timeout=1000))


async def test_messages_that_are_too_large_are_refused_without_losing_the_worker(sandbox):
    for arguments in ({"value": "x" * MAX_MESSAGE}, {"value": "x", "times": MAX_MESSAGE}):
        with pytest.raises(ToolError, match="larger than 32 MB"):
            await sandbox.call(give_back(**arguments))
    assert sandbox.generation == 1


async def test_a_worker_that_cannot_start_says_why(tmp_path):
    with pytest.raises(SandboxError, match=r"(?s)did not start.*No such file"):
        async with host_sandbox(tmp_path / "missing"):
            pass


async def test_a_closed_sandbox_starts_nothing(sandbox):
    await sandbox.close()
    with pytest.raises(SandboxError, match="closed"):
        await sandbox.run(Command("true"))
