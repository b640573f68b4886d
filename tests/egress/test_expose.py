"""`--expose`: a real server in a real container, reached from the host."""

import asyncio
import random
import re
import socket
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect

from llmfun.egress.expose import PortMapping
from llmfun.errors import UsageError
from llmfun_worker.protocol import StartJobRequest
from tests.support.chat_drivers import headless
from tests.support.loopback import exchange, free_port
from tests.support.model_server import say, system_of
from tests.support.sandboxes import output_of, owned_by

# Answers with its name and then all that it was sent, but only once the client has ended its stream.
ECHO = """
import socket, socketserver, sys
class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 1024
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(sys.argv[3].encode() + self.rfile.read())
Server((sys.argv[1], int(sys.argv[2])), Echo).serve_forever()
"""
WEBSOCKET = """
import base64, hashlib, re, socket
peer = socket.create_server(("127.0.0.1", 8000))
while True:
    stream = peer.accept()[0].makefile("rwb")
    head = b"".join(iter(lambda: stream.readline().strip(b"\\r"), b"\\n")) if stream.peek(1) else b""
    if key := re.search(rb"Sec-WebSocket-Key: (\\S+)", head):
        break
proof = base64.b64encode(hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
stream.write(b"HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n")
stream.write(b"Sec-WebSocket-Accept: " + proof + b"\\r\\n\\r\\n\\x81\\x05hello")
while stream.flush() or (kind := stream.read(1)) == b"\\x81":
    size, mask = stream.read(1)[0] & 127, stream.read(4)
    text = bytes(byte ^ mask[at % 4] for at, byte in enumerate(stream.read(size)))
    stream.write(kind + bytes([size]) + text.upper())
"""
AWAIT = "until grep -qi ':{:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.02; done"


def host_ports(events):
    found = (re.search(r"port (\d+) is at http://127.0.0.1:(\d+)", getattr(e, "text", "")) for e in events)
    return {int(each[1]): int(each[2]) for each in found if each}


async def serve(sandbox, address="127.0.0.1", port=8000, name="main:", script=ECHO):
    await sandbox.call(StartJobRequest(argv=["python3", "-c", script, address, str(port), name], command=""))
    await output_of(sandbox, AWAIT.format(port))


@asynccontextmanager
async def exposing(bench, *mappings):
    events = []
    bench.configure(sandboxConfig={"expose": list(mappings)})
    async with bench.app(events) as app, app.throwaway() as workarea:
        sandbox = await workarea.sandbox()
        yield workarea, sandbox, host_ports(events), events


@pytest.mark.parametrize(
    ("text", "ports"),
    [("8000", (8000, 8000)), (" 9000:80 ", (9000, 80)), ("0:80", (0, 80)), ("127.0.0.1:81:80/tcp", (81, 80))],
)
def test_a_mapping_is_read(text, ports):
    assert PortMapping.parse(text) == PortMapping(*ports)


@pytest.mark.parametrize(
    "text", ["", "0", "65536", "70000:80", "0.0.0.0:80:80", "80/udp", "web", "-1", "1:2:3"]
)
def test_a_malformed_mapping_or_another_address_is_refused(text):
    with pytest.raises(UsageError, match=r"\[HOST_PORT:\]PORT"):
        PortMapping.parse(text)


async def test_servers_on_any_local_address_answer_on_the_hosts_loopback_alone(bench):
    addresses = {8000: "127.0.0.1", 8001: "0.0.0.0", 8002: "::1"}
    async with exposing(bench, *(f"0:{port}" for port in addresses)) as (_, sandbox, ports, events):
        assert await exchange(ports[8000]) == b""
        assert "nothing in the sandbox listens" in events[-1].text
        for port, address in addresses.items():
            await serve(sandbox, address, port, address)
            assert await exchange(ports[port], b"!") == f"{address}!".encode()
        large = random.Random(1).randbytes(8 << 20)
        assert await exchange(ports[8000], large) == b"127.0.0.1" + large
        answers = await asyncio.gather(*(exchange(ports[8001], b" %d" % number) for number in range(300)))
        assert answers == [b"0.0.0.0 %d" % number for number in range(300)]

        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", ports[8000]))
        (container,) = owned_by(bench.data_dir)[0]
        assert (container["HostConfig"]["NetworkMode"], container["Ports"]) == ("none", [])
    with pytest.raises(ConnectionRefusedError):
        await exchange(ports[8000])


async def test_a_websocket_passes(bench):
    async with exposing(bench, "0:8000") as (_, sandbox, ports, _):
        await serve(sandbox, script=WEBSOCKET)
        async with connect(f"ws://127.0.0.1:{ports[8000]}", proxy=None, close_timeout=0) as websocket:
            assert await websocket.recv() == "hello"
            for word in ("one", "two"):
                await websocket.send(word)
                assert await websocket.recv() == word.upper()


async def test_the_port_outlives_a_worker_and_never_leads_to_a_fork(bench):
    async with exposing(bench, "0:8000") as (workarea, sandbox, ports, _):
        fork = workarea.fork(workarea.changes, lambda event: None)
        await serve(await fork.sandbox(), name="fork:")
        assert await exchange(ports[8000]) == b""
        await fork.close()

        await serve(sandbox, name="first:")
        assert await exchange(ports[8000]) == b"first:"
        (await sandbox.connect()).drop("the test dropped it")
        await serve(sandbox, name="second:")
        assert await exchange(ports[8000]) == b"second:"


def test_a_port_that_is_taken_is_an_error_that_names_the_way_out(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = bench.run("exec", "--expose", f"{port}:8000", "--", "echo ran", expect=2)
    assert "Address already in use" in said.stderr and "0:8000" in said.stderr and not said.stdout


async def test_exec_shows_a_port_while_its_command_runs(bench):
    port = free_port()
    line = f"python3 echo.py 127.0.0.1 8000 exec: & {AWAIT.format(8000)}; echo up; wait"
    with bench.write({"echo.py": ECHO}).start("exec", "--expose", f"{port}:8000", "--", line) as process:
        try:
            assert process.stdout.readline() == "up\n"
            assert await exchange(port, b"hi") == b"exec:hi"
        finally:
            process.terminate()
        assert f"http://127.0.0.1:{port}" in process.stderr.read()


async def test_the_slash_command_reaches_a_server_that_is_running_and_the_model_is_told(bench):
    bench.write({"echo.py": ECHO})
    async with headless(bench, [say("Fine.")]) as ui:
        assert "No port is exposed" in await ui.send("/expose")
        await ui.send(f"!python3 echo.py 127.0.0.1 8000 app: >/dev/null 2>&1 & {AWAIT.format(8000)}")
        port = int(re.search(r"http://127.0.0.1:(\d+)", await ui.send("/expose 0:8000"))[1])
        assert await exchange(port, b"hi") == b"app:hi"
        assert f":{port}" in await ui.send("/expose")
        assert "already in use" in await ui.send(f"/expose {port}:9000")
        await ui.send("Hello")
        assert "on port 8000." in system_of(ui.server.requests[0])


def test_dockers_own_option_for_ports_points_to_expose(bench):
    bench.configure(sandboxConfig={"defaultOptions": {"10_ports": ["-p", "9000:8000"]}})
    assert "use --expose" in bench.run("exec", "--", "true", expect=2).stderr
    said = bench.configure(sandboxConfig={"allowUnsafeOptions": True}).run("exec", "--", "true").stderr
    assert "publishes nothing" in said and "--expose 9000:8000" in said
