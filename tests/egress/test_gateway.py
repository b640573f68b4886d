"""The gateway's verdicts and its tunnel, on a real worker, with a stub resolver and connector.

The worker runs as a subprocess here, so the test can be the program that connects to its ports.
"""

import asyncio
import base64
import json
import os
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from llmfun.config.schema import Config
from llmfun.egress import tunnel
from llmfun.egress.gateway import EgressGateway, log_connection
from llmfun.environments.environment import Environment
from llmfun.errors import UsageError
from llmfun.events import HostBlocked
from llmfun.sandbox.base import Command
from tests.support.loopback import exchange, free_port
from tests.support.network import PUBLIC, StubNetwork, forget_host_settings, private_tls
from tests.support.sandboxes import host_sandbox

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


@dataclass
class Site:
    gateway: EgressGateway
    sandbox: object
    port: int

    async def connect(self, authority):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        return await reader.readuntil(b"\r\n\r\n"), reader, writer

    async def status(self, authority):
        head, _, writer = await self.connect(authority)
        writer.close()
        return int(head.split()[1])

    def notes(self):
        return " ".join(self.gateway.take_notes(self.sandbox))


class Bench:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.events = stack, folder, []
        self.network = StubNetwork({"example.org": [PUBLIC], "a.example.org": [PUBLIC]})
        self.heard = []

    async def start(self):
        self.echo = await self.serve(self._echo)
        self.web = await self.serve(self.answer)
        self.network.routes |= {(PUBLIC, 443): self.echo, (PUBLIC, 80): self.web}

    async def serve(self, handler, tls=None):
        server = await asyncio.start_server(handler, "127.0.0.1", 0, ssl=tls)
        self.stack.callback(server.close)
        return server.sockets[0].getsockname()[1]

    async def site(self, *allowed, gateway=None, own=(), **settings):
        config = Config.model_validate({"sandboxConfig": {"allowNet": allowed, **settings}})
        gateway = gateway or EgressGateway(
            config.model_copy(update={"data_dir": self.folder}), self.events.append
        )
        gateway.dialer = self.network.dialer
        environment = Environment("test", "unused", allow_net=own)
        sandbox = await self.stack.enter_async_context(host_sandbox(self.folder, environment))
        self.stack.push_async_callback(gateway.detach, sandbox)
        variables = await gateway.attach(sandbox)
        return Site(gateway, sandbox, int(variables["https_proxy"].rpartition(":")[2]))

    def log(self):
        return [
            json.loads(line)
            for line in (self.folder / "sandboxes" / "network.jsonl").read_text().splitlines()
        ]

    async def _echo(self, reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.close()

    async def answer(self, reader, writer):
        """Keeps all that it is sent, answers a request or a CONNECT, and hangs up when its client does."""
        head = await reader.readuntil(b"\r\n\r\n")
        writer.write(ESTABLISHED if head.startswith(b"CONNECT") else b"HTTP/1.1 200 OK\r\n\r\nhello")
        self.heard.append(head)
        self.heard[-1] += await reader.read()
        writer.close()


@pytest.fixture
async def bench(tmp_path, monkeypatch):
    forget_host_settings(monkeypatch)
    async with AsyncExitStack() as stack:
        bench = Bench(stack, tmp_path)
        await bench.start()
        yield bench


async def test_bytes_cross_unchanged_both_ways_and_the_connection_is_logged(bench):
    site, data = await bench.site("example.org"), os.urandom(3 << 20)
    head = b"CONNECT example.org:443 HTTP/1.0\r\n\r\n"
    assert await exchange(site.port, head + data) == ESTABLISHED + data
    await site.gateway.detach(site.sandbox)
    opened, closed = bench.log()
    assert opened.items() >= {"host": "example.org", "port": 443, "verdict": "allowed", "via": PUBLIC}.items()
    assert (closed["sent"], closed["received"]) == (len(head + data), len(ESTABLISHED + data))
    assert (bench.network.lookups, bench.network.dialled) == (["example.org"], [(PUBLIC, 443)])


async def test_an_unlisted_name_is_refused_before_any_look_up_with_the_flag_that_allows_it(bench):
    site = await bench.site("example.org")
    statuses = [await site.status(to) for to in ("a.example.org:443", "a.example.org:443", "example.org:22")]
    assert statuses == [403, 403, 403]
    assert bench.network.lookups == bench.network.dialled == []
    flags = ["--allow-net a.example.org", "--allow-net example.org:22"]
    assert bench.events == [
        HostBlocked("a.example.org", 443, flags[0]),
        HostBlocked("example.org", 22, flags[1]),
    ]
    assert [note.rpartition(": ")[2] for note in site.gateway.take_notes(site.sandbox)] == flags
    assert site.notes() == ""
    assert site.gateway.blocked == ("a.example.org:443", "example.org:22")
    assert [line["verdict"] for line in bench.log()] == ["blocked"] * 3
    site.gateway.allow("a.example.org")
    assert await site.status("a.example.org:443") == 200


async def test_a_name_that_leads_to_a_private_address_needs_that_address_listed(bench):
    site = await bench.site("*.example.org")
    for number, address in enumerate(["127.0.0.1", "169.254.0.1", "fd00::1", "::ffff:10.1.2.3", "10.1.2.3"]):
        bench.network.names[f"{number}.example.org"] = [address]
        assert await site.status(f"{number}.example.org:443") == 403
    assert bench.network.dialled == []
    assert "resolves to 10.1.2.3, a private address" in site.notes()
    assert bench.events[-1].flag == "--allow-net 10.1.2.3"
    site.gateway.allow("10.1.0.0/16")
    bench.network.routes["10.1.2.3", 443] = bench.echo
    assert await site.status("4.example.org:443") == 200
    assert await site.status("1.example.org:443") == 403


async def test_only_checked_addresses_are_dialled_and_the_next_is_tried(bench):
    bench.network.names["example.org"] = ["10.0.0.1", "2606:2800:220:1::1", PUBLIC]
    assert await (await bench.site("example.org")).status("example.org:443") == 200
    assert bench.network.dialled == [("2606:2800:220:1::1", 443), (PUBLIC, 443)]


async def test_an_allowed_host_that_does_not_answer_is_told_apart_from_a_blocked_one(bench):
    site = await bench.site("gone.example.org")
    assert await site.status("gone.example.org:443") == 502
    assert "is allowed, but the host could not connect" in site.notes()
    assert (site.gateway.blocked, bench.log()[0]["verdict"]) == ((), "failed")


async def test_a_plain_request_goes_alone_and_under_the_host_that_was_checked(bench):
    site = await bench.site("example.org")
    first = b"POST http://example.org/a?b HTTP/1.1\r\nHost: other.test\r\nContent-Length: 4\r\n\r\nbody"
    second = b"GET http://other.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n"
    assert (await exchange(site.port, first + second)).endswith(b"hello")
    sent = b"POST /a?b HTTP/1.1\r\nHost: example.org\r\nContent-Length: 4\r\nConnection: close\r\n\r\nbody"
    assert bench.heard == [sent]


async def test_malformed_requests_get_an_error_and_reach_nothing(bench):
    site = await bench.site("example.org")
    lines = ["GET /", "CONNECT example.org", "CONNECT example.org:0", "CONNECT 2130706433:80", "GET ftp://a/"]
    lines += ["GET http://example.org@other.test/", "CONNECT \x1b[2J:80", "CONNECT [fe80::1%eth0]:80"]
    for request in (
        *(f"{line} HTTP/1.1\r\nHost: a\r\n\r\n".encode() for line in lines),
        b"\x16\x03\x01",
        b"",
    ):
        assert (await exchange(site.port, request)).startswith(b"HTTP/1.1 400 "), request
    assert bench.network.lookups == bench.network.dialled == []
    assert await site.status("example.org:443") == 200


async def test_an_environments_hosts_and_a_blocks_hosts_belong_to_one_sandbox(bench):
    site = await bench.site(own=("example.org",))
    other = await bench.site(gateway=site.gateway)
    _, lasting_reader, lasting = await site.connect("example.org:443")
    with site.gateway.allowing(site.sandbox, ["a.example.org"]):
        head, reader, writer = await site.connect("a.example.org:443")
        assert head == ESTABLISHED
        assert [await other.status(f"{host}:443") for host in ("example.org", "a.example.org")] == [403, 403]
        assert site.notes() == ""
    assert await reader.read() == b"", "a connection that was held open ends with the block"
    assert await site.status("a.example.org:443") == 403
    lasting.write(b"x")
    assert await lasting_reader.read(1) == b"x"
    writer.close(), lasting.close()


async def test_connections_past_the_limit_wait_their_turn_and_commands_still_run(bench, monkeypatch):
    monkeypatch.setattr(tunnel, "MAX_CONNECTIONS", 10)
    site = await bench.site("example.org")
    held = [await site.connect("example.org:443") for _ in range(10)]
    waiting = asyncio.create_task(site.status("example.org:443"))
    assert (await site.sandbox.run(Command("echo alive"))).stdout == "alive\n"
    assert len(bench.network.dialled) == 10
    for _, _, writer in held:
        writer.close()
    assert await waiting == 200


async def test_the_hosts_own_proxy_is_used_with_its_password_and_its_exemptions(bench, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:p%40ss@proxy.test:3128")
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "localhost, .a.example.org")
    bench.network.routes["proxy.test", 3128] = bench.web
    bench.network.names["inside.example.org"] = ["10.0.0.1"]
    site = await bench.site("*.example.org")
    assert await site.status("unresolved.example.org:443") == 200
    await exchange(site.port, b"GET http://b.example.org/x HTTP/1.1\r\nHost: b.example.org\r\n\r\n")
    assert [await site.status(f"{host}:443") for host in ("inside.example.org", "other.test")] == [403, 403]
    assert await site.status("a.example.org:443") == 200
    assert bench.heard[0].startswith(b"CONNECT unresolved.example.org:443 ")
    assert base64.b64encode(b"me:p@ss") in bench.heard[0]
    assert bench.heard[1].startswith(b"GET http://b.example.org/x ")
    assert bench.network.dialled == [("proxy.test", 3128), ("proxy.test", 3128), (PUBLIC, 443)]


async def test_a_proxy_behind_tls_must_prove_its_name(bench, monkeypatch):
    site = await bench.site("example.org")
    port = await bench.serve(bench.answer, private_tls(bench.folder, monkeypatch))
    for name, status in (("proxy.example.org", 200), ("proxy.test", 502)):
        bench.network.routes[name, 443] = port
        monkeypatch.setenv("https_proxy", f"https://{name}")
        assert await site.status("example.org:443") == status
    assert "certificate" in site.notes()


async def test_a_proxy_that_cannot_be_used_is_never_bypassed_nor_its_password_shown(bench, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://me:secret@proxy.test")
    site = await bench.site("example.org")
    assert await site.status("example.org:443") == 502
    assert "not an http:// or https:// URL" in (notes := site.notes())
    assert "secret" not in notes + str(bench.log())
    assert bench.network.dialled == []


async def test_a_forwarded_service_is_on_loopback_and_opens_nothing_else(bench):
    bench.network.names["db.test"] = ["10.0.0.7"]
    bench.network.routes["10.0.0.7", 5432] = bench.echo
    site = await bench.site(forward=f"{(port := free_port())}:db.test:5432")
    assert await exchange(port, b"select 1") == b"select 1"
    assert await site.status("db.test:5433") == 403
    assert f"127.0.0.1:{port} leads to db.test:5432" in site.gateway.describe()
    assert bench.log()[0]["via"] == "10.0.0.7"


async def test_a_connection_that_cannot_be_logged_carries_nothing(bench):
    (bench.folder / "sandboxes" / "network.jsonl").mkdir(parents=True)
    site = await bench.site("example.org")
    assert await exchange(site.port, b"CONNECT example.org:443 HTTP/1.0\r\n\r\n") == b""
    assert "network log cannot be written" in site.notes()


def test_a_full_log_is_rotated(tmp_path, monkeypatch):
    monkeypatch.setattr("llmfun.egress.gateway.MAX_LOG_BYTES", 200)
    for number in range(30):
        log_connection(tmp_path / "log", port=number)
    kept = "".join(path.read_text() for path in tmp_path.iterdir())
    assert '"port": 29' in kept and len(kept) < 500


@pytest.mark.parametrize("settings", [{"allowNet": "*"}, {"forward": ["a:5432", "b:5432"]}])
def test_bad_settings_stop_the_run_before_any_container(tmp_path, settings):
    with pytest.raises(UsageError):
        EgressGateway(Config.model_validate({"sandboxConfig": settings}), print)
