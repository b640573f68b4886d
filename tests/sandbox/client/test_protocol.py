"""Requests, replies and file records are defined once, and both mypy and the host hold the worker to them."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from llmfun.errors import WorkerLost
from llmfun.sandbox.client.bundle import _code
from llmfun.sandbox.client.connection import Connection
from llmfun_worker import protocol
from llmfun_worker.protocol import (
    FileRecord,
    FileRecordReader,
    GitStatusRequest,
    JobList,
    JobStatus,
    Kind,
    ListJobsRequest,
    Md5HashRequest,
    ProtocolError,
    ProxyListenRequest,
    TextReply,
    TreeAdoptRequest,
    TreeStatusRequest,
    TrustCertificatesRequest,
    encode,
    record_header,
)

MISTAKES = """
from llmfun.sandbox.base import Sandbox
from llmfun_worker.protocol import Done, ListJobsRequest, Md5HashRequest, TextReply
from llmfun_worker.runtime.calls import Call

async def host(sandbox: Sandbox) -> None:
    (await sandbox.call(Md5HashRequest(data=""))).text
    (await sandbox.call(Md5HashRequest(data=""))).size  # wrong
    Md5HashRequest(data=1)  # wrong
    Md5HashRequest()  # wrong
    ListJobsRequest(data="")  # wrong
    async with sandbox.open(ListJobsRequest()) as channel:
        (await channel.reply()).jobs[0].id
        (await channel.reply()).text  # wrong

@Md5HashRequest.handler
def right(request: Md5HashRequest, call: Call) -> TextReply:
    return TextReply(text=request.data)

@Md5HashRequest.handler  # wrong
def other_reply(request: Md5HashRequest, call: Call) -> Done:
    return Done()

@Md5HashRequest.handler  # wrong
def other_request(request: ListJobsRequest, call: Call) -> TextReply:
    return TextReply(text="")
"""


async def reply_to(request, fields):
    connection = Connection()
    connection.connection_made(Mock())
    with connection.open(request) as channel:
        connection.data_received(encode(Kind.REPLY, 1, json.dumps(fields).encode()))
        return await channel.reply()


async def test_a_reply_has_the_type_that_its_request_names_and_only_its_fields():
    reply = await reply_to(Md5HashRequest(data=""), {"text": "caf\udce9", "extra": 1})
    assert type(reply) is TextReply and reply == TextReply(
        text="caf\udce9", diff="", written="", also_written=()
    )
    job = {"id": "a", "command": "true", "exit_code": None}
    assert await reply_to(ListJobsRequest(), {"jobs": [job]}) == JobList(jobs=(JobStatus(**job),))


@pytest.mark.parametrize(
    ("sent", "fields"),
    [
        (ProxyListenRequest(port=0), {"port": 0}),
        (ProxyListenRequest(port=0), {"port": 65536}),
        (TrustCertificatesRequest(), {"path": "/tmp/../workarea/ca.pem"}),
        (TrustCertificatesRequest(), {"path": "/tmp/ca.pem\n"}),
        (Md5HashRequest(data=""), {"diff": ""}),
        (Md5HashRequest(data=""), {"text": "", "written": None}),
        (GitStatusRequest(folders=()), {"has_git": 1, "stamps": {}, "objects": {}}),
        (TreeStatusRequest(), {"empty": True}),
        (TreeAdoptRequest(), []),
        (ListJobsRequest(), {"jobs": [{"id": 1, "command": "true", "exit_code": None}]}),
    ],
)
async def test_a_reply_that_breaks_its_annotations_loses_the_worker(sent, fields):
    with pytest.raises(WorkerLost, match="malformed reply"):
        await reply_to(sent, fields)


def test_every_request_has_a_handler_in_the_worker():
    for name in _code()["sources"]:
        __import__(name)
    names = [name for name in vars(protocol) if name.endswith("Request")]
    unhandled = {
        name for name in names if getattr(vars(protocol)[name], "operation", "") not in protocol.HANDLERS
    }
    assert unhandled == {"WorkerRequest", "FileRequest", "EditRequest"}


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_file_records_may_be_cut_anywhere(size):
    records = [
        FileRecord("f", "caf\udce9", b"abc", True, b"d" * 32),
        FileRecord("-", "b", b"", False, bytes(32)),
    ]
    stream = b"".join(record_header(r.kind, r.path, len(r.data), r.more, r.digest) + r.data for r in records)
    reader = FileRecordReader()
    assert [r for at in range(0, len(stream), size) for r in reader.feed(stream[at : at + size])] == records
    reader.end()


def test_an_oversized_or_unfinished_record_is_refused():
    reader = FileRecordReader(max_data=3)
    assert list(reader.feed(record_header("f", "a", 3))) == []
    with pytest.raises(ProtocolError, match="half a record"):
        reader.end()
    with pytest.raises(ProtocolError, match="oversized"):
        list(reader.feed(b"abc" + record_header("f", "a", 4)))


@pytest.mark.slow
def test_mypy_finds_wrong_fields_and_replies_on_both_sides(tmp_path):
    root = Path(protocol.__file__).parents[3]
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path}",
        "-c",
        MISTAKES,
    ]
    said = subprocess.run(
        command, cwd=root, env={"MYPYPATH": "sandbox"}, capture_output=True, text=True
    ).stdout
    found = {int(line.split(":")[1]) for line in said.splitlines() if ": error:" in line}
    assert found == {
        number for number, line in enumerate(MISTAKES.split("\n"), 1) if line.endswith("# wrong")
    }, said
