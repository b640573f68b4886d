import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp import Client, MCPError, StdioServerParameters

from llmfun.mcp.exchange import Exchange
from tests.support.sandboxes import owned_by
from tests.support.waiting import eventually

HELLO = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def connect(bench, *flags, mode="auto"):
    """As clients do it: from the root folder, with the project named by a flag."""
    arguments = ["mcp", "--stdio", "-w", str(bench.root), "-c", str(bench.config_file), *flags]
    command = str(Path(sys.executable).with_name("llmfun"))
    return Client(
        StdioServerParameters(command=command, args=arguments, cwd="/", env=dict(os.environ)), mode=mode
    )


def send(process, method, number=None, **params):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": number} if number else {})}
    print(json.dumps(message), file=process.stdin, flush=True)


def ask(process, method, **params):
    send(process, method, 1, **params)
    return json.loads(process.stdout.readline())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_works_in_a_container_and_the_user_applies(bench, mode):
    bench.write({"a.txt": "one\n"})
    async with connect(bench, "--exclude", "^md5", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert not {"md5Hash", "taskDone", "apply", "listToolTags"} & tools.keys()
        assert [tools[name].annotations.read_only_hint for name in ("readFile", "writeFile")] == [True, False]
        open_world = {name for name, tool in tools.items() if tool.annotations.open_world_hint}
        assert {"executeCommand", "runSkillScript"} <= open_world and "readFile" not in open_world
        assert (await client.list_resources()).resources == (await client.list_prompts()).prompts == []
        done = await client.call_tool("executeCommand", {"command": "echo two >> a.txt; pwd"})
        assert "/workarea" in done.content[0].text
        assert (await client.call_tool("readFile", {"file": "a.txt"})).is_error
        with pytest.raises(MCPError, match="no tool named"):
            await client.call_tool("md5Hash", {"data": "x"})
    assert (bench.root / "a.txt").read_text() == "one\n"
    bench.run("apply")
    assert (bench.root / "a.txt").read_text() == "one\ntwo\n"
    await eventually(lambda: owned_by(bench.data_dir)[0] == [])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_long_call_reports_progress_through_setup_a_queue_and_its_command(bench, mode):
    given_up, first, second = [], [], []

    def start(command, reports):
        async def note(progress, total, message):
            reports.append((progress, message))

        return asyncio.create_task(client.call_tool("executeCommand", {"command": command}, None, note))

    async def reported(reports, text):
        await eventually(lambda: any(text in message for _, message in reports))

    setup = "echo began >> ~/mark; sleep 3"  # Longer than the time between two reports.
    async with connect(bench, "--setup-command", setup, mode=mode) as client:
        impatient = start("true", given_up)
        await reported(given_up, "$ echo began")
        impatient.cancel()
        running = start(r"printf 'one\n\033[1mtwo\a\n'; sleep 600", first)
        queued = start("cat ~/mark", second)
        await reported(first, r"Running executeCommand: two\x07")
        await reported(second, "Waiting for an earlier call of executeCommand")
        running.cancel()
        assert (await queued).content[0].text.count("began") == 1  # Setup outlasted the first call.
    seconds = [progress for progress, _ in first]
    assert seconds == sorted(set(seconds))


async def test_a_signal_ends_the_server_during_setup(bench):
    with bench.start("mcp", "--stdio", "--setup-command", "sleep 600", stdin=-1) as process:
        ask(process, "initialize", protocolVersion="2024-11-05", **HELLO)
        send(process, "notifications/initialized")
        call = {"name": "readFile", "arguments": {"path": "a"}, "_meta": {"progressToken": "t"}}
        send(process, "tools/call", 2, **call)
        report = next(json.loads(line) for line in process.stdout if "sleep 600" in line)
        assert (report["method"], report["params"]["progressToken"]) == ("notifications/progress", "t")
        process.terminate()
    assert process.returncode == 143
    await eventually(lambda: owned_by(bench.data_dir)[0] == [])


async def test_a_client_gets_results_that_are_not_adapted_to_a_model(bench):
    bench.write({"a.py": ("def f():\n" + "    x = 1\n" * 99) * 40})
    line = r"""case $- in *p*) exit 9;; esac; printf '\033[0m%.0s' $(seq 20); false | cat"""
    async with connect(bench.without_container()) as client:

        async def text_of(name, **arguments):
            return (await client.call_tool(name, arguments)).content[0].text

        assert await text_of("executeCommand", command=line) == "Exit code 0.\n" + "\x1b[0m" * 20
        job = (await text_of("startJob", command=f"{line}; sleep 600")).split()[2].rstrip(".")
        assert (await text_of("readJob", jobId=job, wait=100)).startswith("Running.\n\x1b[0m")
        found = await text_of("grepFiles", pattern="^def")
        assert found.splitlines() == [f"a.py:{number}:def f():" for number in range(1, 4000, 100)]
        assert "\n1001→def f():" in await text_of("readFile", path="a.py")


async def test_a_client_reads_searches_and_edits_a_notebook_as_json(bench):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": 7, "source": ["x = 1"]}
    text = json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1)
    bench.write({"a.ipynb": text})
    async with connect(bench.without_container()) as client:

        async def text_of(name, **arguments):
            return (await client.call_tool(name, {"path": "a.ipynb", **arguments})).content[0].text

        await text_of("searchAndReplace", search='"execution_count": 7', replace='"execution_count": 8')
        assert '"execution_count": 8' in await text_of("readFile")
        assert await text_of("grepFiles", pattern="count", path=".") == 'a.ipynb:7:   "execution_count": 8,'
        assert await text_of("countLinesInFile") == str(len(text.splitlines()))
        assert (await text_of("writeFile", content="{}")).startswith("Replaced a.ipynb (2 bytes).")


async def test_cancelling_a_call_stops_its_command(bench, tmp_path):
    mark = tmp_path / "pid"
    async with connect(bench.without_container()) as client:
        line = f"echo $$ > {mark}; exec sleep 100"
        running = asyncio.create_task(client.call_tool("executeCommand", {"command": line}))
        pid = await eventually(lambda: mark.exists() and mark.read_text().strip())
        running.cancel()
        waiting = f"while kill -0 {pid}; do sleep 0.1; done; echo gone"
        assert "gone" in (await client.call_tool("executeCommand", {"command": waiting})).content[0].text


@pytest.mark.parametrize(
    ("version", "number", "code"),
    [("2024-11-05", None, 0), ("2025-03-26", signal.SIGINT, 130), ("2025-06-18", signal.SIGTERM, 143)],
)
async def test_an_old_client_is_served_and_any_ending_keeps_its_work(bench, tmp_path, version, number, code):
    line = f"touch made; touch {tmp_path}/started; sleep 100"
    with bench.without_container().start("mcp", "--stdio", stdin=-1) as process:
        assert (
            ask(process, "initialize", protocolVersion=version, **HELLO)["result"]["protocolVersion"]
            == version
        )
        send(process, "notifications/initialized")
        assert ask(process, "ping")["result"] == {}
        send(process, "tools/call", 2, name="executeCommand", arguments={"command": line})
        await eventually((tmp_path / "started").exists)
        process.send_signal(number) if number else process.stdin.close()
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in process.stdout)
    assert process.returncode == code
    assert "made" in bench.run("diff", "--stat").stdout


def test_listing_tools_makes_no_chat_session(bench):
    listed = json.loads(bench.run("mcp", "--list-tools", "--json", "--include", "^grep").stdout)
    assert [tool["name"] for tool in listed] == ["grepFiles"]
    assert bench.invocation().sessions.listing() == []


def test_a_handshake_may_follow_a_probe_and_lines_that_are_no_request(bench):
    envelope = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    with bench.without_container().start("mcp", "--stdio", stdin=-1) as process:
        assert ask(process, "server/discover")["error"]["code"] == -32601
        assert "2026-07-28" in ask(process, "server/discover", _meta=envelope)["result"]["supportedVersions"]
        for line, code in {"\n{broken": -32700, "[{}]": -32600}.items():
            print(line, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["error"]["code"] == code
        hello = ask(process, "initialize", protocolVersion="2025-11-25", **HELLO)
        assert hello["result"]["protocolVersion"] == "2025-11-25"


async def test_input_ends_only_after_the_replies_to_requests_that_were_not_cancelled():
    messages = [
        {"id": 1, "method": "tools/call"},
        {"id": 2, "method": "tools/call"},
        {"method": "notifications/cancelled", "params": {"requestId": 2}},
    ]

    async def lines():
        for message in messages:
            yield json.dumps(message), message

    sent = []
    exchange = Exchange(lines(), SimpleNamespace(send=sent.append, stopped=asyncio.Event()))
    reading = aiter(exchange)
    assert [json.loads(await anext(reading)) for _ in messages] == messages
    ending = asyncio.ensure_future(anext(reading, "ended"))
    await asyncio.sleep(0)
    assert not ending.done()
    await exchange.write('{"id": 1, "result": {}}')
    for _ in range(20):  # Turns of the loop, so that the time limit cannot be what ends it.
        await asyncio.sleep(0)
    assert (ending.result(), sent) == ("ended", ['{"id": 1, "result": {}}'])


def test_a_client_that_stops_reading_ends_the_server_quietly(bench):
    with bench.without_container().start("mcp", "--stdio", stdin=-1, stderr=-1) as process:
        process.stdout.close()
        send(process, "ping", 1)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize("flags", [("--include", "absent"), ("--session", "absent")])
def test_a_server_that_could_serve_no_call_does_not_start(bench, flags):
    with bench.start("mcp", "--stdio", *flags, stdin=-1) as process:
        process.stdin.close()
    assert process.returncode == 2


def test_a_new_chat_session_and_a_named_one_may_both_be_given(bench):
    done = bench.run("mcp", "--stdio", "--new", "--session", "absent", expect=2)
    assert "absent" in done.stderr and "--new" not in done.stderr
