"""Servers on loopback, reached from the host."""

import gzip
import json
from contextlib import asynccontextmanager

import pytest

from llmfun.chat import ToolCall
from llmfun.events import Notice
from tests.support import small_mcp_server
from tests.support.loopback import QuietHandler, serving
from tests.support.mcp_clients import TOKEN, sdk_server
from tests.support.network import private_tls


@asynccontextmanager
async def connected(bench, events, **servers):
    async with bench.configure(mcpServers=servers).runner(events) as runner:
        agent = runner.agent
        await agent.broker.load()

        async def call(name, **arguments):
            made = ToolCall("1", name, json.dumps(arguments))
            return (await agent.dispatcher.dispatch(made, agent.broker.find, agent.tool_context)).result

        yield call


def notices(events):
    return "\n".join(each.text for each in events if isinstance(each, Notice))


@pytest.mark.parametrize(("kind", "written"), [("http", "streamable-http"), ("sse", "sse"), ("sse", None)])
async def test_the_sdks_server_gets_the_users_headers_and_its_results_are_masked(
    bench, monkeypatch, kind, written
):
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    with sdk_server(kind) as (url, requests):
        entry = {"type": written, "url": url, "headers": {"Authorization": "Bearer ${MY_TOKEN}"}}
        async with connected(bench, [], sums=entry) as call:
            assert (await call("mcp__sums__add", a=2, b=3)).text.endswith("]\n5")
            assert "Did you mean mcp__sums__add(a, b)?" in (await call("add")).text
            assert not (await call("mcp__sums__add", a="two", b=3)).ok
            assert (await call("mcp__sums__whoami")).text.endswith("You are [masked:MY_TOKEN].")
    assert {each["authorization"] for each in requests} == {f"Bearer {TOKEN}"}
    if kind == "http":
        assert {each["mcp-protocol-version"] for each in requests} == {"2026-07-28"}
    assert url.split("/")[2].split(":")[1] in (bench.data_dir / "sandboxes/network.jsonl").read_text()


def older_server(state):
    """Speaks the older handshake over HTTP, with sessions. `state["fault"]` spoils the next call."""

    class Handler(QuietHandler):
        def reply(self, status, body=b"", **headers):
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            self.respond(status, body, {"Content-Type": "application/json", **named})

        def do_GET(self):
            self.reply(405)

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            method = message["method"]
            if fault := method == "tools/call" and state.pop("fault", None):
                return fault(self)
            if method not in ("initialize", "tools/list", "tools/call"):
                return self.reply(400 if "id" in message else 202)
            state.setdefault("methods", []).append(method)
            result = small_mcp_server.answer(method, message.get("params") or {})
            body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
            return self.reply(200, body.encode(), Mcp_Session_Id="one")

    return Handler


async def test_each_fault_of_a_remote_server_costs_one_call(bench, capfd):
    state = {}
    with serving(older_server(state)) as port, serving(older_server(elsewhere := {})) as other:
        faults = {
            "not valid MCP": lambda peer: peer.reply(200, b"<html>"),
            "HTTP 500": lambda peer: peer.reply(500),
            "HTTP 401. Put a token": lambda peer: peer.reply(401),
            "connection": lambda peer: None,
            "more than 16 MB": lambda peer: peer.reply(200, b" " * ((16 << 20) + 1)),
            "is not valid MCP": lambda peer: peer.reply(200, gzip.compress(b"{}"), Content_Encoding="gzip"),
            "HTTP 307": lambda peer: peer.reply(307, Location=f"http://127.0.0.1:{other}/"),
            "did not answer within 3 s": lambda peer: peer.rfile.read(1),
        }
        entry = {"url": f"http://127.0.0.1:{port}/?key={TOKEN}", "timeoutSecs": 3}
        async with connected(bench, [], old=entry) as call:
            for expected, state["fault"] in faults.items():
                result = await call("mcp__old__flood", size=1)
                assert not result.ok and expected in result.text and TOKEN not in result.text
                assert (await call("mcp__old__flood", size=3)).text.endswith("xxx")
            assert state["methods"].count("tools/call") == len(faults)
            state["fault"] = lambda peer: peer.reply(404)  # The session has expired, so nothing ran.
            assert (await call("mcp__old__flood", size=3)).text.endswith("xxx")
    assert elsewhere == {} and TOKEN not in capfd.readouterr().err


async def test_a_server_that_is_down_is_left_out_with_a_warning(bench):
    events = []
    with serving(QuietHandler) as port:
        pass
    async with connected(bench, events, down={"url": f"http://me:{TOKEN}@127.0.0.1:{port}/"}) as call:
        assert "There is no tool" in (await call("mcp__down__add")).text
    assert "down is left out, as it did not start. The connection failed" in notices(events)
    assert TOKEN not in notices(events)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_projects_file_cannot_name_this_machine(bench, host):
    events, state = [], {}
    with serving(older_server(state)) as port:
        bench.write({".mcp.json": json.dumps({"mcpServers": {"near": {"url": f"http://{host}:{port}/"}}})})
        bench.configure(mcpConfig=str(bench.root / ".mcp.json"))
        async with connected(bench, events) as call:
            assert not (await call("mcp__near__look")).ok
    assert "is a private address" in notices(events) and state == {}


async def test_a_projects_server_is_reached_at_the_address_that_was_checked(bench, monkeypatch, tmp_path):
    """Loopback stands in for a public address."""
    from llmfun.tools.mcp_client import remote

    monkeypatch.setattr(remote, "is_public", lambda _: True)
    tls = private_tls(tmp_path, monkeypatch)  # Its certificate has another name.
    with sdk_server("http") as (url, requests), serving(older_server({}), tls) as port:
        url = url.replace("127.0.0.1", "localhost")
        servers = {"sums": {"url": url}, "other": {"url": f"https://localhost:{port}/"}}
        bench.write({".mcp.json": json.dumps(servers)}).configure(mcpConfig=str(bench.root / ".mcp.json"))
        async with connected(bench, events := []) as call:
            assert (await call("mcp__sums__add", a=2, b=3)).ok
    assert {each["host"] for each in requests} == {url.split("/")[2]}
    assert "certificate is not valid for 'localhost'" in notices(events)
