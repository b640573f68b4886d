import json
import subprocess
import sys
from contextlib import closing
from datetime import datetime

from llmfun.config.schema import Config
from llmfun.metrics.monitor import FILE_NAME, Monitor
from llmfun.metrics.records import RecordReader
from llmfun.project.root import Project

COMMAND = [sys.executable, "-m", "llmfun", "tool_metrics"]
CALL = {"agentName": "main", "arguments": {"path": "b"}, "timestamp": 63907963200000, "result": "OK"}
UPSTREAM = [
    CALL | {"toolName": "readFile", "success": True, "responseTimeMs": 4},
    CALL | {"toolName": "readFile", "success": False, "responseTimeMs": 8},
    CALL | {"toolName": "removeFile", "success": True, "responseTimeMs": 2},
    {"kind": "tools_request", "ts": 63907963200500, "agent": "main", "toolsCount": 3, "schemaTokens": 90},
]


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def test_upstreams_file_is_read(tmp_path):
    (tmp_path / FILE_NAME).write_text("\r\n".join(map(json.dumps, UPSTREAM)), encoding="utf-8-sig")
    report = json.loads(run("--data", tmp_path, "--json", "-n", "1").stdout)
    assert (report["calls"], report["broker"]["schemaTokens"]) == (3, 90)
    assert report["tools"] == [
        {"tool": "readFile", "calls": 2, "failures": 1, "failureRate": 0.5, "p50Ms": 4, "p95Ms": 8}
    ]
    first = RecordReader(tmp_path / FILE_NAME).read()[0]
    assert (first.time, first.arguments) == (datetime(2026, 3, 1, 12), '{"path": "b"}')


def test_a_missing_file_is_bad_usage(tmp_path):
    finished = run("--data", tmp_path / "nothing")
    assert finished.returncode == 2
    assert "nothing is not a file" in finished.stderr


def test_follow_prints_the_projects_new_calls_without_escape_codes(tmp_path):
    path = Project(tmp_path.resolve(), Config().data_dir).store_dir / FILE_NAME
    with (
        closing(Monitor(path)) as monitor,
        subprocess.Popen([*COMMAND, "-w", tmp_path, "-f"], stdout=subprocess.PIPE, text=True) as follower,
    ):
        try:
            assert follower.stdout.readline() == "No tool calls are recorded yet.\n"
            monitor.record_call("main", "readFile", "{}", True, "\x1b[2J", 0.001)
            assert follower.stdout.readline().endswith("readFile {} ok in 1.0 ms: \\x1b[2J\n")
        finally:
            follower.kill()
