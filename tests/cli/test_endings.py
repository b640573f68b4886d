"""However a one-shot run ends, and whatever becomes of its streams, it reports and keeps what it can."""

import json
import os
import subprocess
import sys

import pytest

from llmfun.cli.oneshot import command_in
from tests.support.model_server import ModelServer, call, fail, say

WRITE = call("writeFile", path="b.txt", content="two\n")


@pytest.fixture
def bench(bench):
    return bench.without_container().write({"a.txt": "one\n"})


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_the_run_stops_when_the_reader_of_its_events_goes_away(bench):
    endless = call("executeCommand", command="while echo more; do sleep 0.1; done", timeout=0)
    with (
        ModelServer([WRITE, endless]) as server,
        bench.use(server).start("-p", "Go", "--json", "--apply", "--patch", "../out.patch") as process,
    ):
        assert any(json.loads(line)["type"] == "tool_output" for line in process.stdout)
        process.stdout.close()
        assert process.stderr.read().count("Broken pipe") == 1
    assert process.returncode == 1
    assert "+two" in (bench.folder / "out.patch").read_text()
    assert not (bench.root / "b.txt").exists()


def test_a_broken_standard_error_stops_no_work(bench, broken_pipe):
    with (
        ModelServer([WRITE, say("Done")]) as server,
        bench.use(server).start("-p", "Go", stderr=broken_pipe) as process,
    ):
        assert process.stdout.read() == "Done\n"
    assert process.returncode == 0


def test_a_broken_standard_output_hides_no_earlier_failure(bench, broken_pipe):
    with bench.start("-p", "!exit 7", stdout=broken_pipe) as process:
        assert "Standard output cannot be written" in process.stderr.read()
    assert process.returncode == 7


def test_streams_that_the_caller_closed_are_no_error(bench):
    line = '"$0" -m llmfun -c "$1" -p "!touch made" --apply <&- >&- 2>&-'
    subprocess.run(["sh", "-c", line, sys.executable, bench.config_file], cwd=bench.root, check=True)
    assert (bench.root / "made").exists()


def test_a_signal_before_the_turn_begins_still_gives_a_result(bench):
    patch = bench.folder / "out.patch"
    with bench.start("-p", "-", "--json", "--patch", patch, stdin=subprocess.PIPE) as process:
        process.stdin.write(" " * 2**21)  # More than a pipe holds, so this returns once llmfun is reading.
        process.stdin.flush()
        process.terminate()
        process.stdin.close()
        result = json.loads(process.stdout.read())
    assert (process.returncode, result["exitCode"], result["status"]) == (143, 143, "interrupted")
    assert patch.read_bytes() == b""


@pytest.mark.parametrize(("fault", "told"), [(OSError(28, "No space"), "disk space"), (KeyError("x"), "bug")])
async def test_an_unexpected_error_is_a_result_that_lists_the_work(bench, fault, told):
    def broken():
        raise fault

    with ModelServer([WRITE, say("Done")]) as server:
        async with bench.use(server).runner() as runner:
            runner.agent.preamble.record_savings = broken
            result = await runner.run_turn("Go")
    assert (result.exit_code, result.changed_files) == (1, ("b.txt",))
    assert told in result.error


def test_a_command_cannot_pass_for_verified(bench):
    assert "--verify" in bench.run("-p", "!true", "--verify", "false", expect=2).stderr


def test_a_task_that_opens_with_a_markdown_image_is_no_command():
    assert command_in("![screenshot](a.png)\nThe page is blank.") == ""
    assert command_in("![ -f a ] && echo $(ls)") == "[ -f a ] && echo $(ls)"


def test_the_python_api_logs_nothing_to_standard_output(bench):
    code = "import asyncio, llmfun; print(asyncio.run(llmfun.run_turn('Go', project='.')).answer)"
    with ModelServer([say("Done"), fail(400)]) as server:
        bench.use(server).configure(agent={"titles": True}, unknownKey=1)
        env = {**os.environ, "LLMFUN_SYSTEM_CONFIG": str(bench.config_file)}
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=bench.root, env=env, capture_output=True, text=True, check=True
        )
    assert done.stdout == "Done\n"
    assert "unknownKey" in done.stderr
