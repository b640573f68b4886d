"""Services in real containers. The quick tests run a small server; the slow ones, PostgreSQL and Redis."""

import asyncio
import json
import re
import signal
import socket
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest

from llmfun.environments.services import ServiceSpec
from llmfun.errors import SandboxError
from llmfun.events import Notice
from llmfun.sandbox import service_process
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.docker.engine import Engine
from tests.batch.support import Obedient, text_of, write_tasks
from tests.support.busybox import busybox_image
from tests.support.model_server import ModelServer, call, say, system_of
from tests.support.sandboxes import BASE, open_launcher, output_of, owned_by
from tests.support.waiting import eventually, wait_until

# Obeys the first line of each connection.
SERVER = """
import asyncio, os
kept = []
async def serve(reader, writer):
    verb, _, rest = (await reader.readline()).decode().strip().partition(" ")
    if verb == "die":
        print("last words", flush=True)
        os._exit(3)
    kept.extend([rest] if verb == "keep" else [])
    while verb == "echo" and (data := await reader.read(65536)):
        writer.write(data)
        await writer.drain()
    writer.write({"keep": " ".join(kept), "env": str(dict(os.environ))}.get(verb, "").encode())
    writer.close()
async def main():
    await (await asyncio.start_server(serve, "127.0.0.1", 7000, backlog=2048)).serve_forever()
asyncio.run(main())
"""
ASK = """python3 -c 'import socket, sys
peer = socket.create_connection((sys.argv[1], 7000))
peer.sendall(sys.argv[2].encode() + b"\\n")
print(peer.makefile().read())' """
CROWD = """python3 - <<'END'
import hashlib, random, socket, threading
peers = [socket.create_connection(("store", 7000)) for _ in range(1500)]
for number, peer in enumerate(peers):
    peer.sendall(b"echo\\n%d\\n" % number)
assert all(peer.recv(99) == b"%d\\n" % number for number, peer in enumerate(peers))

stalled = peers.pop()  # It never reads, which must hold up no other.
threading.Thread(target=stalled.sendall, args=(bytes(64 << 20),), daemon=True).start()
data, peer = random.Random(1).randbytes(16 << 20), peers.pop()
threading.Thread(target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))).start()
assert peer.makefile("rb").read() == data
END"""
STORE = {
    "command": ["python3", "-c", SERVER],
    "ports": 7000,
    "aliases": "db",
    "variables": {"TOKEN": "a b"},
    "clientVariables": {"STORE_URL": "store://${TOKEN}@store:7000"},
}
MAIN = WorkareaId("test", "main", throwaway=True)


def having(*names):
    return replace(
        BASE, services=tuple(ServiceSpec(name) if isinstance(name, str) else name for name in names)
    )


@asynccontextmanager
async def launcher_with(bench, events=None, store=STORE, **settings):
    emit = (events if events is not None else []).append
    async with open_launcher(
        bench.data_dir, emit, service_definitions={"store": store}, **settings
    ) as launcher:
        yield launcher
    containers, volumes = owned_by(bench.data_dir)
    # An image's `/etc` is kept for the next run, and expires.
    assert (containers, [name for name in volumes if not name.endswith("-etc")]) == ([], [])


async def ask(sandbox, line, host="localhost"):
    return (await output_of(sandbox, f"{ASK} {host} '{line}'")).strip()


async def test_a_service_answers_on_its_names_from_a_container_that_has_nothing(bench, monkeypatch):
    monkeypatch.setenv("CANARY", "yellow-bird")
    async with launcher_with(bench, pass_env=["CANARY"], allow_net=["example.org"]) as launcher:
        sandbox = await launcher.open(having(ServiceSpec("store", aliases=("cache",))), MAIN)
        for host in ("localhost", "127.0.0.1", "::1", "store", "db", "cache"):
            kept = await ask(sandbox, f"keep {host}", host)
        assert kept == "localhost 127.0.0.1 ::1 store db cache"
        assert await output_of(sandbox, "echo $STORE_URL") == "store://a%20b@store:7000\n"
        assert {"store", "db", "cache"} < set((await output_of(sandbox, "echo $no_proxy")).strip().split(","))

        seen = await ask(sandbox, "env")
        assert "'TOKEN': 'a b'" in seen and "CANARY" not in seen and "proxy" not in seen.lower()
        first, second = (Engine().client.api.inspect_container(each) for each in owned_by(bench.data_dir)[0])
        for container in (first, second):
            host = container["HostConfig"]
            assert (host["NetworkMode"], host["CapDrop"], host["ReadonlyRootfs"]) == ("none", ["ALL"], True)
            assert container["Config"]["User"] == "1000:1000"
        writable = [{each["Name"] for each in one["Mounts"] if each["RW"]} for one in (first, second)]
        assert writable[0].isdisjoint(writable[1])

        await output_of(sandbox, CROWD)


async def test_a_published_port_leads_to_the_service_and_a_withheld_variable_keeps_the_projects_value(bench):
    spec = ServiceSpec("store", ports=(7001,), withheld=("STORE_URL",))
    async with launcher_with(bench) as launcher:
        sandbox = await launcher.open(replace(having(spec), project_variables={"STORE_URL": "own"}), MAIN)
        await ask(sandbox, "keep usual")
        line = f"{ASK.replace('7000', '7001')} localhost 'keep published'; echo $STORE_URL"
        assert await output_of(sandbox, line) == "usual published\nown\n"


async def test_each_workarea_has_its_own_and_keeps_it_over_environments_and_workers(bench):
    async with launcher_with(bench) as launcher:
        environment = having("store")
        main, other, fork = await asyncio.gather(
            launcher.open(environment, MAIN),
            launcher.open(replace(environment, tag="other"), MAIN),
            launcher.open(environment, replace(MAIN, name="fork")),
        )
        assert [await ask(main, "keep a"), await ask(other, "keep b"), await ask(fork, "keep c")] == [
            *("a", "a b", "c")
        ]
        await asyncio.gather(other.close(), fork.close())
        assert len(owned_by(bench.data_dir)[0]) == 2
        (await main.connect()).drop("the test dropped it")
        assert await ask(main, "keep d") == "a b d"


async def test_a_service_that_dies_is_reported_and_restarted_empty_until_that_is_given_up(bench, monkeypatch):
    monkeypatch.setattr(service_process, "MAX_RESTARTS", 1)
    events = []
    async with launcher_with(bench, events) as launcher:
        sandbox = await launcher.open(having("store"), MAIN)
        await ask(sandbox, "keep old")
        notes = (await sandbox.run(Command(f"{ASK} store die"))).notes
        await eventually(lambda: any(isinstance(event, Notice) for event in events))
        result = await sandbox.run(Command(f"{ASK} store 'keep new'"))
        assert result.stdout == "new\n"
        (note,) = (*notes, *result.notes)
        assert note == (
            "The service store ended with exit code 3. The end of its output:\nlast words\n"
            "It is started again, empty."
        )
        assert Notice(note, "warning") in events

        await sandbox.run(Command(f"{ASK} store die"))

        async def is_refused():
            return "Connection refused" in (await sandbox.run(Command(f"{ASK} store keep"))).stderr

        await eventually(is_refused)
        assert events[-1].text.endswith("It is not started again.")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"command": "echo bad flag >&2; exit 7"}, "exit code 7 before it was ready.*\nbad flag"),
        ({"command": "echo stuck; sleep 999", "timeout": 2}, "nothing listens on port 7000.*\nstuck"),
        ({"ready": "echo warming up; false", "timeout": 4}, r"gives exit code 1 \(warming up\)"),
    ],
    ids=["ends", "never listens", "never ready"],
)
async def test_a_service_that_does_not_get_ready_fails_the_sandbox_with_its_output(bench, changes, said):
    async with launcher_with(bench, store=STORE | changes) as launcher:
        with pytest.raises(SandboxError, match=said):
            await launcher.open(having("store"), MAIN)
        assert owned_by(bench.data_dir) == ([], [])


async def test_an_images_own_command_folder_and_volumes_are_used_and_its_readiness_is_awaited(bench):
    script = "httpd -p 80; sleep 1; echo $GREETING from $PWD > index.html; sleep 999"
    lines = ['ENTRYPOINT ["sh", "-c"]', f"CMD {json.dumps([script])}", "WORKDIR /site", "VOLUME /site"]
    with busybox_image(*lines, "ENV GREETING=hello") as image:
        store = {"image": image, "ports": 80, "ready": "test -s index.html"}
        async with launcher_with(bench, store=store) as launcher:
            sandbox = await launcher.open(having("store"), MAIN)
            assert await output_of(sandbox, "curl -sS http://store/") == "hello from /site\n"


async def test_ctrl_c_does_not_wait_for_a_service_to_get_ready(bench):
    store = {**STORE, "command": "sleep 999", "timeout": 3600}
    bench.configure(sandboxConfig={"serviceDefinitions": {"store": store}})
    with bench.start("exec", "--service", "store", "--", "true") as process:
        assert any("Starting store" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, owned_by(bench.data_dir)) == (130, ([], []))


async def test_the_model_is_told_and_no_container_outlives_kill_9(bench):
    bench.configure(sandboxConfig={"serviceDefinitions": {"store": STORE}})
    script = [call("executeCommand", command=f"{ASK} store 'keep up'; sleep 999"), say("Too late.")]
    arguments = ("-p", "Go", "--json", "--service", "store")
    with ModelServer(script) as server, bench.use(server).start(*arguments) as process:
        try:
            assert any(json.loads(line).get("text") == "up\n" for line in process.stdout)
            assert len(owned_by(bench.data_dir)[0]) == 2
        finally:
            process.kill()
    await eventually(lambda: not owned_by(bench.data_dir)[0], seconds=45)
    told = "store is running at localhost:7000 (host name store or db); these variables are set for it: STORE"
    assert told in system_of(server.requests[0])


def ask_from_the_host(port, line):
    """Returns the store's answer, or "" if the port does not lead to it yet."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as peer:
        peer.sendall(f"{line}\n".encode())
        return peer.makefile().read()
    return ""


def test_each_task_of_a_batch_has_its_own_service_and_its_own_exposed_port(bench):
    bench.configure(sandboxConfig={"serviceDefinitions": {"store": STORE}}).write({"ask": f'{ASK} "$@"'})
    wait = "until sh ask store keep | grep -q visited; do sleep 0.1; done"
    prompts = {name: f"sh ask store 'keep {name}' > kept; {wait}" for name in ("one", "two")}
    more = {
        "one": {"services": ["store"], "expose": ["0:7000"]},
        "two": {"service": "store", "expose": "0:7000"},
    }
    command = (*write_tasks(bench, prompts, **more), "-j", 2, "--expose", "0:7000")
    announcement = re.compile(r"Task (\w+)'s port 7000 is at http://127.0.0.1:(\d+)")
    with ModelServer(Obedient()) as server, bench.use(server).start(*command) as process:
        try:
            found = filter(None, map(announcement.search, process.stderr))
            ports = {name: int(port) for name, port in (next(found).groups() for _ in prompts)}
            for name in prompts:
                wait_until(lambda name=name: name in ask_from_the_host(ports[name], "keep"), process)
                ask_from_the_host(ports[name], "keep visited")
            said = process.communicate()[1]
        finally:
            process.terminate()
    assert process.returncode == 0, said
    for name in prompts:
        assert re.search(rf"^\+ *{name}$", text_of(bench, f"{name}/changes.patch"), re.MULTILINE)


@pytest.mark.slow
async def test_postgresql_takes_a_projects_odd_names_as_text_and_hundreds_of_clients(bench):
    odd = {"POSTGRES_USER": 'a"p $(id)', "POSTGRES_PASSWORD": "p'@/:`id`", "POSTGRES_DB": "-x'; --"}
    spec = ServiceSpec("postgres", "16", ("db",), tuple(odd.items()))
    async with launcher_with(bench) as launcher:
        sandbox = await launcher.open(having(spec), MAIN)
        query = "select current_user, current_database(), current_setting('server_version_num')::int / 10000"
        for how in ("", '"$DATABASE_URL"', "-h db"):
            assert await output_of(sandbox, f'psql {how} -Atc "{query}"') == "a\"p $(id)|-x'; --|16\n"
        await output_of(
            sandbox, "psql -c 'create table t (n int)'; echo 'insert into t values (1)' > add.sql"
        )
        await output_of(sandbox, "pgbench --no-vacuum --client=400 --transactions=5 --file=add.sql")
        assert await output_of(sandbox, "psql -Atc 'select count(*) from t'") == "2000\n"
        assert (
            await output_of(sandbox, "psql -Atc \"select 'a' < 'Z'\"") == "t\n"
        )  # As in the official image.


@pytest.mark.slow
def test_redis_starts_empty_each_time_and_takes_hundreds_of_clients(bench):
    line = "redis-cli -u $REDIS_URL incr runs; redis-benchmark -h redis -c 500 -n 5000 incr hits >/dev/null"
    for _ in range(2):
        run = bench.run("exec", "--service", "redis", "--", f"{line}; redis-cli get hits")
        assert run.stdout == "1\n5000\n"


@pytest.mark.slow
async def test_an_image_that_cannot_run_the_clients_still_reaches_the_service(bench):
    with busybox_image() as image:
        async with launcher_with(bench) as launcher:
            sandbox = await launcher.open(replace(having("redis"), image=image), MAIN)
            assert (
                await output_of(sandbox, "printf 'PING\\r\\nQUIT\\r\\n' | nc 127.0.0.1 6379")
                == "+PONG\r\n+OK\r\n"
            )
