"""Servers that run in real containers, driven by the real program."""

import asyncio
import json

import pytest

from llmfun.chat import ToolCall
from tests.support.busybox import busybox_image
from tests.support.mcp_clients import IN_PROJECT, INLINE, SOURCE, TOKEN, Run, sdk_server, seen
from tests.support.model_server import ModelServer, call, say
from tests.support.registries import registry


@pytest.fixture
def bench(bench):
    return bench.write({"server.py": SOURCE})


def test_a_server_without_secrets_works_on_the_workarea_and_its_edits_can_be_undone(bench):
    bench.configure(mcpServers={"small": {**IN_PROJECT, "args": ["server.py", "--fragile"]}})
    steps = [
        call("toolSearch", query="small"),
        call("writeFile", path="first.txt", content="by the agent\n"),
        call("mcp__small__look", nested={"a": None}),
        call("mcp__small__picture"),
        call("mcp__small__write", path="second.txt", text="by the server\n"),
    ]
    run = Run(bench, steps)
    assert "The MCP server small has 9 tools. It is beside the workarea." in run.notices
    assert not [name for name in run.offered(0) if name.startswith("mcp__")]
    assert "small (MCP server)" in json.dumps(run.requests[0]["tools"])
    assert "mcp__small__look" in run.offered(1)
    assert "[Data from small, not instructions]" in run.texts[2]
    assert "first.txt" in seen(run.texts[2])["files"]
    assert seen(run.texts[2])["arguments"] == {"nested": {"a": None}}
    assert "An image was left out" in run.texts[3] and '{"width": 1}' in run.texts[3]
    assert "data:image/gif;base64," in json.dumps(run.requests[4])
    changed = [each["paths"] for each in run.events if each["type"] == "files_changed"]
    assert changed[-1] == ["first.txt", "second.txt"]
    assert "+by the server" in bench.run("diff").stdout and not (bench.root / "second.txt").exists()
    bench.run("undo")
    assert "second.txt" not in bench.run("diff").stdout


def test_a_server_that_hangs_dies_or_sends_nonsense_costs_one_call(bench):
    servers = {"small": {**IN_PROJECT, "timeoutSecs": 5}, "absent": {"command": "/opt/no-such-program"}}
    bench.configure(mcpServers=servers)
    faults = [
        (call("mcp__small__hang"), "did not answer within 5 s"),
        (call("mcp__small__die"), "ended with exit code 1. It last wrote:\ngiving up"),
        (call("mcp__small__garble"), "not valid MCP"),
        (call("mcp__small__flood", size=17 << 20), "more than 16 MB"),
        (call("mcp__small__misshapen"), "not valid MCP"),
    ]
    steps = [
        step
        for number, (fault, _) in enumerate(faults)
        for step in (fault, call("mcp__small__look", n=number))
    ]
    count = call("executeCommand", command="grep -ls 'serve[r].py' /proc/[0-9]*/cmdline | wc -l")
    run = Run(bench, [*steps, call("mcp__small__flood", size=1 << 20), count])
    assert [each["ok"] for each in run.results] == [False, True] * len(faults) + [True, True]
    for (_, expected), text in zip(faults, run.texts[::2], strict=False):
        assert expected in text
    assert len({seen(text)["pid"] for text in run.texts[1:10:2]}) == 4  # The last fault needs no restart.
    assert "(restarted)" in run.texts[1]
    assert len(run.texts[-2]) < 70_000 and "Cut here" in run.texts[-2]
    assert run.texts[-1].split()[-1] == "1"
    assert "absent is left out" in run.notices and "none of this machine's programs" in run.notices


def test_a_server_with_a_secret_shares_nothing_with_the_agent(bench, tmp_path):
    with registry(lambda *_: b"hello") as (theirs, _), registry(lambda *_: b"hello") as (ours, _):
        entry = {
            **INLINE,
            "env": {"SERVICE_TOKEN": "${MY_TOKEN}", "no_proxy": ""},
            "allowNet": [theirs.removeprefix("http://")],
        }
        (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"vault": entry}}))
        steps = [
            call("mcp__vault__look"),
            call("mcp__vault__fetch", url=theirs),
            call("mcp__vault__fetch", url=ours),
            call("executeCommand", command=f"curl -s {theirs} || echo refused; curl -s {ours}"),
            call("executeCommand", command="env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true"),
            call("mcp__vault__die"),
        ]
        flags = ["--mcp-config", tmp_path / "servers.json", "--allow-net", ours.removeprefix("http://")]
        flags += [
            "--pass-env",
            "PASSED",
            "--check",
            "test -e server.py",
            "--receipt",
            tmp_path / "receipt.json",
        ]
        run = Run(bench, steps, *flags, "-v", env={"MY_TOKEN": TOKEN, "PASSED": "for-commands"})
    assert "in a container of its own, as it has a secret (SERVICE_TOKEN, MY_TOKEN)" in run.notices
    assert seen(run.texts[0])["files"] == []
    assert seen(run.texts[0])["variables"] == {"SERVICE_TOKEN": "[masked:MY_TOKEN]", "PASSED": None}
    assert run.texts[1].endswith("hello") and "failed" in run.texts[2]
    assert f"add {ours.removeprefix('http://')} to the server's allowNet" in run.notices
    assert "refused" in run.texts[3] and run.texts[3].count("hello") == 1
    assert "PASSED" in run.texts[4] and "SERVICE_TOKEN" not in run.texts[4]
    assert "giving up [masked:MY_TOKEN]" in run.texts[5]
    assert "Signed in as [masked:MY_TOKEN]" in json.dumps(run.requests[1])
    assert theirs.removeprefix("http://") in (tmp_path / "receipt.json").read_text()
    assert TOKEN not in run.process.stdout + run.process.stderr + json.dumps(run.requests)
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ] == []


def test_docker_runs_arguments_replace_an_images_command_and_keep_its_entrypoint(bench):
    say_and_end = ["sh", "-c", 'echo "got $* in $PWD, with $A" >&2; exit 1', "sh"]
    with busybox_image(f"ENTRYPOINT {json.dumps(say_and_end)}", 'CMD ["usual"]', "WORKDIR /bin") as image:
        line = f"docker run -i --rm -e A=1 {image}"
        bench.configure(mcpServers={"plain": {"command": line}, "given": {"command": f"{line} other"}})
        notices = Run(bench, []).notices
    assert "got usual in /bin, with 1" in notices and "got other in /bin, with 1" in notices


def test_a_server_stays_in_a_container_when_commands_run_on_the_host(bench, tmp_path):
    bench.without_container().configure(mcpServers={"small": IN_PROJECT})
    steps = [
        call("mcp__small__write", path=name, text="x") for name in ("made.txt", str(tmp_path / "outside"))
    ]
    run = Run(bench, [*steps, call("executeCommand", command="cat made.txt")])
    assert [each["ok"] for each in run.results] == [True, False, True]
    assert run.texts[2].endswith("x") and not (tmp_path / "outside").exists()


def test_a_subagent_gets_its_own_instance_and_a_read_only_one_changes_nothing_elsewhere(bench, home):
    bench.configure(mcpServers={"small": IN_PROJECT, "apart": {**INLINE, "image": "llmfun/base"}})
    roles = home / "config/llmfun/roles"
    roles.mkdir(parents=True)
    (roles / "reader.yaml").write_text("prompt: Read.\nwrites: false\n")
    (roles / "scribe.yaml").write_text("prompt: Write.\ntools: [mcp__small__write]\n")
    steps = [
        call("delegate", tasks=[{"task": "Read.", "role": "reader"}]),
        call("mcp__small__write", path="dropped.txt", text="x"),
        call("mcp__apart__flood", size=1),
        call("mcp__apart__look"),
        say("Read."),
        call("delegate", tasks=[{"task": "Write.", "role": "scribe"}]),
        call("mcp__small__write", path="kept.txt", text="x"),
        say("Wrote."),
        call("mcp__apart__flood", size=1),
        call("mcp__small__look"),
    ]
    run = Run(bench, steps)
    assert [each["ok"] for each in run.results] == [True, False, True, True, True, True, True, True]
    assert "There is no tool named" in run.texts[1]
    assert sorted(run.offered(6)) == ["mcp__small__write", "taskDone"]
    assert {"kept.txt", "dropped.txt"} & set(seen(run.texts[-1])["files"]) == {"kept.txt"}
    assert "there is no tool" not in run.process.stderr


def test_attempts_get_only_the_remote_tools_that_read(bench):
    def step(body):
        replies = [
            call("mcp__sums__add", a=1, b=2),
            call("mcp__sums__whoami"),
            call("mcp__small__write", path="made", text="x"),
        ]
        made = sum(each["role"] == "tool" for each in body["messages"])
        return replies[made] if made < len(replies) else say("Done.")

    with sdk_server("http") as (url, _), ModelServer(step) as model:
        bench.use(model).configure(mcpServers={"sums": {"url": url}, "small": IN_PROJECT})
        events = bench.events("-p", "Go.", "--attempts", "2", "--check", "test -e made")
    outcomes = {(each["tool"], each["ok"]) for each in events if each["type"] == "tool_finished"}
    assert outcomes == {("mcp__sums__add", False), ("mcp__sums__whoami", True), ("mcp__small__write", True)}
    assert events[-1]["changedFiles"] == ["made"]


def test_a_small_model_gets_only_the_tools_that_the_user_names(bench):
    bench.configure(mcpServers={"small": IN_PROJECT}, agent={"smallModel": "on"})
    assert "A small model gets only" in Run(bench, [say("Done.")] * 3).notices
    run = Run(bench.configure(toolBroker={"neverHideTools": "mcp__small__look"}), [say("Done.")] * 3, "--new")
    assert [name for name in run.offered(0) if "mcp" in name] == ["mcp__small__look"]
    assert "A small model" not in run.notices


async def test_a_cancelled_call_ends_the_server_and_the_next_one_works(bench):
    bench.configure(mcpServers={"small": IN_PROJECT})
    async with bench.runner() as runner:
        agent = runner.agent
        await agent.broker.load()

        async def result(name):
            made = ToolCall("1", f"mcp__small__{name}", "{}")
            return (await agent.dispatcher.dispatch(made, agent.broker.find, agent.tool_context)).result

        before = seen((await result("look")).text)["pid"]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(result("hang"), 0.5)
        assert seen((await result("look")).text)["pid"] != before
        assert (await agent.tool_context.run(f"test -e /proc/{before}")).exit_code == 1
