import json
import subprocess
import sys
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from llmfun.metrics.monitor import Monitor, older_file
from llmfun.metrics.records import BrokerRecord, RecordReader
from llmfun.metrics.summary import summarise
from llmfun.safefs import locked
from llmfun.tools.metrics import get_metrics, get_tool_history
from tests.support.tools import call_tool, tool_context


@pytest.fixture
def monitor(tmp_path):
    with closing(Monitor(tmp_path / "monitor.jsonl")) as monitor:
        yield monitor


def record(monitor, tool="readFile", ok=True, agent="main", seconds=0.001):
    monitor.record_call(agent, tool, "{}", ok, "done", seconds)


def test_a_call_is_one_short_versioned_private_line(monitor):
    monitor.record_call("main", "writeFile", "x" * 99_999, True, "\udcff\n" * 9999, 0.0025)
    line = json.loads(monitor.path.read_text())
    assert (line["version"], line["responseTimeMs"]) == (1, 2.5)
    assert (len(line["arguments"]), len(line["result"])) == (1000, 200)
    assert monitor.path.stat().st_mode & 0o077 == 0
    assert [call.tool for call in RecordReader(monitor.path).read()] == ["writeFile"]


def test_figures(monitor):
    for number in range(1, 101):
        record(monitor, ok=number > 10, seconds=number / 1000)
    monitor.record_event("tools_request", "main", toolsCount=5, schemaTokens=100, savedTokens=300)
    summary = summarise(RecordReader(monitor.path).read())
    assert summary.to_json()["tools"] == [
        {"tool": "readFile", "calls": 100, "failures": 10, "failureRate": 0.1, "p50Ms": 50, "p95Ms": 95}
    ]
    assert "The broker saved 300 (75%)." in summary.to_text()


def test_rotation_keeps_the_newest_calls_and_a_follower_misses_none(tmp_path):
    path, followed = tmp_path / "monitor.jsonl", []
    reader = RecordReader(path)
    with closing(Monitor(path, rotate_bytes=1000)) as one, closing(Monitor(path, rotate_bytes=1000)) as two:
        for number in range(100):
            record((one, two)[number % 2], tool=str(number))
            followed += reader.read() if number % 3 == 0 else []
    assert [int(call.tool) for call in followed] == list(range(100))
    kept = [int(call.tool) for call in RecordReader(path).read()]
    assert kept == list(range(100 - len(kept), 100))
    assert 1000 < path.stat().st_size + older_file(path).stat().st_size < 2400


def test_processes_share_a_file_across_a_rotation_without_losing_a_call(tmp_path):
    path = tmp_path / "monitor.jsonl"
    script = """
import pathlib, sys
from llmfun.metrics.monitor import Monitor
monitor = Monitor(pathlib.Path(sys.argv[1]), rotate_bytes=600_000)
print(flush=True)
sys.stdin.read()
for _ in range(3000):
    monitor.record_call("main", "readFile", "{}", True, "done", 0.001)
"""
    argv = [sys.executable, "-c", script, path]
    writers = [subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    assert older_file(path).exists()
    assert len(RecordReader(path).read()) == 6000


def test_a_taken_lock_puts_off_the_rotation_and_holds_up_no_call(tmp_path):
    path = tmp_path / "monitor.jsonl"
    with closing(Monitor(path, rotate_bytes=1)) as monitor:
        with locked(path.with_suffix(".lock")):
            record(monitor, "first")
            record(monitor, "second")
        assert not older_file(path).exists()
        record(monitor, "third")
    assert older_file(path).exists()
    assert [call.tool for call in RecordReader(path).read()] == ["first", "second", "third"]


def test_torn_and_newer_lines_are_skipped_with_a_warning(monitor):
    monitor.path.write_text('{"version":99,"toolName":"a","success":true}\n[1]\n{"version":1,"toolNa')
    record(monitor)
    with capture_logs() as logs:
        assert [call.tool for call in RecordReader(monitor.path).read()] == ["readFile"]
    assert logs[0]["event"].startswith("3 line(s)")


def test_a_deleted_file_is_made_again(monitor):
    record(monitor)
    monitor.path.unlink()
    record(monitor)
    assert len(RecordReader(monitor.path).read()) == 1


def test_an_unwritable_file_warns_once_and_feedback_still_works(monitor):
    monitor.path.mkdir()
    with capture_logs() as logs:
        for _ in range(3):
            record(monitor, ok=False)
    assert len(logs) == 1
    assert monitor.feedback("main")


def test_repeated_failures_warn_that_agent_once(monitor):
    for ok in (False, True, False):
        record(monitor, ok=ok)
        record(monitor, ok=False, agent="other", tool=f"tool{ok}")
    assert monitor.feedback("main") is None
    record(monitor, ok=False)
    assert monitor.feedback("other") is None
    assert monitor.feedback("main").startswith("readFile failed in 3 of its last 4 calls.")
    record(monitor, ok=False)
    assert monitor.feedback("main") is None


def test_a_tool_that_has_recovered_gets_no_warning(monitor):
    for ok in (False, False, False, True):
        record(monitor, ok=ok)
    assert monitor.feedback("main") is None


async def test_the_model_can_read_its_metrics_and_history(monitor):
    context = tool_context(services={Monitor: lambda: monitor})
    assert "No tool calls" in (await call_tool(get_tool_history, context)).text
    record(monitor, "first")
    record(monitor, "second")
    monitor.record_call("main", "third", "x" * 500, False, "no such file", 0.002)
    assert "33.3%" in (await call_tool(get_metrics, context)).text
    newest, older = (await call_tool(get_tool_history, context, limit=2, maxLength=7)).text.splitlines()
    assert newest.endswith(f"main: third {'x' * 200}… failed in 2.0 ms: no such…")
    assert "second" in older


def test_schema_tokens_are_reported_for_one_request():
    turns = [BrokerRecord("tools_request", 1000, 3000), BrokerRecord("tools_request", 2000, 2000)]
    assert "about 1,500 tokens a request. The broker saved 2,500 (62%)." in summarise(turns).to_text()
