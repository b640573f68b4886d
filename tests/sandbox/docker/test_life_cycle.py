"""No container outlives its owner, a workarea lasts until removed, and a half-made start is completed."""

import asyncio
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker import toolbox
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.volumes import create_volume, remove_volume
from llmfun.sandbox.docker.workarea_volumes import WorkareaVolumes
from llmfun.sandbox.owner import ResourceOwner
from tests.support.sandboxes import BASE, open_launcher, output_of, owned_by, remove_leftovers, sweep_all
from tests.support.waiting import eventually

OWNER = """
import asyncio, pathlib, sys
from llmfun.sandbox.base import Command, WorkareaId
from tests.support.sandboxes import BASE, open_launcher, sweep_all

async def main(data):
    async with open_launcher(data, heartbeat_seconds=sys.argv[2]) as launcher:
        sandbox = await launcher.open(BASE, WorkareaId("project", "main"))
        line = "trap '' TERM HUP; echo edit > file; kill -STOP 1; echo ready; sleep 999"
        await sandbox.run(Command(line, timeout=0), lambda *_: print("ready", flush=True))

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""


@pytest.fixture
def data(tmp_path):
    yield tmp_path
    remove_leftovers(tmp_path)


@pytest.fixture
def start_owner(data, pytestconfig):
    owners = []

    def start(heartbeat):
        command = [sys.executable, "-c", OWNER, data, str(heartbeat)]
        owners.append(subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath))
        assert owners[-1].stdout.readline() == b"ready\n"
        return owners[-1]

    yield start
    for owner in owners:
        owner.kill()
        owner.communicate()


@pytest.mark.slow
async def test_a_container_ends_when_the_heartbeat_stops_and_not_before(data, start_owner):
    owner = start_owner(heartbeat=6)
    await asyncio.sleep(8)
    assert owned_by(data)[0]
    owner.send_signal(signal.SIGSTOP)
    await eventually(lambda: not owned_by(data)[0])


async def test_each_id_has_its_own_workarea_which_lasts_until_it_is_removed(data):
    main = WorkareaId("project", "main")
    async with open_launcher(data) as launcher:
        workareas = (main, replace(main, name="child", throwaway=True))
        first, second = await asyncio.gather(*(launcher.open(BASE, workarea) for workarea in workareas))
        await output_of(first, "touch mine ~/mine")
        assert await output_of(second, "ls -A; ls -A ~") == ""
        sweep_all(launcher, BASE, data)
        assert len(owned_by(data)[1]) == 4
    containers, volumes = owned_by(data)
    assert (containers, len(volumes)) == ([], 2)
    async with open_launcher(data) as launcher:
        sweep_all(launcher, BASE, data)
    assert owned_by(data) == ([], [])


async def test_cancelling_a_start_leaves_nothing_behind(data):
    async with open_launcher(data) as launcher:
        opening = asyncio.create_task(launcher.open(BASE, WorkareaId("project", "main", throwaway=True)))
        await eventually(lambda: opening.done() or owned_by(data)[1])
        opening.cancel()
        await asyncio.wait([opening])
    assert owned_by(data) == ([], [])


async def test_volumes_that_a_crash_left_as_roots_are_handed_over(data):
    workarea = WorkareaId("project", "main")
    with closing(ResourceOwner(data)) as owner, closing(Engine()) as engine:
        assert WorkareaVolumes(engine, owner, workarea, BASE).create()
    async with open_launcher(data) as launcher:
        assert await output_of(await launcher.open(BASE, workarea), "touch a ~/a && echo ok") == "ok\n"


@pytest.mark.slow
async def test_an_unfinished_toolbox_is_completed_even_by_two_at_once(data, monkeypatch):
    unfinished = toolbox.Volume(f"llmfun-toolbox-{data.parent.name}-{id(data)}", {})
    monkeypatch.setattr(toolbox, "Volume", lambda name, labels: unfinished)
    create_volume(Engine(), unfinished)
    try:
        async with open_launcher(data) as launcher:
            opening = (launcher.open(BASE, WorkareaId("project", name)) for name in "ab")
            for sandbox in await asyncio.gather(*opening):
                assert await output_of(sandbox, "ls /.llmfun/bin") == "bash\npython3\nrg\nsh\n"
    finally:
        remove_volume(Engine(), unfinished.name)
