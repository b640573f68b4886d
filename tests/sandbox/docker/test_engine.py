"""Finding the engine, saying why it cannot be used, and reading its attach stream."""

import struct

import pytest
from docker.errors import APIError, DockerException

from llmfun.errors import SandboxError
from llmfun.sandbox.docker.attach import AttachedConnection, attach
from llmfun.sandbox.docker.engine import Engine, engine_errors
from llmfun_worker.protocol import CONTROL, Kind, encode
from tests.support.sandboxes import docker_sandbox


async def test_no_docker_is_an_error_that_names_the_endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/missing.sock")
    with pytest.raises(SandboxError, match=f"not answering at unix://{tmp_path}/missing.sock"):
        async with docker_sandbox():
            pass


def test_a_forbidden_socket_is_told_apart_from_a_missing_one():
    assert "not allowed" in str(
        Engine().unreachable(ConnectionError(PermissionError(13, "Permission denied")))
    )


@pytest.mark.parametrize(
    ("error", "of_a_task", "of_an_image"),
    [
        (APIError("500", explanation="full."), "Docker could not work: full. Run `llmfun doctor`.", "full."),
        (DockerException("odd"), "Docker could not work: odd. Run `llmfun doctor`.", "odd"),
        (
            OSError(2, "no", "a"),
            "llmfun could not work: [Errno 2] no: 'a'. Check dataDir.",
            "[Errno 2] no: 'a'",
        ),
        (ConnectionError("reset"), "Docker is not answering at ", "reset"),
    ],
)
def test_each_failure_of_the_sdk_is_worded_for_the_user(error, of_a_task, of_an_image):
    with pytest.raises(SandboxError) as task, Engine().doing("work"):
        raise error
    with pytest.raises(SandboxError) as image, engine_errors("No image"):
        raise error
    assert str(task.value).startswith(of_a_task)
    assert str(image.value) == f"No image: {of_an_image}"


def test_a_context_is_honoured_and_an_unknown_one_is_never_the_default(tmp_path, monkeypatch):
    from docker.context import ContextAPI

    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONTEXT", "mine")
    with pytest.raises(SandboxError, match="no Docker context named mine"):
        Engine().client.ping()
    ContextAPI.create_context("mine", host=f"unix://{tmp_path}/mine.sock")
    with pytest.raises(SandboxError, match=r"not answering at .*mine\.sock"):
        Engine().client.ping()


def test_an_ssh_endpoint_gets_a_way_forward(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://127.0.0.1")
    with pytest.raises(SandboxError, match="ssh -L"):
        Engine().client.ping()


async def test_attaching_to_a_container_that_is_gone_fails_clearly():
    with pytest.raises(SandboxError, match="could not attach"):
        await attach(Engine(), "llmfun-no-such-container")


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_the_attach_stream_may_be_cut_anywhere_or_come_with_its_headers(size):
    frame = encode(Kind.REPLY, CONTROL, b'{"writable": true, "marked": false}')
    records = [(1, frame[:4]), (2, b"a warning"), (1, b""), (1, frame[4:])]
    stream = b"HTTP/1.1 101 UPGRADED\r\nUpgrade: tcp\r\n\r\n"
    stream += b"".join(struct.pack(">BxxxI", number, len(data)) + data for number, data in records)
    connection = AttachedConnection()
    for start in range(0, len(stream), size):
        connection.data_received(stream[start : start + size])
    assert vars(await connection.greeting.reply()) == {"writable": True, "marked": False}
    assert (connection.diagnostics, connection.status_line.result()) == (
        b"a warning",
        "HTTP/1.1 101 UPGRADED",
    )
