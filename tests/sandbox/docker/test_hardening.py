"""The confinement of a container, as commands see it, and how an environment's options are laid over it."""

import json
from dataclasses import replace

import pytest
import pytest_asyncio

from llmfun.environments.environment import ContainerOptions
from llmfun.environments.options import translate
from llmfun.errors import SandboxError
from llmfun.sandbox.base import Command
from llmfun.sandbox.docker.engine import Engine
from tests.support.sandboxes import BASE, docker_sandbox, output_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox(tmp_path_factory):
    settings = tmp_path_factory.mktemp("docker")
    proxies = {"default": {"httpProxy": "http://canary@example.org", "ftpProxy": "http://canary@example.org"}}
    (settings / "config.json").write_text(json.dumps({"proxies": proxies}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", Engine().endpoint)
        patch.setenv("DOCKER_CONFIG", str(settings))
        patch.setenv("HOST_VARIABLE", "canary")
        async with docker_sandbox() as sandbox:
            yield sandbox


async def inspect(sandbox):
    return Engine().client.api.inspect_container((await output_of(sandbox, "cat /etc/hostname")).strip())


async def test_commands_have_no_privileges_and_can_gain_none(sandbox):
    status = dict(
        line.split(":\t") for line in (await output_of(sandbox, "cat /proc/self/status")).splitlines()
    )
    assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"1000"}
    assert int(status["CapBnd"], 16) == int(status["CapEff"], 16) == 0
    assert status["NoNewPrivs"] == "1"


async def test_only_the_workarea_home_and_tmp_are_writable_and_all_allow_programs(sandbox):
    for folder in ("/etc", "/var", "/.llmfun"):
        assert "Read-only" in (await sandbox.run(Command(f"touch {folder}/x"))).stderr
    for folder in ("/workarea", "$HOME", "/tmp", "/var/tmp"):
        assert await output_of(sandbox, f"cp /bin/echo {folder}/echo && {folder}/echo ran") == "ran\n"


async def test_the_only_interface_that_is_up_is_loopback(sandbox):
    up = await output_of(sandbox, "grep -lv down /sys/class/net/*/operstate")
    assert up == "/sys/class/net/lo/operstate\n"


async def test_neither_host_variables_nor_dockers_proxy_settings_get_in(sandbox):
    assert "canary" not in await output_of(sandbox, "env")
    assert "canary" not in json.dumps(await inspect(sandbox))


async def test_the_container_is_limited_keeps_no_log_and_ends_with_its_input(sandbox):
    container = await inspect(sandbox)
    host = container["HostConfig"]
    assert (host["Memory"], host["MemorySwap"], host["PidsLimit"]) == (4 << 30, 4 << 30, 2048)
    assert host["AutoRemove"] and container["Config"]["StdinOnce"]
    assert host["LogConfig"]["Type"] == "none"
    assert {mount["Type"] for mount in container["Mounts"]} == {"volume"}


async def test_no_signal_from_a_command_reaches_the_worker(sandbox):
    await output_of(sandbox, "for number in $(seq 1 31); do kill -$number 1; done")
    assert await output_of(sandbox, "echo alive") == "alive\n"
    assert sandbox.generation == 1


async def test_killing_every_process_spares_the_worker(sandbox):
    child = await output_of(sandbox, "sleep 999 >/dev/null 2>&1 & echo $!")
    await sandbox.run(Command("kill -9 -1"))
    await eventually(lambda: output_of(sandbox, f"[ -e /proc/{child.strip()} ] || echo gone and reaped"))
    assert sandbox.generation == 1


@pytest.mark.parametrize("line", ["ls /proc/1/fd", "cat /proc/1/mem", "echo 1000 > /proc/1/oom_score_adj"])
async def test_a_command_cannot_open_the_worker(sandbox, line):
    assert "Permission denied" in (await sandbox.run(Command(line))).stderr


async def test_commands_are_killed_for_memory_before_the_worker(sandbox):
    command = await output_of(sandbox, "cat /proc/self/oom_score_adj")
    worker = await eventually(
        lambda: output_of(sandbox, "sleep 0.02; grep -v 1000 /proc/1/oom_score_adj; true")
    )
    assert int(command) == 1000 > int(worker)


async def test_git_can_commit_without_any_configuration(sandbox):
    line = "git init -q /tmp/r && cd /tmp/r && git commit -q --allow-empty -m one && git log --format=%an"
    assert await output_of(sandbox, line) == "llmfun\n"


async def test_options_are_laid_over_the_hardening_and_leave_the_rest_of_it():
    options = """
        --user 1234:99 --memory 256m --tmpfs /scratch:size=1m --runtime runc
        -v @{llmfun_workarea}:/again:ro -v @{llmfun}:/shipped -v @{llmfun}/images/base:/base
    """
    environment = replace(
        BASE,
        options=translate({"10_test": options.split()}, allow_unsafe=False),
        variables={"GREETING": "hello", "PAGER": "more"},
    )
    async with docker_sandbox(environment) as sandbox:
        line = "touch a ~/a /tmp/a /scratch/a && stat -c %u:%g /again/a && echo $GREETING $PAGER"
        assert await output_of(sandbox, line) == "1234:99\nhello more\n"
        assert await output_of(sandbox, "ls /base /shipped/images/base | grep -c Dockerfile") == "2\n"
        assert "llmfun" not in (await output_of(sandbox, "ls /shipped")).split()
        assert "Read-only" in (await sandbox.run(Command("touch /again/b"))).stderr
        host = (await inspect(sandbox))["HostConfig"]
    assert (host["Memory"], host["MemorySwap"], host["Runtime"]) == (256 << 20, 256 << 20, "runc")
    assert (host["CapDrop"], host["NetworkMode"], host["ReadonlyRootfs"]) == (["ALL"], "none", True)


async def test_a_runtime_that_the_engine_lacks_is_an_error_not_a_fallback():
    with pytest.raises(SandboxError, match=r"runtime no-such-runtime, but \w+ has only .*runc"):
        async with docker_sandbox(replace(BASE, options=ContainerOptions(runtime="no-such-runtime"))):
            pass
