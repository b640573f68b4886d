"""Engines other than the machine's own: over TLS, restarted under a running command, Podman, and gVisor."""

import asyncio

import pytest

from llmfun.environments.environment import ContainerOptions, Environment
from llmfun.errors import SandboxError, WorkerLost
from llmfun.sandbox.base import Command
from tests.support import probe_operations
from tests.support.daemons import BASE_IMAGE, own_daemon
from tests.support.loopback import serving_folder
from tests.support.sandboxes import docker_sandbox, output_of
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("engines")]


async def check_basics(sandbox, refusal="Read-only"):
    assert await output_of(sandbox, "echo kept | tee file ~/file > /tmp/file; id -u") == "1000\n"
    who = "whoami; echo ~llmfun; cp /bin/echo /var/tmp && /var/tmp/echo ran"
    assert await output_of(sandbox, who) == "llmfun\n/home/llmfun\nran\n"
    await output_of(sandbox, "getent hosts $(hostname) && getent hosts app.localhost")
    await output_of(sandbox, "! getent hosts db.invalid")
    assert refusal in (await sandbox.run(Command("touch /etc/file"))).stderr
    assert (await sandbox.call(probe_operations.give_back(value="x" * 5_000_000))).value == "x" * 5_000_000


async def test_a_daemon_behind_tls_works_and_may_restart_under_a_command(monkeypatch, tls_engine):
    daemon = tls_engine
    with probe_operations.shipped():
        daemon.take_over(monkeypatch)
        async with docker_sandbox(base_image=BASE_IMAGE) as sandbox:
            await check_basics(sandbox)
            started = asyncio.Event()
            running = asyncio.create_task(sandbox.run(Command("echo; sleep 999"), lambda *_: started.set()))
            await started.wait()
            await asyncio.to_thread(daemon.stop)
            with pytest.raises(WorkerLost):
                await running
            output, _ = await asyncio.gather(output_of(sandbox, "cat file"), asyncio.to_thread(daemon.start))
            assert output == "kept\n"
        assert daemon.docker("ps", "--all", "--quiet").stdout == b""


async def test_a_daemon_with_a_certificate_from_another_authority_is_refused(monkeypatch):
    with own_daemon(tls=True) as daemon, own_daemon(tls=True) as other:
        for name, value in {**other.variables, "DOCKER_HOST": daemon.variables["DOCKER_HOST"]}.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(SandboxError, match="DOCKER_CERT_PATH"):
            async with docker_sandbox():
                pass


async def test_podman_works_through_its_docker_socket(monkeypatch, podman):
    with probe_operations.shipped():
        podman.take_over(monkeypatch)
        async with docker_sandbox(base_image=BASE_IMAGE) as sandbox:
            await check_basics(sandbox)
            status = await output_of(sandbox, "cat /proc/self/status; ls /sys/class/net")
            assert (
                "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status and "eth" not in status
            )
            (await sandbox.connect()).drop("its owner died")
            await eventually(lambda: podman.docker("ps", "--all", "--quiet").stdout == b"")
            assert await output_of(sandbox, "cat file") == "kept\n"
        assert podman.docker("ps", "--all", "--quiet").stdout == b""


async def test_gvisor_runs_commands_reaches_the_proxy_and_ends_with_its_owner(
    monkeypatch, tmp_path, tls_engine
):
    environment = Environment("base", "llmfun/base", options=ContainerOptions(runtime="runsc"))
    (tmp_path / "page").write_text("host")
    with probe_operations.shipped(), serving_folder(tmp_path) as port:
        tls_engine.take_over(monkeypatch)
        allowed = [f"127.0.0.1:{port}"]
        async with docker_sandbox(environment, base_image=BASE_IMAGE, allow_net=allowed) as sandbox:
            await check_basics(sandbox, refusal="Permission denied")  # It checks the owner before the mount.
            assert "gVisor" in await output_of(sandbox, "dmesg")
            assert await output_of(sandbox, f"curl -s --noproxy '' 127.0.0.1:{port}/page") == "host"
            assert (await sandbox.run(Command("sleep 999", timeout=1))).ending != "exited"
            (await sandbox.connect()).drop("its owner died")
            await eventually(lambda: tls_engine.docker("ps", "--all", "--quiet").stdout == b"")
            assert await output_of(sandbox, "cat file") == "kept\n"
